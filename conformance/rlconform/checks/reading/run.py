"""A recording, with the lookups that every check needs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from rlconform.evidence.experience import Experience
from rlconform.evidence.following import steps_chosen
from rlconform.evidence.graph import Call, Node, calls_behind
from rlconform.evidence.identity import UNKNOWN, Identifier, Rows
from rlconform.evidence.recording import Backward, OptimiserStep, Recording
from rlconform.evidence.weights import Weight

Item = TypeVar("Item")


class Run:
    def __init__(self, recording: Recording, told: Mapping[str, Any]) -> None:
        self.recording = recording
        self.told = told
        self.experience = Experience.of(recording.log)
        self.action_space = recording.log.action_space
        self.calls = [call for call in recording.calls if call.from_layer]
        self.random = np.random.default_rng(0)
        self._identifier = Identifier(self.experience)
        self._times = [call.head.time for call in self.calls]

    def rows(self, call: Call) -> Rows | None:
        return self._identifier.rows(call)

    def obs(self, call: Call) -> np.ndarray:
        """Each row's observation; negative where it is not known."""
        rows = self.rows(call)
        return np.full(call.table(call.head.value).shape[1], -1) if rows is None else rows.obs

    def steps(self, call: Call) -> np.ndarray:
        """The step that began at each row's observation; −1 where there is none."""
        return lookup(self.experience.step_from, self.obs(call))

    def steps_chosen(self, call: Call) -> np.ndarray:
        """The same, only for steps that were yet to be taken."""
        return steps_chosen(call, self.experience, self._identifier)

    def same_rows(self, one: Call, other: Call) -> bool:
        """Whether two calls were given the same observations, as far as those can be identified."""
        a, b = self.obs(one), self.obs(other)
        return len(a) == len(b) and bool(((a == b) | (a == UNKNOWN) | (b == UNKNOWN)).mean() > 0.9)

    def calls_between(self, start: int, end: int) -> list[Call]:
        return self.calls[bisect_left(self._times, start) : bisect_left(self._times, end)]

    def steps_moving(self, weights: Iterable[Weight]) -> list[OptimiserStep]:
        wanted = [weight for weight in weights if not weight.statistic]
        steps = self.recording.optimiser_steps
        return [step for step in steps if any(w in step.gradients and step.moved(w) for w in wanted)]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Of a bounded continuous action."""
        space = self.action_space
        if not isinstance(space, spaces.Box) or not space.is_bounded():
            return None
        return space.low.ravel().astype(float), space.high.ravel().astype(float)

    @property
    def action_size(self) -> int:
        return self.experience.action.shape[1]

    @property
    def choices(self) -> int | None:
        return int(self.action_space.n) if isinstance(self.action_space, spaces.Discrete) else None

    @property
    def stepped_at(self) -> str:
        return self.recording.log.stepped_at.sentence("Environment stepped")


def lookup(table: np.ndarray, positions: np.ndarray, missing: Any = -1) -> np.ndarray:
    """`table[positions]`, where a negative position names nothing."""
    return np.where(positions >= 0, table[positions.clip(0)], missing)


def loss_calls(backward: Backward) -> list[Call]:
    """The network passes that a loss was computed from."""
    calls = (call for loss in backward.losses for call in calls_behind(loss.node) if call.from_layer)
    return list(dict.fromkeys(calls))


def has_gradient(backward: Backward, node: Node) -> bool:
    return node in backward.gradients and bool(backward.gradients[node].any())


def both_ends(items: Sequence[Item], each: int) -> list[Item]:
    """The first and last few: start-up faults show early, drift shows late."""
    return list(items) if len(items) <= 2 * each else [*items[:each], *items[-each:]]
