"""Whether optimiser steps move a network down its loss: all of it, and to the end of the run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from rlconform.checks.reading.run import Run
from rlconform.checks.reading.steps import climbs
from rlconform.evidence.budget import LONGEST_PERIOD
from rlconform.evidence.recording import Backward, OptimiserStep
from rlconform.evidence.weights import Weight

_LONG_PAUSE = 64  # critic steps; the longest delay in use is REDQ's 20


def outlasts_any_period(run: Run, since: int = -1) -> bool:
    """Whether so many updates followed a moment that whatever is scheduled must have come round."""
    steps = Counter(step.held[0] for step in run.recording.optimiser_steps if step.time > since)
    return max(steps.values(), default=0) > LONGEST_PERIOD


def learning_fault(
    run: Run, name: str, weights: Collection[Weight], losses: Iterable[Backward], clock: list[OptimiserStep]
) -> tuple[str, str] | None:
    """What keeps `losses` from training a network, with its diagnosis. `clock`: the critics' steps."""
    reached = {w for loss in losses for w, added in loss.accumulated.items() if added.after.any()}
    due = [w for w in weights if w in reached] or [w for w in weights if not w.statistic]
    steps = run.steps_moving(due)
    # A gradient that a step was given may be too small to change a float32.
    applied = {w for step in steps for w, gradient in step.gradients.items() if gradient.any()}
    if still := [weight for weight in due if weight not in applied]:
        message = f"{len(still)} of the {len(due)} weight tensors of {name} are never moved"
        return message, _why_still(run, still)
    if climbs(run, due):
        return f"the optimiser moves {name} up its loss's gradient", ""
    ticks = np.searchsorted([step.time for step in clock], [step.time for step in steps], side="right")
    idle = len(clock) - ticks[-1]
    if idle > max(_LONG_PAUSE, 2 * np.diff(ticks, prepend=0).max()):
        return f"{name} is stepped at first, and then not in {idle} critic steps", ""
    return None


def _why_still(run: Run, still: list[Weight]) -> str:
    steps = [step for step in run.recording.optimiser_steps if not set(still).isdisjoint(step.held)]
    if not steps:
        return "This matches leaving them out of the optimiser, or never stepping it."
    if not any(step.gradients[w].any() for step in steps for w in still if w in step.gradients):
        return "This matches clearing the gradient before the step."
    return ""
