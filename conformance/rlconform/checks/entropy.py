"""ppo.entropy: what else moves the policy, beside its ratios."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from rlconform.checks.reading.fitting import Fit, least_squares
from rlconform.checks.reading.on_policy import Minibatch, differently_written
from rlconform.checks.reading.ratio_node import reached_by_gradient
from rlconform.checks.reading.sampler import Distribution, Sampler
from rlconform.checks.sheet import Sheet, close, loss_at, matching, number
from rlconform.evidence.graph import Node, upstream
from rlconform.evidence.replay import Replay
from rlreference.distributions import tanh_log_slope

_PATTERNS = 12  # of outputs; the rows take them in turn
_ALIGNED = 0.8  # the cosine from which a gradient counts as following the entropy's
_DRAW = 0.7  # in place of each normal draw inside the loss


def check(minibatches: list[Minibatch], sampler: Sampler | None, sheet: Sheet) -> None:
    # The first comes last, so that its coefficient is the one measured.
    for minibatch in reversed(differently_written(minibatches)):
        _check_one(minibatch, sampler, sheet)


def _check_one(minibatch: Minibatch, sampler: Sampler | None, sheet: Sheet) -> None:
    """With the ratios held still, what gradient is left at the policy's outputs must be the entropy's."""
    backward, told = minibatch.backward, minibatch.run.told.get("entropy_coef")
    at, heads = loss_at(backward.place), [call.head for call in minibatch.calls]
    behind = reached_by_gradient(backward)
    free = [node for node in behind if node.weight in minibatch.free_weights]
    redrawn = list({origin for node in behind for origin in node.origins if origin.kind == "noise"})
    if not all(minibatch.run.same_rows(*pair) for pair in minibatch.repeats.items()):
        sheet.unchecked("ppo.entropy", "the loss also trains the policy on other rows than the ratio's")
        return
    inputs = [*heads, *(call.head for call in minibatch.repeats), *free, *redrawn, *minibatch.ratios]
    given = _varied_outputs(minibatch, redrawn) | minibatch.given(1.0)
    seen = _per_row(minibatch, free, Replay(backward.losses, inputs).gradients(given, backward.seeds))
    if not seen.any():
        unstopped = Replay(backward.losses, inputs, stop_gradients=False).gradients(given, backward.seeds)
        if told or _per_row(minibatch, free, unstopped).any():
            diagnosis = (
                "detaching the entropy"
                if _per_row(minibatch, free, unstopped).any()
                else "never adding the entropy term"
            )
            sheet.failed(
                "ppo.entropy",
                "the entropy bonus gives the policy no gradient",
                f"This matches {diagnosis}.",
                at,
            )
        sheet.measured("entropy_coef", 0.0)
        sheet.inapplicable("ppo.entropy", "the loss has no entropy bonus")
        return
    if (
        sampler is None
        or len(sampler.calls) != len(heads)
        or len(sampler.weights) != len(minibatch.free_weights)
    ):
        sheet.unchecked("ppo.entropy", "the distribution that actions are drawn from could not be read")
        return
    log_ratio = Replay([minibatch.ratios[0].ref], [*heads, *free])
    inner_slope = 1.0 if minibatch.logarithmic else log_ratio.values(given)[0]
    sampled = _per_row(minibatch, free, log_ratio.gradients(given, [-minibatch.row_weight / inner_slope]))
    candidates = {
        "entropy": _entropy_gradients(minibatch, sampler, given, Distribution.entropy),
        "entropy, as estimated from the actions taken": sampled[:, None],
    }
    if redrawn and all(part.kind == "gaussian" for part in sampler.parts):
        candidates["entropy, as estimated from a fresh, squashed sample"] = _entropy_gradients(
            minibatch, sampler, given, _squashed_surprise
        )
    for name, features in candidates.items():
        if fit := _fit(features, seen):
            _weight(minibatch, sampler, fit.coefficients, name, behind, sheet, at)
            return
    if redrawn:
        sheet.unchecked("ppo.entropy", "the entropy is estimated from samples that could not be followed")
        return
    message = "beside the clipped objective, the policy gets a gradient that is not its entropy's"
    rising = candidates["entropy"].sum(1)
    if seen @ rising > _ALIGNED * np.linalg.norm(seen) * np.linalg.norm(rising):
        discrete = all(part.kind in ("categorical", "softmax") for part in sampler.parts)
        unweighted = discrete and _fit(_entropy_gradients(minibatch, sampler, given, _sum_of_logs), seen)
        diagnosis = matching(
            {"a bonus made of log-probabilities that are not weighted by probabilities": unweighted}
        )
        sheet.failed("ppo.entropy", f"{message}, and drives entropy down", diagnosis, at)
    else:
        sheet.unexplained("ppo.entropy", message, at)


def _fit(features: np.ndarray, seen: np.ndarray) -> Fit | None:
    fit = least_squares(features, -seen, 1e-4 * np.abs(seen).max())
    return fit if fit.explained.all() else None


def _sum_of_logs(categorical: Distribution) -> torch.Tensor:
    return categorical.parameters[0].log().sum()


def _varied_outputs(minibatch: Minibatch, redrawn: list[Node]) -> dict[Node, np.ndarray]:
    """Where the loss draws samples of its own, all rows are made alike, so that a few stand for the batch."""
    random = minibatch.run.random
    outputs = [
        np.resize(random.normal(0, 0.4, (1 if redrawn else _PATTERNS, call.width)), call.head.value.shape)
        for call in minibatch.calls
    ]
    given: dict[Node, np.ndarray] = {
        call.head: output for call, output in zip(minibatch.calls, outputs, strict=True)
    }
    given |= {
        again.head: given[call.head].reshape(again.head.value.shape)
        for again, call in minibatch.repeats.items()
    }
    return given | {
        node: np.full(node.value.shape, _DRAW) for node in redrawn if node.name.startswith("randn")
    }


def _squashed_surprise(gaussian: Distribution) -> torch.Tensor:
    """−log π(tanh(μ + σε)), up to a constant."""
    mean, std = gaussian.parameters
    return gaussian.entropy() + tanh_log_slope(mean + std * _DRAW).sum()


def _per_row(minibatch: Minibatch, free: list[Node], gradients: dict[Node, np.ndarray]) -> np.ndarray:
    """The gradients at each row's outputs and at the free weights, as if each row were the whole loss."""
    counted = np.isfinite(minibatch.advantages)
    tables = {call: call.table(gradients[call.head])[0] for call in minibatch.calls}
    for again, call in minibatch.repeats.items():
        if again.head in gradients:
            tables[call] = tables[call] + again.table(gradients[again.head])[0]
    rows = [table[counted] / minibatch.row_weight for table in tables.values()]
    averaged = close(minibatch.row_weight * len(counted), 1)
    summed = 1 if averaged else minibatch.row_weight * counted.sum()
    weights = [
        sum(gradients[n] for n in free if n.weight is weight) / summed for weight in minibatch.free_weights
    ]
    return np.concatenate([np.ravel(part) for part in (*rows, *weights)])


