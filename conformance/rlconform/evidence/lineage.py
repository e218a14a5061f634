"""Tells whether a network that acts holds what training has produced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from rlconform.evidence.recording import Recording
from rlconform.evidence.weights import Weight

# "stale": it holds a trained network's weights from before training. "foreign": nothing ties it to training.
Standing = Literal["current", "stale", "foreign"]

_RENEWALS = 4  # more copies than a policy has heads: they are made anew as training goes on
_RESEMBLANCE = 5.0  # standard errors of a correlation


class Lineage:
    def __init__(self, recording: Recording) -> None:
        self._trained = {weight for backward in recording.backwards for weight in backward.accumulated}
        self._later: set[bytes] = set()
        initial: dict[Weight, bytes] = {}
        for step in recording.optimiser_steps:
            self._trained.update(step.gradients)
            for weight in (w for w in step.gradients if w.tensor.ndim > 1 and step.moved(w)):
                initial.setdefault(weight, step.before[weight].tobytes())
                self._later.add(step.after[weight].tobytes())
        self._initial = set(initial.values())
        self._first: dict[Weight, np.ndarray] = {}
        self._perturbed: set[Weight] = set()

    def standing(self, weights: Sequence[Weight]) -> Standing:
        """Of one pass, by its weights in the order of their use."""
        matrices = [weight for weight in weights if weight.tensor.ndim > 1]
        copies = {weight: weight.note_value() for weight in matrices if weight not in self._trained}
        if any(value.tobytes() in self._initial for value in copies.values()):
            return "stale"
        if not matrices or (head := matrices[-1]) in self._trained:
            return "current"
        value = copies[head]
        # A weight that no taped pass used may have been noted before it was initialised.
        first = self._first.setdefault(head, head.first_value if head.in_network else value)
        if value.tobytes() in self._later or not np.array_equal(value, first):
            return "current"
        if any(np.array_equal(value, other) for other in self._like(head)):
            return "current"
        if any(_resemble(own, other) for weight, own in copies.items() for other in self._like(weight)):
            self._perturbed.add(head)
        return "current" if head in self._perturbed and len(self._perturbed) >= _RENEWALS else "foreign"

    def _like(self, weight: Weight) -> list[np.ndarray]:
        return [other.note_value() for other in self._trained if other.tensor.shape == weight.tensor.shape]


def _resemble(one: np.ndarray, other: np.ndarray) -> bool:
    one, other = one - one.mean(), other - other.mean()
    return bool(one @ other * np.sqrt(len(one)) > _RESEMBLANCE * np.linalg.norm(one) * np.linalg.norm(other))
