"""The log-ratio of every trained row as a function of the policy's outputs, beside the sampler's density.

It is asked twice: at the collecting policy's outputs, and at outputs nudged away from those. So a fault
shows however little, or however far, training moved the policy.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rlconform.evidence.graph import Node
from rlconform.evidence.replay import Replay
from rlconform.facts.collection import Collection, Passes, log_prob
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import BATCHED, STORED

_NUDGE = 0.2  # at most; less where log π is steep
_ROUNDINGS = 1e-6  # of an output in float32, which a narrow Gaussian magnifies


class RatioFunction:
    def __init__(self, minibatch: Likelihood) -> None:
        self._minibatch = minibatch
        self._heads = [call.head for call in minibatch.calls]
        self._free = [node for node in minibatch.nodes[0].origins if node.weight in minibatch.free_weights]
        self._replay = Replay([minibatch.nodes[0].ref], [*self._heads, *self._free], hold_detached=True)

    def _given(self, outputs: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> dict[Node, np.ndarray]:
        """The collecting policy may be a copy, so its heads and free weights are matched by order."""
        minibatch, given = self._minibatch, {}
        for head, table in zip(self._heads, outputs, strict=True):
            rows = np.where(minibatch.steps[:, None] >= 0, table[minibatch.steps], np.nan)
            rows = rows.reshape(head.value.shape)
            given[head] = np.where(np.isnan(rows), head.value, rows)
        for weight, value in zip(minibatch.free_weights, weights, strict=True):
            given |= {node: value.reshape(node.value.shape) for node in self._free if node.weight is weight}
        return given

    def __call__(self, outputs: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
        """What the loss takes for the ratio, or for its logarithm."""
        return self._replay.values(self._given(outputs, weights))[0].ravel()

    def rounding(self, *at: Sequence[np.ndarray]) -> np.ndarray:
        """How far float32 may put each row's log-ratio off: at these outputs and weights, or as seen."""
        gradients = self._replay.gradients(self._given(*at) if at else {})
        slopes = [np.abs(call.table(gradients[call.head])[0]).sum(1) for call in self._minibatch.calls]
        return np.asarray(self._minibatch.run.tolerance(_ROUNDINGS) * np.nan_to_num(np.sum(slopes, axis=0)))


def comparable(minibatch: Likelihood, collection: Collection) -> bool:
    sampler = collection.sampler
    return (
        sampler is not None
        and minibatch.one_per_row
        and [call.width for call in minibatch.calls] == [call.width for call in sampler.calls]
        and [v.size for v in minibatch.free_weights.values()] == [v.size for v in sampler.weight_values]
    )


def _moved_on(minibatch: Likelihood, collection: Collection) -> bool:
    """Whether a bare log π, of rows that are each trained on once, follows a step on other rows."""
    current = collection.round
    if minibatch.has_ratio or current.has_epochs:
        return False
    steps = collection.run.steps_moving([*minibatch.calls[0].weights, *minibatch.free_weights])
    return any(current.start < step.time < minibatch.calls[0].head.time for step in steps)


class RatioRows:
    """One entry for each row of each minibatch of a round whose acting pass was seen."""

    def __init__(self, collection: Collection, passes: Sequence[Passes]) -> None:
        """`passes` give the outputs of π_old."""
        assert collection.sampler is not None
        self.collection, run, minibatches = collection, collection.run, collection.round.minibatches
        old = [each.outputs for each in passes], collection.sampler.weight_values
        functions = [RatioFunction(minibatch) for minibatch in minibatches]
        steps = np.concatenate([minibatch.steps for minibatch in minibatches])
        known = np.isfinite(lookup(np.hstack(old[0]).sum(1), steps, np.nan))
        self.rounding = np.concatenate([function.rounding(*old) for function in functions])[known]
        steepness = np.median(self.rounding) / run.tolerance(_ROUNDINGS) if known.any() else 0.0
        # Upwards, so that a deviation stays positive.
        size = _NUDGE / max(1.0, steepness)
        nudged = [[value + size * run.random.random(value.shape) for value in part] for part in old]

        at_old, at_nudged = ([function(*given) for function in functions] for given in (old, nudged))
        self.steps = steps[known]
        self.trained = np.concatenate([minibatch.log_ratio for minibatch in minibatches])[known]
        self.unlogged = np.concatenate(at_nudged)[known]
        self.at_old, self.at_nudged = (
            np.concatenate([m.log_ratio_of(v) for m, v in zip(minibatches, held, strict=True)])[known]
            for held in (at_old, at_nudged)
        )
        # The textbook steps after each row, so the later rows' log π is no longer the collecting policy's.
        moved_on = np.concatenate([np.full(len(m.steps), _moved_on(m, collection)) for m in minibatches])[
            known
        ]
        self.at_old, self.at_nudged = (
            each - moved_on * self.at_old for each in (self.at_old, self.at_nudged)
        )
        self.precision = run.tolerance(STORED) * (2 + run.action_size)
        self._old, self._nudged = collection.distributions(*old), collection.distributions(*nudged)
        self.expected = self.new_log_prob(collection.drawn) - self.old_log_prob(collection.drawn)

    def old_log_prob(self, drawn: Sequence[np.ndarray], steps: np.ndarray | None = None) -> np.ndarray:
        """Of one action for each drawn step; for each entry, that of its own step or of `steps`."""
        position = self.collection.position(self.steps if steps is None else steps)
        return lookup(log_prob(self._old, drawn), position, np.nan)

    def new_log_prob(self, drawn: Sequence[np.ndarray]) -> np.ndarray:
        return lookup(log_prob(self._nudged, drawn), self.collection.position(self.steps), np.nan)

    @property
    def not_one(self) -> np.ndarray:
        """Where the collecting policy itself would not get a ratio of 1."""
        return np.asarray(~(np.abs(self.at_old) <= self.precision + self.rounding))

    @property
    def moves_wrongly(self) -> np.ndarray:
        return self._apart(self.at_nudged - self.at_old, self.expected, 0.0)

    def reproduced_by(self, log_ratios: np.ndarray) -> bool:
        """Whether these are the nudged log-ratios, on every row where they are known."""
        known = np.isfinite(log_ratios)
        wrong = self.not_one | self.moves_wrongly
        return bool(
            (known & wrong).any() and not self._apart(self.at_nudged, log_ratios, self.rounding).any()
        )

    def _apart(self, seen: np.ndarray, wanted: np.ndarray, rounding: np.ndarray | float) -> np.ndarray:
        tolerance = self.precision + rounding + 2 * BATCHED * np.abs(wanted)
        return np.asarray(np.isfinite(wanted) & ~(np.abs(seen - wanted) <= tolerance))
