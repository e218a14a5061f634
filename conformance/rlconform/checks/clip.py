"""ppo.clip: the policy's loss as a function of its ratios."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from rlconform.checks.reading.fitting import edge
from rlconform.checks.reading.on_policy import Minibatch
from rlconform.checks.sheet import Sheet, close, count_of, loss_at, matching, number
from rlconform.evidence.graph import Ref
from rlreference.ppo import policy_loss

_CLAUSE = "ppo.clip"
_WIDEST = 0.95  # of limits
_FURTHEST = 0.97  # of the ratios tried, from 1
_MARGIN = 1e-4  # beside a limit, which is found to five decimals
_RATIOS_TRIED = 128  # in each update, and at least one for each row

Slope = Callable[[np.ndarray], np.ndarray]
Formula = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of ratios and advantages


class Limits(NamedTuple):
    """Distances from 1. None on a side where no row's gradient vanishes."""

    below: float | None
    above: float | None


def check(minibatches: list[Minibatch], sheet: Sheet) -> None:
    found: list[Limits] = []  # a schedule changes them
    for minibatch in minibatches:
        base = minibatch.unclipped_slope
        if not base.any():
            continue
        if not (found and _obeys(minibatch, minibatch.slope, base, found[-1])):
            found.append(_limits(minibatch.slope, base))
            if not _obeys(minibatch, minibatch.slope, base, found[-1]):
                _fail(minibatch, found[-1], sheet)
                return
    if found:
        _conclude(minibatches, found, sheet)
    elif minibatches:
        sheet.failed(
            _CLAUSE, "no gradient of the loss reaches the ratio", at=loss_at(minibatches[0].backward.place)
        )


def _conclude(minibatches: list[Minibatch], found: list[Limits], sheet: Sheet) -> None:
    first = next(minibatch for minibatch in minibatches if minibatch.unclipped_slope.any())
    if None in found[0]:
        found.insert(1, _with_advantages_negated(first))
    below, above = (next(filter(None, side), None) for side in zip(*found, strict=True))
    if below is None or above is None:
        sign = "negative" if below is None else "positive"
        sheet.unchecked(_CLAUSE, f"no row had a {sign} advantage, so one side of the clip was never at work")
        return
    equal, told = close(below, above), first.run.told.get("clip_range")
    sheet.dialect["clip-limits"] = "equal" if equal else "unequal"
    sheet.measured("clip_range", below)
    if not equal:
        sheet.measured("clip_range_above", above)
    limits = f"1 ± {number(below)}" if equal else f"1 − {number(below)}, 1 + {number(above)}"
    if told is not None and not (close(below, told) or close(above, told)):
        message = f"the clip range was set to {told}, and the loss clips at {limits}"
        sheet.failed(_CLAUSE, message, at=loss_at(first.backward.place))
    sheet.passed(_CLAUSE, f"the loss is −min(ρ·A, clip(ρ, {limits})·A)")


def _is_flat(slope: Slope, base: np.ndarray, rows: np.ndarray, ratio: float) -> bool:
    return bool(
        rows.any() and (np.abs(slope(np.full(len(base), ratio))[rows]) < 1e-6 * np.abs(base[rows])).all()
    )


def _limits(slope: Slope, base: np.ndarray) -> Limits:
    """The slope at a ratio of 1, `base`, is negative where the advantage is positive."""
    return Limits(
        edge(lambda distance: _is_flat(slope, base, base > 0, 1 - distance), _WIDEST),
        edge(lambda distance: _is_flat(slope, base, base < 0, 1 + distance), _WIDEST),
    )


def _obeys(minibatch: Minibatch, slope: Slope, base: np.ndarray, limits: Limits) -> bool:
    if any(
        rows.any() and (limit or 0) <= _MARGIN
        for rows, limit in zip((base > 0, base < 0), limits, strict=True)
    ):
        return False
    below, above = (limit or _WIDEST / 2 for limit in limits)

    def loss(ratio: torch.Tensor, advantage: torch.Tensor) -> torch.Tensor:
        """A row meets one limit only, by the sign of its advantage."""
        return policy_loss(ratio, advantage.clamp(max=0), below) + policy_loss(
            ratio, advantage.clamp(min=0), above
        )

    return _reproduces(minibatch, slope, base, loss, below, above)


