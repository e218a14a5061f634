"""Traces each gradient from the backward passes that made it to the step that applied it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rlconform.evidence.budget import longest_period
from rlconform.evidence.recording import Backward, OptimiserStep
from rlconform.evidence.weights import Weight
from rlconform.facts.run import RecordedRun


@dataclass(frozen=True)
class Applied:
    """The gradient that one step applied to one weight, and the passes that it came from."""

    step: OptimiserStep
    weight: Weight
    sources: list[Backward]
    previous_step: int  # its time


def applied_gradients(run: RecordedRun) -> Iterator[Applied]:
    recording = run.recording
    sources: dict[Weight, list[Backward]] = defaultdict(list)
    stepped: dict[Weight, int] = {}
    events: list[Backward | OptimiserStep] = [
        *recording.backwards,
        *(s for s in recording.optimiser_steps if s.taped),
    ]
    for event in sorted(events, key=lambda event: event.time):
        if isinstance(event, Backward):
            for weight, added in event.accumulated.items():
                earlier = sources[weight] if added.before.any() else []
                sources[weight] = earlier + ([] if np.array_equal(added.before, added.after) else [event])
            continue
        for weight, gradient in event.gradients.items():
            if gradient.any() and sources[weight] and event.moved(weight):
                yield Applied(event, weight, sources[weight], stepped.get(weight, -1))
                stepped[weight] = event.time


def climbs(run: RecordedRun, weights: Iterable[Weight]) -> bool:
    """Whether the first step of these weights went along their loss's gradient."""
    weights = list(weights)
    step = next(iter(run.steps_moving(weights)), None)
    moves = [
        (step.after[w] - step.before[w]) @ step.gradients[w] * (-1 if w in step.ascended else 1)
        for w in weights
        if step and w in step.gradients
    ]
    return sum(moves) > 0


def outlasts_any_period(run: RecordedRun, since: int = -1) -> bool:
    """Whether so many updates followed a moment that whatever is scheduled must have come round."""
    steps = Counter(step.held[0] for step in run.recording.optimiser_steps if step.time > since)
    return max(steps.values(), default=0) > longest_period(run.action_space)