def _entropy_gradients(
    minibatch: Minibatch,
    sampler: Sampler,
    given: dict[Node, np.ndarray],
    entropy: Callable[[Distribution], torch.Tensor],
) -> np.ndarray:
    """A column each for the discrete and the continuous parts, which may have their own factors."""
    outputs = [
        torch.tensor(call.table(given[call.head])[0, :_PATTERNS], requires_grad=True)
        for call in minibatch.calls
    ]
    weights = [torch.tensor(value, requires_grad=True) for value in minibatch.free_weights.values()]
    rows = len(outputs[0])
    patterns = np.flatnonzero(np.isfinite(minibatch.advantages)) % rows
    with torch.enable_grad():
        parts = [
            sampler.at([output[row] for output in outputs], dict(zip(sampler.weights, weights, strict=True)))
            for row in range(rows)
        ]
        found = []
        for continuous in sorted({part.continuous for part in sampler.parts}):
            total = torch.stack(
                [
                    entropy(d)
                    for row in parts
                    for part, d in zip(sampler.parts, row, strict=True)
                    if part.continuous == continuous
                ]
            ).sum()
            leaves = [*outputs, *weights]
            gradients = torch.autograd.grad(
                total + 0 * sum(leaf.sum() for leaf in leaves), leaves, retain_graph=True
            )
            scaled = [g[patterns] if i < len(outputs) else g / rows for i, g in enumerate(gradients)]
            found.append(torch.cat([part.ravel() for part in scaled]).numpy())
    return np.stack(found, axis=1)


def _weight(
    minibatch: Minibatch,
    sampler: Sampler,
    weights: np.ndarray,
    name: str,
    behind: list[Node],
    sheet: Sheet,
    at: str,
) -> None:
    run, weight = minibatch.run, float(weights[-1])
    told, size, rows = run.told.get("entropy_coef"), run.action_size, len(minibatch.obs)
    in_ratio = set(upstream(minibatch.ratios, stop=lambda node: node not in behind))
    heads = {
        *(call.head for call in minibatch.calls),
        *(n for n in behind if n.weight in minibatch.free_weights),
    }
    averaged = (
        size > 1
        and len(sampler.parts) == 1
        and any(
            node.name == "mean"
            and node not in in_ratio
            and node.origins <= heads
            and node.inputs[0].layout.shape[-1:] == (size,) != (rows,)
            for node in behind
        )
    )
    sheet.measured("entropy_coef", weight)
    if (weights < 0).any():
        sheet.failed(
            "ppo.entropy",
            f"the loss holds +{number(-weights.min())}·{name}, so it drives entropy down",
            "This matches a flipped sign.",
            at,
        )
    elif close(weight * size, told) if told and size > 1 else averaged:
        sheet.failed(
            "policy.sum-dims",
            f"the entropy is averaged over the {size} action dimensions, not summed",
            "This matches `.mean()` of an entropy with one column for each dimension.",
            at,
        )
        sheet.unchecked("ppo.entropy", "cannot be judged while policy.sum-dims fails")
    elif told is not None and not all(close(one, told) for one in weights):
        sheet.failed(
            "ppo.entropy",
            f"the entropy coefficient was set to {told}, and the loss uses {number(weight)}",
            at=at,
        )
    else:
        sheet.passed("ppo.entropy", f"the loss holds −{number(weight)}·{name}")
