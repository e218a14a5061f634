"""The crr clauses, and the order of CRR's checks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlconform.checks import off_policy
from rlconform.checks.learning import learning_fault
from rlconform.checks.reading.fitting import columns, consensus
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.reading.weighted_cloning import Cloning
from rlconform.checks.sheet import Sheet, close, count_of, example, loss_at, number
from rlconform.checks.spread import check_range
from rlconform.evidence.graph import Node, calls_behind
from rlconform.evidence.replay import Replay
from rlreference import crr

_BASELINES = {
    "mean": "the mean of sampled actions' Q",
    "max": "the maximum of sampled actions' Q",
    "expectation": "the exact expectation of Q",
}


def check(reading: OffPolicy, clonings: list[Cloning], sheet: Sheet) -> None:
    for update in reading.critic_updates:
        # In a summed loss, log π = 0 silences the actor's term, whose weight may share the critic's outputs.
        summed = (c.log_prob for c in clonings if c.backward is update.backward and c.log_prob)
        update.fixed |= {node: np.zeros(node.value.shape) for node in summed}
    off_policy.check_critics(reading, sheet)
    with sheet.attempting("crr policy"):
        for cloning in dict.fromkeys([*clonings[:2], *of_each_kind(clonings), *clonings[-2:]]):
            _actor(cloning, sheet)
        if clonings:
            _trained(reading, clonings, sheet)
            _policy(clonings[0], sheet)
    sheet.unchecked_if_silent("crr policy", "no weighted log π of logged actions was seen")
    off_policy.check_steps(reading, [cloning.backward for cloning in clonings], sheet)
    off_policy.excuse_consequences(sheet)
    sheet.excuse("crr.no-gradient", "actor.isolation", "optim.fresh-gradients")
    sheet.excuse("policy.sum-dims", "crr.loss", "crr.weight")


def _actor(cloning: Cloning, sheet: Sheet) -> None:
    at, log_prob = loss_at(cloning.backward.place), cloning.log_prob
    if log_prob is None:
        sheet.failed(
            "crr.loss", "the actor's loss holds no log π of the logged action with a gradient", at=at
        )
        return
    if not _log_prob(cloning, log_prob, sheet, at):
        return
    _no_gradient(cloning, log_prob, sheet, at)
    weights = cloning.weights
    if (weights < 0).any() and not (weights > 0).any():
        sheet.failed(
            "crr.loss",
            "the actor lowers the probability of the logged actions",
            "This matches a flipped sign.",
            at,
        )
        return
    if cloning.true_log_probs is None:
        sheet.unchecked("crr.loss", "the policy's sampling code could not be read")
    elif _whole_gradient(cloning, log_prob, sheet, at):
        sheet.passed("crr.loss", "the actor's gradient is that of −mean(w·log π(a|s)) on the logged actions")
    if cloning.distinct.sum() >= 12:
        _weights(cloning, weights[cloning.distinct], sheet, at)


def _trained(reading: OffPolicy, clonings: list[Cloning], sheet: Sheet) -> None:
    run, losses = reading.run, [cloning.backward for cloning in clonings]
    weights = {weight for call in clonings[0].policy for weight in call.weights}
    if not run.recording.optimiser_steps:
        sheet.unchecked("crr.loss", "no torch optimiser was stepped")
    elif fault := learning_fault(
        run, "the actor", weights, losses, run.steps_moving(reading.critics[0].weights)
    ):
        sheet.failed("crr.loss", *fault, loss_at(losses[0].place))


def _whole_gradient(cloning: Cloning, log_prob: Node, sheet: Sheet, at: str) -> bool:
    """The policy's outputs must get all of log π's gradient, and no other."""
    backward, heads = cloning.backward, [call.head for call in cloning.policy]
    others = Replay(backward.losses, [*heads, log_prob]).gradients(
        {log_prob: 0 * log_prob.value}, backward.seeds
    )
    cut, full = (Replay([log_prob.ref], heads, stop_gradients=stop).gradients({}) for stop in (True, False))
    if any(np.abs(others[head]).max() > 1e-12 for head in heads):
        sheet.unexplained("crr.loss", "the actor's loss has another term beside −w·log π", at)
    elif not all(np.allclose(cut[head], full[head]) for head in heads):
        message = "part of log π's gradient is cut off"
        sheet.failed("crr.loss", message, "This matches detaching a value inside log π.", at)
    return not sheet.broken("crr.loss")


def _log_prob(cloning: Cloning, log_prob: Node, sheet: Sheet, at: str) -> bool:
    true, rows, size = cloning.true_log_probs, len(cloning.obs), cloning.run.action_size
    if log_prob.value.size != rows:
        clause = "policy.sum-dims" if log_prob.value.size == rows * size else "crr.loss"
        sheet.failed(
            clause, f"log π has shape {log_prob.value.shape}, not one number for each of {rows} rows", at=at
        )
        return False
    if true is None:
        return True
    seen, expected = log_prob.value.ravel(), true.sum(1)
    # Near the bounds, a squashed policy's inverse tanh is guarded in ways of its own.
    inside = (np.abs(cloning.actions) < 0.95).all(1) if cloning.squashed else np.ones(rows, dtype=bool)
    inside &= cloning.steps >= 0
    wrong = inside & ~(np.abs(seen - expected) <= 1e-3 + 1e-4 * np.abs(expected))
    if not wrong.any():
        if size > 1:
            sheet.passed("policy.sum-dims", f"log π sums over {size} action dimensions")
        if cloning.squashed:
            sheet.passed("policy.squash", "log π is the density of the squashed action")
        return True
    message = (
        "log π is not the density of the logged action on "
        f"{count_of(wrong, inside)} rows; {example(wrong, expected, seen)}"
    )
    jacobian = np.log1p(-np.square(cloning.actions)).sum(1) if cloning.squashed else np.nan
    if size > 1 and any(
        np.allclose(seen[inside], guess[inside], atol=1e-3) for guess in (true.mean(1), true[:, 0])
    ):
        sheet.failed(
            "policy.sum-dims",
            message,
            "This matches a mean over action dimensions, or one of them alone.",
            at,
        )
    elif np.allclose(seen[inside], (expected + jacobian)[inside], atol=1e-3):
        sheet.failed("policy.squash", message, "This matches leaving the tanh term out.", at)
    else:
        sheet.failed("crr.loss", message, at=at)
    return False


def _no_gradient(cloning: Cloning, log_prob: Node, sheet: Sheet, at: str) -> None:
    """With log π held apart, whatever gradient still depends on it comes through the weight."""
    backward = cloning.backward
    heads = [origin for origin in backward.losses[0].node.origins if origin.kind in ("head", "weight")]
    replay = Replay(backward.losses, [*heads, log_prob])
    with_term, without = (
        replay.gradients({log_prob: factor * log_prob.value}, backward.seeds) for factor in (1, 0)
    )
    leaking = [head for head in heads if np.abs(with_term[head] - without[head]).max() > 1e-12]
    if leaking:
        into = sorted(
            {
                "the actor" if head.call is None or cloning.is_policy(head.call) else "the critic"
                for head in leaking
            }
        )
        sheet.failed(
            "crr.no-gradient",
            f"gradient flows through the weight into {' and '.join(into)}",
            "This matches computing the advantage outside `no_grad()`.",
            at,
        )
    else:
        sheet.passed("crr.no-gradient", "the weight carries no gradient")


def _weight_rule(advantages: np.ndarray, weights: np.ndarray) -> dict[str, Any] | None:
    """The rule of the spec that turns these advantages into these weights, up to the loss's scale."""
    positive, clear = weights > 0, np.abs(advantages) > 1e-6
    if (positive == crr.binary_weight(torch.tensor(advantages)).numpy().astype(bool))[clear].all() and (
        weights >= 0
    ).all():
        return (
            {"weight": "bin"}
            if not positive.any() or np.ptp(weights[positive]) < 1e-6 * weights.max()
            else None
        )
    fit = consensus(columns(advantages, 1), np.log(weights), 2e-4) if positive.all() else None
    if fit is None or fit.coefficients[0] < 1e-3:
        return None
    temperature, scale = 1 / fit.coefficients[0], np.exp(fit.coefficients[1])
    limit = np.inf if fit.explained.all() else weights.max() / scale
    expected = scale * crr.exponential_weight(torch.tensor(advantages), temperature, limit).numpy()
    rule = {"weight": "exp", "temperature": temperature, "max_weight": limit, "scale": scale}
    return rule if np.allclose(weights, expected, rtol=1e-3) else None


