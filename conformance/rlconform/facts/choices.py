"""The network passes that came just before each action, on the environments that are trained on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from rlconform.evidence.following import training_environments
from rlconform.evidence.graph import Call
from rlconform.facts.run import RecordedRun

_MOST_PASSES = 256  # of one kind: the latest


@dataclass(frozen=True)
class Choice:
    call: Call
    steps: np.ndarray  # for each row, the step that was about to be taken, or −1

    @property
    def taken(self) -> np.ndarray:
        return self.steps[self.steps >= 0]

    def of_rows(self, values: np.ndarray) -> np.ndarray | None:
        """The part of a value that belongs to each acting row; None unless it has one for each row."""
        if not values.size or values.size % len(self.steps):
            return None
        return values.reshape(len(self.steps), -1)[self.steps >= 0]


def choices_since(run: RecordedRun, time: int) -> list[list[Choice]]:
    """Grouped by the network's shape and its turn within a step, so that a new copy joins the old ones."""
    experience, envs = run.experience, training_environments(run.recording, run.experience)
    trained_on = np.isin(experience.env, experience.env if envs is None else list(envs))
    groups: dict[Hashable, list[Choice]] = defaultdict(list)
    turns: Counter[Hashable] = Counter()
    for call in (each for each in reversed(run.calls_between(time)) if not each.by_rote):
        shapes = tuple(weight.tensor.shape for weight in call.weights)
        group = groups[shapes, turns[call.steps_before, shapes]]
        if len(group) >= _MOST_PASSES:
            turns[call.steps_before, shapes] += 1
            continue
        steps = run.steps_chosen(call)
        steps = np.where(trained_on[steps], steps, -1)
        if (steps >= 0).any():
            turns[call.steps_before, shapes] += 1
            group.append(Choice(call, steps))
    return [group[::-1] for group in groups.values() if group]