def _reproduces(
    minibatch: Minibatch,
    slope: Slope,
    base: np.ndarray,
    loss: Formula,
    below: float,
    above: float,
) -> bool:
    """Whether a loss of ratios and advantages has this slope: beside each limit, and far from both."""
    tried = [
        1 + side * distance
        for side, limit in ((-1, below), (1, above))
        for distance in (limit / 2, limit - _MARGIN, limit + _MARGIN, _FURTHEST)
    ]
    order = minibatch.run.random.permutation(len(base))
    for turn in range(min(len(tried), 1 + _RATIOS_TRIED // len(base))):
        ratios = np.take(tried, order + turn, mode="wrap")
        ratio = torch.tensor(ratios, requires_grad=True)
        with torch.enable_grad():
            expected = torch.autograd.grad(loss(ratio, torch.tensor(-base * len(base))), ratio)[0].numpy()
        if not np.allclose(slope(ratios), expected, atol=1e-6 * np.abs(base).max()):
            return False
    return True


def _with_advantages_negated(minibatch: Minibatch) -> Limits:
    """Large rewards can make every advantage positive. The same arithmetic is then asked about the others."""
    base = minibatch.unclipped_slope

    def holds_advantages(ref: Ref) -> bool:
        values = ref.value.ravel().astype(float)
        return len(values) == len(base) and np.allclose(
            values * (base @ base), base * (base @ values), atol=0
        )

    factors = (ref for node in minibatch.joins for ref in node.inputs if not ref.carries_gradient)
    negated = {ref.node: -ref.node.value.astype(float) for ref in factors if holds_advantages(ref)}
    slope = partial(minibatch.slope, fixed=negated)
    limits = _limits(slope, -base)
    return limits if _obeys(minibatch, slope, -base, limits) else Limits(None, None)


def _fail(minibatch: Minibatch, limits: Limits, sheet: Sheet) -> None:
    base, slope = minibatch.unclipped_slope, minibatch.slope
    signs = {">": base < 0, "<": base > 0}
    flat = {
        (sign, side): _is_flat(slope, base, rows, ratio)
        for sign, rows in signs.items()
        for side, ratio in (("low", 1 - _WIDEST), ("high", 1 + _WIDEST))
        if rows.any()
    }
    if all(is_flat == (region in ((">", "high"), ("<", "low"))) for region, is_flat in flat.items()):
        at_once = any(limit is not None and limit <= _MARGIN for limit in limits)
        message = (
            "the clip leaves the ratio no room to move"
            if at_once
            else "the loss's slope is not −A between the limits and 0 past them"
        )
    else:
        seen = "; ".join(f"A {sign} 0, ratio {side}" for (sign, side), is_flat in flat.items() if is_flat)
        message = (
            "the gradient should vanish for A > 0, ratio high and for A < 0, ratio low; "
            f"it does for: {seen or 'no row'}"
        )
    diagnosis = matching(_guesses(minibatch))
    if _clamps_a_product(minibatch):
        message, diagnosis = "the clip is applied to ρ·A, and not to the ratio ρ", ""
    elif (early := (base == 0) & (slope(1 - _FURTHEST) != 0)).any():
        message = f"the gradient of {count_of(early, early | True)} rows has vanished already at a ratio of 1"
    sheet.failed(_CLAUSE, message, diagnosis, loss_at(minibatch.backward.place))


def _clamps_a_product(minibatch: Minibatch) -> bool:
    clamped = (node.inputs[0].node for node in minibatch.joins if node.name == "clamp")
    return any(node.name == "mul" and node in minibatch.joins and len(node.inputs) == 2 for node in clamped)


def _loss_of(objective: Formula, ratio: torch.Tensor, advantage: torch.Tensor) -> torch.Tensor:
    return -objective(ratio, advantage).mean()


def _guesses(minibatch: Minibatch) -> dict[str, bool]:
    base, slope = minibatch.unclipped_slope, minibatch.slope

    def limit(side: int) -> float:
        """Where any row's gradient first vanishes."""
        found = edge(lambda distance: bool((slope(1 + side * distance)[base != 0] == 0).any()), _WIDEST)
        return found or _WIDEST / 2

    below, above = limit(-1), limit(1)
    low, high = 1 - below, 1 + above
    objectives: dict[str, Formula] = {
        "no clipping at all": lambda r, a: r * a,
        "the maximum in place of the minimum, or a flipped sign": lambda r, a: (r * a).maximum(
            r.clamp(low, high) * a
        ),
        "the clipped term alone, without the minimum": lambda r, a: r.clamp(low, high) * a,
        "clipping from above only": lambda r, a: (r * a).minimum(r.clamp(max=high) * a),
        "clipping from below only": lambda r, a: (r * a).minimum(r.clamp(min=low) * a),
        "taking the minimum before multiplying by the advantage": lambda r, a: r.clamp(max=high) * a,
    }
    return {
        name: _reproduces(minibatch, slope, base, partial(_loss_of, objective), below, above)
        for name, objective in objectives.items()
    }
