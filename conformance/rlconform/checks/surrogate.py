"""ppo.clip and ppo.entropy: the policy's loss as a function of its ratios and outputs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from rlconform.checks.reading.fitting import least_squares
from rlconform.checks.reading.on_policy import Minibatch, reached_by_gradient
from rlconform.checks.reading.sampler import Distribution, Sampler
from rlconform.checks.sheet import Sheet, close, loss_at, number
from rlconform.evidence.graph import Node, upstream
from rlconform.evidence.replay import Replay
from rlreference.distributions import tanh_log_slope
from rlreference.ppo import policy_loss

_ENTROPY_ROWS = 12
_ALIGNED = 0.8  # the cosine from which a gradient counts as following the entropy's
_DRAW = 0.7  # in place of each normal draw inside the loss


def edge(is_past: Callable[[float], bool], furthest: float) -> float | None:
    """The distance beyond which `is_past` holds, if it does at `furthest`."""
    if not is_past(furthest):
        return None
    near, far = 0.0, furthest
    for _ in range(20):
        middle = (near + far) / 2
        near, far = (near, middle) if is_past(middle) else (middle, far)
    return round(far, 5)


def check_clip(minibatch: Minibatch, sheet: Sheet) -> None:
    at, advantages = loss_at(minibatch.backward.place), np.nan_to_num(minibatch.advantages)
    good, bad, base = advantages > 0, advantages < 0, minibatch.slope(1.0)
    if not base.any():
        sheet.failed(
            "ppo.clip",
            "no gradient of the loss reaches the ratio",
            "This matches clipping around 0, or detaching the ratio.",
            at,
        )
        return
    if min(good.sum(), bad.sum()) < 1 and np.ptp(advantages) < 1e-6:
        sheet.unchecked("ppo.clip", "every row has the same advantage")
        return

    def flat(rows: np.ndarray, ratio: float) -> bool:
        return bool(rows.any() and (np.abs(minibatch.slope(ratio)[rows]) < 1e-6 * np.abs(base[rows])).all())

    clip = edge(lambda distance: flat(good, 1 + distance) if good.any() else flat(bad, 1 - distance), 0.95)
    ratios = minibatch.run.random.uniform(0.05, 1.95, (4, len(advantages)))
    if clip is None or not all(
        np.allclose(minibatch.slope(r), _spec_slope(r, base, clip), atol=1e-6 * np.abs(base).max())
        for r in ratios
    ):
        regions = tuple(flat(rows, ratio) for rows in (good, bad) for ratio in (0.05, 1.95))
        guesses = {
            (False, False, False, False): "no clipping at all",
            (True, False, False, True): "the maximum in place of the minimum, or a flipped sign",
            (True, True, True, True): "the clipped term alone, without the minimum",
            (False, True, True, False): "different limits above and below 1",
            (False, True, False, False): "clipping from above only",
            (False, False, True, False): "clipping from below only",
        }
        where = [f"A {sign} 0, ratio {side}" for sign in "><" for side in ("low", "high")]
        seen = "; ".join(name for name, is_flat in zip(where, regions, strict=True) if is_flat) or "no row"
        message = (
            f"the gradient should vanish for A > 0, ratio high and for A < 0, ratio low; it does for: {seen}"
        )
        sheet.failed(
            "ppo.clip", message, f"This matches {guesses[regions]}." if regions in guesses else "", at
        )
        return
    sheet.measured("clip_range", clip)
    told = minibatch.run.told.get("clip_range")
    if told is not None and not close(clip, told):
        sheet.failed(
            "ppo.clip", f"the clip range was set to {told}, and the loss clips at {number(clip)}", at=at
        )
    sheet.passed("ppo.clip", f"the loss is −min(ρ·A, clip(ρ, 1 ± {number(clip)})·A)")


def _spec_slope(ratios: np.ndarray, base: np.ndarray, clip: float) -> np.ndarray:
    ratio = torch.tensor(ratios, requires_grad=True)
    return torch.autograd.grad(policy_loss(ratio, torch.tensor(-base * len(base)), clip), ratio)[0].numpy()


def check_entropy(minibatch: Minibatch, sampler: Sampler | None, sheet: Sheet) -> None:
    """With the ratios held still, what gradient is left at the policy's outputs must be the entropy's."""
    backward, told = minibatch.backward, minibatch.run.told.get("entropy_coef")
    at, heads = loss_at(backward.place), [call.head for call in minibatch.calls]
    behind = reached_by_gradient(backward)
    free = [node for node in behind if node.weight in minibatch.free_weights]
    redrawn = list({origin for node in behind for origin in node.origins if origin.kind == "noise"})
    inputs = [*heads, *free, *redrawn, *minibatch.ratios]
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
        fit = least_squares(features, -seen, 1e-4 * np.abs(seen).max())
        if fit.explained.all():
            _weight(minibatch, sampler, fit.coefficients, name, behind, sheet, at)
            return
    if redrawn:
        sheet.unchecked("ppo.entropy", "the entropy is estimated from samples that could not be followed")
        return
    message = "beside the clipped objective, the policy gets a gradient that is not its entropy's"
    rising = candidates["entropy"].sum(1)
    if seen @ rising > _ALIGNED * np.linalg.norm(seen) * np.linalg.norm(rising):
        diagnosis = "This matches a bonus made of log-probabilities that are not weighted by probabilities."
        discrete = not any(part.continuous for part in sampler.parts)
        sheet.failed("ppo.entropy", f"{message}, and drives entropy down", diagnosis * discrete, at)
    else:
        sheet.unexplained("ppo.entropy", message, at)


def _varied_outputs(minibatch: Minibatch, redrawn: list[Node]) -> dict[Node, np.ndarray]:
    """Where the loss draws samples of its own, all rows are made alike, so that a few stand for the batch."""
    random = minibatch.run.random
    shapes = [call.head.value.shape for call in minibatch.calls]
    outputs = [np.resize(random.normal(0, 0.4, shape[-1:] if redrawn else shape), shape) for shape in shapes]
    given = {call.head: output for call, output in zip(minibatch.calls, outputs, strict=True)}
    return given | {
        node: np.full(node.value.shape, _DRAW) for node in redrawn if node.name.startswith("randn")
    }


def _squashed_surprise(gaussian: Distribution) -> torch.Tensor:
    """−log π(tanh(μ + σε)), up to a constant."""
    mean, std = gaussian.parameters
    return gaussian.entropy() + tanh_log_slope(mean + std * _DRAW).sum()


def _per_row(minibatch: Minibatch, free: list[Node], gradients: dict[Node, np.ndarray]) -> np.ndarray:
    """The gradients at some rows' outputs and at the free weights, as if each row were the whole loss."""
    rows = [call.table(gradients[call.head])[0, :_ENTROPY_ROWS] for call in minibatch.calls]
    weights = [
        sum(gradients[n] for n in free if n.weight is weight) / len(minibatch.obs)
        for weight in minibatch.free_weights
    ]
    return np.concatenate([np.ravel(part) for part in (*rows, *weights)]) / minibatch.row_weight


def _entropy_gradients(
    minibatch: Minibatch,
    sampler: Sampler,
    given: dict[Node, np.ndarray],
    entropy: Callable[[Distribution], torch.Tensor],
) -> np.ndarray:
    """A column each for the discrete and the continuous parts, which may have their own factors."""
    outputs = [
        torch.tensor(call.table(given[call.head])[0, :_ENTROPY_ROWS], requires_grad=True)
        for call in minibatch.calls
    ]
    weights = [torch.tensor(value, requires_grad=True) for value in minibatch.free_weights.values()]
    rows = len(outputs[0])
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
            found.append(
                torch.cat(
                    [g.ravel() / (rows if i >= len(outputs) else 1) for i, g in enumerate(gradients)]
                ).numpy()
            )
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
