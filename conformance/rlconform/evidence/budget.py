"""Decides how much of a run is taped, and when enough has been seen."""

from __future__ import annotations

from collections import Counter

import numpy as np
from gymnasium import spaces

from rlconform.evidence.recording import OptimiserStep
from rlconform.evidence.weights import Weight

LONG_ROLLOUT = 256
TARGET_MOVES = 3
LONGEST_PERIOD = 1000  # updates; SAC's paper copies hard targets this seldom
_LONGEST_DISCRETE_PERIOD = 10_000  # and DQN's paper this seldom
_MOST_BYTES = 400 << 20  # on tape
_MOST_WORK = 10**11  # multiplications in taped passes: some tens of seconds of training
_FEWEST_PASSES = 32  # however slow they are
_FEWEST_LARGE_PASSES = 8  # where they alone fill the tape: two epochs of a batched simulator's rollout
_MARGIN = 100  # updates
_LATE_PASSES = 24  # taped when a network's training begins only after taping has ended


def longest_period(space: spaces.Space | None) -> int:
    return _LONGEST_DISCRETE_PERIOD if isinstance(space, spaces.Discrete) else LONGEST_PERIOD


class Budget:
    """By default, backward passes for two epochs of a usual PPO rollout with two losses each, and enough
    steps after training began to measure exploration noise."""

    def __init__(
        self, taped_passes: int = 144, acting_steps: int = 96, most_updates: int | None = None
    ) -> None:
        self._taped_passes, self._acting_steps, self._limit = taped_passes, acting_steps, most_updates
        self._later_passes = taped_passes // 2  # of a second round: it shows what carries over from the first
        self._dear = False
        self._bytes_before_training = 0
        self.offline = False
        self.longest_period = LONGEST_PERIOD
        self._passes = 0
        self._rounds = 0  # runs of backward passes with no environment step between them
        self._passes_this_round = 0
        self._steps_while_training = 0
        self._updates: Counter[int] = Counter()
        self._trained: set[Weight] = set()
        self._origins: set[bytes] = set()  # the first values of the weights that have been trained
        self._moves: Counter[Weight] = Counter()  # made between optimiser steps
        self._frozen: list[Weight] = []
        self._consulted: set[Weight] = set()
        self._has_latecomer = False
        self._late_passes_left = 0
        self._latest: dict[Weight, np.ndarray] = {}

    def stepped(self) -> None:
        self._passes_this_round = 0
        self._steps_while_training += self._rounds > 0
        if self._has_latecomer:  # from here, so that whole updates are taped
            self._has_latecomer, self._late_passes_left = False, _LATE_PASSES

    def afford(self, taped_bytes: int, work: int) -> None:
        """Large batches and networks say as much in fewer passes. Time would differ between machines."""
        if not self._passes:
            self._bytes_before_training = taped_bytes
        large = taped_bytes - self._bytes_before_training > _MOST_BYTES
        fewest = _FEWEST_LARGE_PASSES if large else _FEWEST_PASSES
        if (taped_bytes > _MOST_BYTES or work > _MOST_WORK) and fewest <= self._passes < self._taped_passes:
            self._taped_passes, self._later_passes, self._dear = self._passes, self._passes // 4, True

    def consulted(self, weights: set[Weight]) -> None:
        """These were used in training. A copy that only acts is no target, and has no period to show."""
        self._consulted |= weights

    def passed_backward(self) -> None:
        self._passes += 1
        self._rounds += self._passes_this_round == 0
        self._passes_this_round += 1
        self._late_passes_left = max(0, self._late_passes_left - 1)

    def optimised(self, optimiser: object, step: OptimiserStep, *, taped: bool) -> None:
        self._updates[id(optimiser)] += 1
        if new := [w for w in step.gradients if w not in self._trained]:
            self._trained.update(new)
            self._has_latecomer |= not taped and not self.offline
        self._origins.update(w.first_value.tobytes() for w in step.gradients if step.moved(w))
        frozen = [w for w in step.before if w.in_network and not w.statistic and w not in self._trained]
        self._frozen = [weight for weight in frozen if weight.lasting]
        self._moves.update(w for w in frozen if w in self._latest and self._latest[w] is not step.before[w])
        self._latest = step.after

    @property
    def taping(self) -> bool:
        if self._passes < self._taped_passes or self._late_passes_left:
            return True
        if self._rounds > 2 and self._steps_while_training < self._acting_steps:
            return (self._passes < 3 * self._taped_passes and not self._dear) or self._passes_this_round == 0
        if self._passes_this_round == 0:
            return self._rounds < 2 or self._steps_while_training < self._acting_steps
        return self._rounds == 2 and self._passes_this_round < self._later_passes

    @property
    def may_thin(self) -> bool:
        return not self._late_passes_left

    @property
    def idling(self) -> bool:
        """Whether training may be skipped for now."""
        return False

    @property
    def spent(self) -> bool:
        if max(self._updates.values(), default=self._passes // 3) >= self._most_updates and self._rounds > 1:
            return True
        if self.offline:
            seen_training = self._passes >= self._taped_passes
        else:
            second_round_seen = self._rounds > 2 or (
                self._rounds == 2 and not 0 < self._passes_this_round < self._later_passes
            )
            needed = (
                self._acting_steps
                if self._passes >= self._taped_passes
                else max(LONG_ROLLOUT, 16 * self._passes_left)
            )
            seen_training = second_round_seen and self._steps_while_training >= needed
        return seen_training and (
            self._all_networks_seen or max(self._updates.values(), default=0) >= self._most_updates
        )

    @property
    def _most_updates(self) -> int:
        """Of one optimiser. It takes two moves of a target to show its period."""
        layers = [sum(w.tensor.ndim > 1 for w in weights) for weights in (self._frozen, self._trained)]
        # One idle layer beside trained ones is a head that another phase trains.
        waiting = layers[0] > (layers[1] > 1) and max(self._moves.values(), default=0) <= 1
        return self._limit or (self.longest_period if waiting else LONGEST_PERIOD) + _MARGIN

    @property
    def _all_networks_seen(self) -> bool:
        """Each target has followed a few times, and nothing that could still be trained is waiting."""
        if self._has_latecomer or self._late_passes_left:
            return False
        behind = [w for w in self._frozen if self._moves[w] < (TARGET_MOVES if w in self._consulted else 1)]
        # What is neither trainable nor a copy of a trained layer is a fixed encoder, or the like.
        awaited = (
            w.tensor.requires_grad or w.first_value.tobytes() in self._origins
            for w in behind
            if w.tensor.ndim > 1
        )
        return not behind or (len(behind) < len(self._frozen) and not any(awaited))

    @property
    def _passes_left(self) -> int:
        """Of the few that are enough when training is sparse."""
        return max(0, 48 - self._passes)