def _weights(cloning: Cloning, weights: np.ndarray, sheet: Sheet, at: str) -> None:
    told, rows = cloning.run.told, len(cloning.obs)
    candidates = list(cloning.advantages())
    candidates.sort(key=lambda candidate: (candidate[0] != told.get("advantage"), candidate[1] == "first"))
    per_row = list(cloning.critic_terms())
    computed = [
        c
        for c in candidates
        if any(np.allclose(values[cloning.distinct], c[2], atol=2e-6) for values in per_row)
    ]
    explained = [c for c in candidates if np.ptp(weights) > 0 and _weight_rule(c[2], weights)]
    found = next(iter(computed or ([] if per_row else explained)), None)
    if found:
        _advantage(cloning, found[0], found[1], sheet, at)
        advantages = found[2]
    elif not cloning.critic_calls:
        sheet.failed(
            "crr.weight", "no critic's value enters the weight", "This matches plain behaviour cloning.", at
        )
        return
    else:
        sheet.failed(
            "crr.advantage",
            "no value in the actor's loss is Q(s, a) less the mean, maximum or "
            "expectation of Q over the policy's actions",
            at=at,
        )
        sheet.unchecked("crr.weight", "cannot be judged while crr.advantage fails")
        return
    rule = _weight_rule(advantages, weights)
    if rule is None and np.ptp(weights) < 1e-6 * weights.max() and advantages.min() < 0 < advantages.max():
        broadcast = any(node.value.size == rows**2 for node in cloning.behind)
        diagnosis = "This matches multiplying shapes (B,) and (B, 1)." if broadcast else ""
        for clause in ("crr.weight", "crr.loss")[: 1 + broadcast]:
            sheet.failed(
                clause,
                f"every row has the same weight, {number(weights[0])}, whatever its advantage",
                diagnosis,
                at,
            )
    elif rule is None:
        row = int(np.abs(advantages).argmax())
        sheet.failed(
            "crr.weight",
            "the weights are neither 1[A > 0] nor min(exp(A/T), w_max); for one, A = "
            f"{number(advantages[row])} has weight {number(weights[row])}",
            at=at,
        )
    else:
        _rule(rule, told, weights, rows, sheet, at)


