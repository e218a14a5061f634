"""The policy clauses for SAC: log π against the density of the subject's own sampling code."""

from __future__ import annotations

import numpy as np
import torch

from rlconform.checks.reading.fitting import columns, exact_fit
from rlconform.checks.reading.off_policy import OffPolicy, Valuation
from rlconform.checks.reading.policy_pass import Gaussian, Given, PolicyPass
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.sheet import Sheet, apart, matching, number
from rlconform.checks.spread import check_range
from rlconform.evidence.graph import Node
from rlconform.evidence.replay import Replay

_LARGEST_EPSILON = 1e-6
_TOLERANCE = 2e-5
_GUARDS = 1 - (1 - np.array([6e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3], dtype=np.float32)).astype(float)  # in use


def check(reading: OffPolicy, sheet: Sheet) -> None:
    targets = of_each_kind(reading.value_updates or reading.critic_updates)
    uses = [("actor.entropy", update.valuation) for update in of_each_kind(reading.actor_updates)]
    uses += [("target.entropy", update.bootstrap) for update in targets if update.bootstrap]
    for clause, valuation in uses:
        policy = valuation.policy
        if policy is None or not policy.sampled:
            continue  # the clauses of that loss report it
        if policy.gaussian({}) is None:
            sheet.unchecked(
                "policy.squash policy.sum-dims policy.std-range policy.saturation",
                "the action is not drawn from a Gaussian in a way that could be read",
            )
            continue
        _std_range(policy, sheet)
        if valuation.log_prob is not None:
            _log_prob(valuation, policy, valuation.log_prob, clause, sheet)
    sheet.unchecked_if_silent("policy", "no log π of a Gaussian draw was seen in the losses")


def _draw(policy: PolicyPass, given: Given) -> Gaussian:
    draw = policy.gaussian(given)
    assert draw is not None
    return draw


def _std_range(policy: PolicyPass, sheet: Sheet) -> None:
    def std(output: float) -> np.ndarray:
        return _draw(policy, policy.shaped(np.zeros, lambda shape: np.full(shape, output))).std[0]

    sign = -1 if (std(-1) < 0).all() and (std(1) < 0).all() else 1  # the draw may as well be subtracted

    line = policy.noises[0].line
    learned = any(not mask.all() for mask in policy.sets_mean.values())
    form = check_range(
        lambda output: sign * std(output),
        sheet,
        f"Action sampled at {line}." if line else "",
        from_network=learned,
    )
    if form:
        sheet.dialect["log-std"] = form


def _moderate(valuation: Valuation, policy: PolicyPass) -> Given:
    """Outputs and noise that bend tanh well, short of saturating it."""
    random, noise = valuation.run.random, policy.noises[0]
    given = policy.shaped(
        lambda shape: random.uniform(-2.5, 2.5, shape), lambda shape: random.uniform(-0.8, 0.3, shape)
    )
    std = _draw(policy, given).std.reshape(noise.value.shape)
    return given | {noise: random.uniform(-1.2, 1.2, std.shape) / np.maximum(np.abs(std), 1)}


def _log_prob(valuation: Valuation, policy: PolicyPass, log_prob: Node, use: str, sheet: Sheet) -> None:
    """`use` is the clause of the loss that this log π is in."""
    at, (rows, size) = (
        f"log π computed at {log_prob.line}." if log_prob.line else "",
        policy.action.value.shape,
    )
    if not {origin for origin in log_prob.origins if origin.kind != "weight"} <= set(policy.inputs):
        return  # it belongs to another action, which the entropy clauses report
    if log_prob.value.size != rows:
        what = (
            "one number for each dimension"
            if log_prob.value.size == rows * size
            else f"shape {log_prob.value.shape}"
        )
        sheet.failed(
            "policy.sum-dims",
            f"log π has {what}, not one number for each of {rows} rows",
            "This matches a missing sum over the last axis.",
            at,
        )
        return
    replay = Replay([log_prob.ref], policy.inputs)
    given = _moderate(valuation, policy)
    draw, seen = _draw(policy, given), replay.values(given)[0].ravel()
    if _mixes_rows(replay, policy, given, seen):
        sheet.failed(
            "policy.sum-dims",
            "one row's log π depends on other rows",
            "This matches summing a term over the batch.",
            at,
        )
        return
    scales = _scales(valuation, policy)
    for name, scale in scales.items():
        exact, padded = _band(policy, draw, scale)
        if ((seen <= exact + _TOLERANCE) & (seen >= padded - _TOLERANCE)).all():
            form = "exact" if _saturation(policy, log_prob, scale, sheet, at) else "epsilon"
            sheet.dialect["tanh-term"] = form if policy.squashed else "unsquashed"
            sheet.dialect["action-scale-term"] = name.split()[0]
            sheet.passed(
                "policy.squash",
                "log π is the density of the sampled action" + ", tanh term included" * policy.squashed,
            )
            if size > 1:
                sheet.passed("policy.sum-dims", f"log π sums over {size} action dimensions")
            else:
                sheet.inapplicable("policy.sum-dims", "actions have one dimension")
            return
    if np.allclose(np.log(seen), _band(policy, draw, scales["absent"])[0], atol=1e-2):
        sheet.failed(
            use, "π stands where log π should", "This matches a stray `exp`, or `prob` for `log_prob`.", at
        )
    else:
        _diagnose(policy, draw, seen, sheet, at)


