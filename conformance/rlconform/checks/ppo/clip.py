"""ppo.clip: the policy's loss as a function of its ratios."""

from functools import partial

import torch

from rlconform.checks.compare import count_of, number
from rlconform.checks.engine import check
from rlconform.checks.learning import policy_is_stepped
from rlconform.checks.notes import Faults, Notes, dialect, failed, measured, passed, unchecked
from rlconform.facts import Facts
from rlconform.facts.clipping import (
    FURTHEST,
    MARGIN,
    WIDEST,
    Clipping,
    Curve,
    Formula,
    Limits,
    wrong_objectives,
)
from rlconform.facts.fitting import edge
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.tolerances import close
from rlconform.findings import Finding


@check("ppo.clip", after=("ppo.alignment", "ppo.ratio"))
def clip(facts: Facts) -> Notes:
    if facts.stalled and facts.stalled.after == "objective":
        yield failed(
            "the clipped objective is computed, and the policy is never stepped", at=facts.stalled.at
        )
    found = facts.clipping
    if facts.scoring.misshapen:
        yield unchecked("there is not one ratio for each row")
    if found.disobedient:
        yield _wrong(found.disobedient, found.limits[-1])
    elif found.limits:
        yield from _limits(found, facts.options.get("clip_range"))
    elif not found.slopes_are_advantages:
        yield failed("no gradient of the loss reaches the ratio", at=facts.minibatches[0].at)
    yield from policy_is_stepped(facts, "the clipped objective")


def _limits(found: Clipping, requested: float | None) -> Notes:
    first, limits = found.weighted[0], list(found.limits)
    if None in limits[0] and (negated := Curve.negated(first)).obeys(others := negated.limits()):
        limits.insert(1, others)
    below, above = (next(filter(None, side), None) for side in zip(*limits, strict=True))
    if below is None or above is None:
        yield unchecked(
            f"no row had a {'negative' if below is None else 'positive'} advantage, "
            "so one side of the clip was never at work"
        )
        return
    equal = close(below, above)
    yield dialect("clip-limits", "equal" if equal else "unequal")
    yield measured("clip_range", below)
    if not equal:
        yield measured("clip_range_above", above)
    seen = f"1 ± {number(below)}" if equal else f"1 − {number(below)}, 1 + {number(above)}"
    if requested is not None and not (close(below, requested) or close(above, requested)):
        yield failed(f"the clip range was set to {requested}, and the loss clips at {seen}", at=first.at)
    yield passed(f"the loss is −min(ρ·A, clip(ρ, {seen})·A)")


def _wrong(term: Likelihood, limits: Limits) -> Finding:
    curve = Curve.of(term)
    clamped = (node.inputs[0].node for node in term.joins if node.name == "clamp")
    if any(node.name == "mul" and node in term.joins and len(node.inputs) > 1 for node in clamped):
        return failed("the clip is applied to ρ·A, and not to the ratio ρ", at=term.at)
    flat = {
        (sign, side): curve.is_flat(rows, ratio)
        for sign, rows in ((">", curve.base < 0), ("<", curve.base > 0))
        for side, ratio in (("low", 1 - WIDEST), ("high", 1 + WIDEST))
        if rows.any()
    }
    if (early := (curve.base == 0) & (curve.slope(1 - FURTHEST) != 0)).any():
        message = f"the gradient of {count_of(early)} rows has vanished already at a ratio of 1"
    elif any(is_flat != (region in ((">", "high"), ("<", "low"))) for region, is_flat in flat.items()):
        seen = "; ".join(f"A {sign} 0, ratio {side}" for (sign, side), is_flat in flat.items() if is_flat)
        message = (
            "the gradient should vanish for A > 0, ratio high and for A < 0, ratio low; it does for: "
            f"{seen or 'no row'}"
        )
    elif any(limit is not None and limit <= MARGIN for limit in limits):
        message = "the clip leaves the ratio no room to move"
    else:
        message = "the loss's slope is not −A between the limits and 0 past them"
    return failed(message, _faults(curve), term.at)


def _loss_of(objective: Formula, ratio: torch.Tensor, advantage: torch.Tensor) -> torch.Tensor:
    return -objective(ratio, advantage).mean()


def _faults(curve: Curve) -> Faults:
    def limit(side: int) -> float:
        """Where any row's gradient first vanishes."""
        return (
            edge(
                lambda distance: bool((curve.slope(1 + side * distance)[curve.base != 0] == 0).any()), WIDEST
            )
            or WIDEST / 2
        )

    below, above = limit(-1), limit(1)
    return {
        name: curve.is_of(partial(_loss_of, objective), below, above)
        for name, objective in wrong_objectives(1 - below, 1 + above).items()
    }