def _advantage(cloning: Cloning, baseline: str, join: str, sheet: Sheet, at: str) -> None:
    reading, told = cloning.reading, cloning.run.told
    choosers = [
        call
        for critic in cloning.critic_calls
        for entry in critic.inputs
        for call in calls_behind(entry.ref.node)
    ]
    samples = (
        sum(
            len(cloning.run.obs(c))
            for c in cloning.critic_calls
            if c.network == cloning.critic_calls[0].network
        )
        // len(cloning.obs)
        - 1
    )
    sheet.measured("advantage", baseline)
    if told.get("advantage", baseline) != baseline:
        sheet.failed(
            "crr.advantage",
            f"V(s) was set to be {_BASELINES[told['advantage']]}, and is {_BASELINES[baseline]}",
            at=at,
        )
    elif not all(set(call.weights) <= reading.critic_weights for call in cloning.critic_calls):
        sheet.failed(
            "crr.advantage", "the advantage comes from the target critics, not the online ones", at=at
        )
    elif not all(np.isin(cloning.run.obs(call), cloning.obs).mean() > 0.9 for call in choosers):
        sheet.failed(
            "crr.advantage", "the actions behind V(s) are sampled at other observations than s", at=at
        )
    elif not all(map(cloning.is_policy, choosers)):
        sheet.failed(
            "crr.advantage", "V(s) is estimated with the target policy's actions, not the online one's", at=at
        )
    elif choosers and told.get("action_samples", samples) != samples:
        sheet.failed(
            "crr.advantage",
            f"{told['action_samples']} actions were to be sampled for V(s), and {samples} are",
            at=at,
        )
    else:
        sheet.dialect["advantage-twins"] = "single" if join == "first" else join
        sheet.passed("crr.advantage", f"A is Q(s, a) less {_BASELINES[baseline]}")


def _rule(
    rule: dict[str, Any], told: Mapping[str, Any], weights: np.ndarray, rows: int, sheet: Sheet, at: str
) -> None:
    scale = rule.pop("scale", weights.max() or 1)
    for name, seen in rule.items():
        wanted = told.get(name, seen)
        if seen == np.inf:
            agrees = weights.max() / scale <= wanted * 1.001
        else:
            agrees = wanted == seen if name == "weight" else close(wanted, seen, 5e-3)
            sheet.measured(
                name if name != "temperature" else "weight_temperature",
                seen if name == "weight" else float(f"{seen:.4g}"),
            )
        if not agrees:
            sheet.failed(
                "crr.weight",
                f"`{name}` was set to {wanted}, and the weights show "
                f"{seen if name == 'weight' else number(seen)}",
                at=at,
            )
    if rule["weight"] == "exp" and not (close(scale, 1) or close(scale, rows)):
        sheet.failed(
            "crr.weight",
            f"the weights are exp(A/T) times {number(scale)}",
            "This matches normalising them over the batch.",
            at,
            advisory=not told,
        )
    if np.ptp(weights) > 0:
        sheet.passed(
            "crr.weight",
            "each row's weight is " + ("1[A > 0]" if rule["weight"] == "bin" else "min(exp(A/T), w_max)"),
        )


def _policy(cloning: Cloning, sheet: Sheet) -> None:
    sampler = cloning.sampler
    if cloning.run.choices:
        sheet.inapplicable("policy", "the policy is not Gaussian")
        return
    if sampler is None:
        sheet.unchecked("policy", "the policy's sampling code could not be read")
        return

    def std(output: float) -> np.ndarray:
        return sampler.at([np.full(call.width, output) for call in sampler.calls])[0].parameters[1].numpy()

    check_range(std, sheet, "", from_network=not np.allclose(std(0), std(-1)))
    if cloning.squashed:
        sheet.inapplicable("policy.saturation", "only logged actions are scored, and they do not saturate")
    else:
        sheet.inapplicable(
            "policy.squash policy.saturation", "logged actions are scored, and the policy is not squashed"
        )
    if cloning.run.action_size == 1:
        sheet.inapplicable("policy.sum-dims", "actions have one dimension")