def _mixes_rows(replay: Replay, policy: PolicyPass, given: Given, seen: np.ndarray) -> bool:
    head = policy.heads[0]
    moved = np.array(given[head])
    moved.reshape(len(seen), -1)[0] += 0.5
    return bool(np.abs(replay.values({**given, head: moved})[0].ravel() - seen)[1:].max(initial=0) > 1e-9)


def _scales(valuation: Valuation, policy: PolicyPass) -> dict[str, np.ndarray]:
    """The action scales whose logarithm log π may leave out or hold."""

    def saturated(mean: float) -> np.ndarray:
        outputs = policy.shaped(lambda shape: np.full(shape, mean), np.zeros)
        return np.asarray(policy.actions(policy.uniform(0) | outputs)[0])

    low, high = saturated(-40), saturated(40)
    scales = {"absent": np.ones(len(low)), "present": np.abs(high - low) / 2 + 1e-300}
    bounds = valuation.run.bounds
    return scales | ({"present in the environment's units": (bounds[1] - bounds[0]) / 2} if bounds else {})


def _band(policy: PolicyPass, draw: Gaussian, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log π with the exact tanh term, and with the largest epsilon that the dialect allows."""
    unsquashed = (draw.log_density - np.log(scale)).sum(1)
    if not policy.squashed:
        return unsquashed, unsquashed
    padded = np.log(np.exp(draw.log_slope) + _LARGEST_EPSILON / np.minimum(scale, 1))
    return unsquashed - draw.log_slope.sum(1), unsquashed - padded.sum(1)


def _saturation(policy: PolicyPass, log_prob: Node, scale: np.ndarray, sheet: Sheet, at: str) -> bool:
    """Judge log π at a mean of ±10, in float32. True if it is exact there."""
    if not policy.squashed:
        sheet.inapplicable("policy.saturation", "the policy is not squashed")
        return True
    given = policy.shaped(
        lambda shape: np.resize([10.0, -10.0, 10.0], shape), lambda shape: np.full(shape, -1.0)
    )
    given[policy.noises[0]] = np.full(policy.noises[0].value.shape, 0.3)
    draw = _draw(policy, given)
    exact, padded = _band(policy, draw, scale)
    seen = Replay([log_prob.ref], policy.inputs, dtype=torch.float32).values(given)[0].ravel()
    slack = 0.05 * draw.u.shape[1]
    wrong = ~((seen <= exact + slack) & (seen >= padded - slack))
    is_exact = bool(np.abs(seen - exact).max() < slack)
    if np.abs(draw.u).min() < 6:
        sheet.inapplicable("policy.saturation", "the mean is bounded short of saturation")
    elif wrong.any():
        row = wrong.argmax()
        # What the Gaussian's density loses when the sample comes back from an action held short of ±1.
        recovered = (np.sign(draw.u) * np.arctanh(1 - guard) for guard in _GUARDS)
        losses = (((draw.noise + (u - draw.u) / draw.std) ** 2 - draw.noise**2).sum(1) / 2 for u in recovered)
        guesses = {
            "log(1 − tanh²) without a guard": seen[row] == np.inf,
            "recovering the sample by atanh": any(
                padded[row] - 1 < seen[row] + loss[row] < exact[row] + 1 for loss in losses
            ),
        }
        sheet.failed(
            "policy.saturation",
            f"at a mean of ±10, log π should be {number(exact[row])} and is {number(seen[row])}",
            matching(guesses),
            at,
        )
    else:
        off = (
            "exact"
            if is_exact
            else f"{number(seen[0])}, which its epsilon explains (exactly: {number(exact[0])})"
        )
        sheet.passed("policy.saturation", f"at a mean of ±10, log π is {off}")
    return is_exact


def _diagnose(policy: PolicyPass, draw: Gaussian, seen: np.ndarray, sheet: Sheet, at: str) -> None:
    gaussian, slope, size = draw.log_density, draw.log_slope, draw.u.shape[1]
    true = (gaussian - policy.squashed * slope).sum(1)
    row = int(np.nan_to_num(np.abs(seen - true), nan=np.inf).argmax())
    message = "log π is not the density of the sampled action; for one, expected {}, saw {}".format(
        *apart(true[row], seen[row])
    )
    ends = [] if size == 1 else [gaussian[:, 0], slope[:, 0], gaussian[:, -1], slope[:, -1]]
    fit = exact_fit(
        columns(gaussian.sum(1), slope.sum(1), *ends[: 2 * min(size - 1, 2)], 1), seen, 2e-3 * size
    )
    clause, diagnosis = "policy.squash", ""
    if fit is not None:
        of_gaussian, of_slope, *of_ends, _ = fit.coefficients
        if size > 1 and (
            np.abs(of_ends).max() > 0.05 or min(abs(of_gaussian - 1 / size), abs(of_slope + 1 / size)) < 0.01
        ):
            clause = "policy.sum-dims"
            diagnosis = (
                "taking one dimension alone"
                if np.abs(of_ends).max() > 0.05
                else "a mean over action dimensions in place of a sum"
            )
        elif abs(of_gaussian - 1) < 0.01:
            guesses = {
                0: "leaving the tanh term out",
                1: "adding the tanh term with the wrong sign",
                -size: "counting the summed tanh term once for each dimension",
                -2: "applying the tanh term twice",
                -1: "a wrong constant, or too large an epsilon",
            }
            diagnosis = next((name for value, name in guesses.items() if abs(of_slope - value) < 0.01), "")
    sheet.failed(clause, message, diagnosis and f"This matches {diagnosis}.", at)
    sheet.unchecked(
        "policy.squash policy.sum-dims policy.saturation", f"cannot be judged while {clause} fails"
    )
