"""Reads PPO's rounds of training: each minibatch's ratio, advantages and value targets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from rlconform.checks.reading.fitting import columns, exact_fit
from rlconform.checks.reading.ratio_node import find_ratio, reached_by_gradient
from rlconform.checks.reading.regression import Pull, Regression
from rlconform.checks.reading.run import Run, lookup, loss_calls
from rlconform.evidence.graph import Call, Node, calls_behind
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay
from rlconform.evidence.weights import Weight


@dataclass(eq=False)
class Minibatch:
    """One policy loss."""

    run: Run
    backward: Backward
    ratios: list[Node]  # equal values, computed once or more
    clamped: bool
    logarithmic: bool  # `ratios` hold log-ratios, which some libraries clip before `exp`

    @cached_property
    def calls(self) -> list[Call]:
        behind = [call for call in calls_behind(self.ratios[0]) if call.from_layer]
        return [call for call in behind if call.head in self.backward.gradients] or behind[-1:]

    @cached_property
    def repeats(self) -> dict[Call, Call]:
        """Further passes of the policy that the loss trains, each with the ratio's pass of that network."""
        own = {call.network: call for call in self.calls}
        trained = (call for call in loss_calls(self.backward) if call.head in self.backward.gradients)
        return {call: own[call.network] for call in trained if call.network in own and call not in self.calls}

    @cached_property
    def obs(self) -> np.ndarray:
        return self.run.obs(self.calls[0])

    @cached_property
    def steps(self) -> np.ndarray:
        return self.run.steps(self.calls[0])

    @property
    def ratio(self) -> np.ndarray:
        values = self.ratios[0].value.ravel().astype(float)
        return np.exp(values) if self.logarithmic else values

    @property
    def log_ratio(self) -> np.ndarray:
        values = self.ratios[0].value.ravel().astype(float)
        return values if self.logarithmic else np.log(values)

    @property
    def one_ratio_per_row(self) -> bool:
        return len(self.ratio) == len(self.obs)

    @cached_property
    def free_weights(self) -> dict[Weight, np.ndarray]:
        """Such as a log-std that is no network's output."""
        origins = sorted(self.ratios[0].origins & set(self.backward.gradients), key=lambda node: node.time)
        return {node.weight: node.value.astype(float) for node in origins if node.weight}

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.backward.losses, self.ratios)

    def given(self, ratio: np.ndarray | float) -> dict[Node, np.ndarray]:
        values = np.log(ratio) if self.logarithmic else np.asarray(ratio, dtype=float)
        return {node: np.resize(values, node.value.shape) for node in self.ratios}

    def slope(self, ratio: np.ndarray | float, fixed: Mapping[Node, np.ndarray] | None = None) -> np.ndarray:
        """The loss's gradient at each row's ratio, were the ratios these and some other values `fixed`."""
        replay = Replay(self.backward.losses, [*self.ratios, *fixed]) if fixed else self._replay
        gradients = replay.gradients({**self.given(ratio), **(fixed or {})}, self.backward.seeds)
        slope = np.sum([gradients[node].ravel() for node in self.ratios], axis=0)
        return slope / ratio if self.logarithmic else slope

    @cached_property
    def unclipped_slope(self) -> np.ndarray:
        return self.slope(1.0)

    @cached_property
    def joins(self) -> list[Node]:
        """The arithmetic between the ratios and the loss."""
        after = set(self.ratios)
        for node in reached_by_gradient(self.backward):
            if any(ref.node in after for ref in node.inputs):
                after.add(node)
        return sorted(after - set(self.ratios), key=lambda node: node.time)

    @cached_property
    def row_weight(self) -> float:
        """Of one row in the loss: what the reduction over rows, and all that follows it, multiply by."""
        rows = len(self.ratio)
        for node in self.joins:
            if node.name in ("mean", "sum") and node.inputs[0].value.size == rows > node.value.size:
                gradient = Replay(self.backward.losses, [node]).gradients({}, self.backward.seeds)[node]
                if weight := float(np.abs(gradient).max()):
                    return weight * node.value.size / rows if node.name == "mean" else weight
        return 1 / max(1, int((self.unclipped_slope != 0).sum()))

    @cached_property
    def advantages(self) -> np.ndarray:
        """As the loss uses them. NaN for a left-out row that is no step, or that a time limit cuts."""
        if not self.one_ratio_per_row:
            return np.full(len(self.obs), np.nan)
        optional = lookup(self.run.experience.truncated, self.steps, True)
        return np.where(
            optional & (self.unclipped_slope == 0), np.nan, -self.unclipped_slope / self.row_weight
        )


class RepeatedPull(Pull):
    """At a V that one loss computes several times over."""

    def __init__(
        self, backward: Backward, calls: list[Call], fixed: Mapping[Node, np.ndarray] | None = None
    ) -> None:
        super().__init__(backward, calls, fixed)
        self._repeats, self.observed = len(calls), self.observed[: len(self.observed) // len(calls)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        gradients = super().__call__(np.tile(values, (self._repeats, 1)))
        return np.asarray(gradients.reshape(self._repeats, *values.shape).sum(0))


@dataclass(eq=False)
class ValueUpdate:
    run: Run
    backward: Backward
    call: Call
    minibatch: Minibatch | None  # when one loss holds both
    others: list[Call]  # further values that the loss sends gradient to

    @cached_property
    def pull(self) -> Pull:
        return self.pull_with({})

    def pull_with(self, fixed: Mapping[Node, np.ndarray]) -> Pull:
        same = [
            other
            for other in self.others
            if other.network == self.call.network and self.run.same_rows(other, self.call)
        ]
        return RepeatedPull(self.backward, [self.call, *same], fixed)

    def old_values(self, table: np.ndarray) -> np.ndarray:
        """The values at collection, rescaled as the loss holds them if it holds them at all: (1, rows)."""
        old = lookup(table, self.run.obs(self.call), np.nan)
        known, joined = np.isfinite(old), self.call.head.descendants or []
        held = [ref.value.ravel() for node in joined[:12] for ref in node.inputs if ref.node.kind == "data"]
        for values in (values.astype(float) for values in held if len(values) == len(old)):
            fit = exact_fit(columns(old, 1)[known], values[known], 1e-5 * np.abs(values).max())
            if fit and fit.coefficients[0] > 0 and abs(fit.coefficients[0] - 1) > 1e-4:
                return values[None]
        return np.where(known, old, self.pull.observed)

    def targets(self, table: np.ndarray) -> np.ndarray:
        """Read at the old values, where no clip is at work."""
        return Regression(self.pull, self.old_values(table)).target[0]


Update = TypeVar("Update", bound=Minibatch | ValueUpdate)


def differently_written(updates: Iterable[Update]) -> list[Update]:
    """The first update of each run of operations: the others apply the same formula to other numbers."""
    found: dict[Hashable, Update] = {}
    for update in updates:
        formula = tuple(
            (
                node.name,
                node.line,
                *(ref.carries_gradient for ref in node.inputs),
                *(np.sign(arg) for arg in node.args if isinstance(arg, float)),
            )
            for node in reached_by_gradient(update.backward)
            if node.function
        )
        found.setdefault(formula, update)
    return list(found.values())


@dataclass(eq=False)
class Round:
    """The training that follows one rollout."""

    run: Run
    collected_since: int
    start: int
    minibatches: list[Minibatch] = field(default_factory=list)
    value_updates: list[ValueUpdate] = field(default_factory=list)
    end: int = 0

    @cached_property
    def first_epoch(self) -> list[Minibatch]:
        return _until_rows_repeat(self.minibatches, [minibatch.obs for minibatch in self.minibatches])

    @cached_property
    def first_value_epoch(self) -> list[ValueUpdate]:
        return _until_rows_repeat(
            self.value_updates, [self.run.obs(update.call) for update in self.value_updates]
        )

    @cached_property
    def whole(self) -> bool:
        """Whether the first epoch was taped to its end."""
        if len(self.first_epoch) < len(self.minibatches):
            return True
        recording, steps = self.run.recording, self.minibatches[0].backward.steps_before
        own = [step for step in recording.optimiser_steps if step.steps_before == steps]
        return recording.steps > steps and bool(own) and own[-1].time < self.end + 3

    def value_tables(self) -> Iterator[np.ndarray]:
        """V of each observation before training, for each network and evaluation that may be the one used."""
        policies = {call.network for minibatch in self.minibatches for call in minibatch.calls}
        trained = {update.call.network for update in self.value_updates}
        by_network: dict[Hashable, list[Call]] = defaultdict(list)
        for call in self.run.calls_between(self.collected_since, self.start):
            if call.width == 1 and call.network not in policies:
                by_network[call.network].append(call)
        for network in sorted(by_network, key=lambda network: network not in trained):
            first, last = (self._table(calls) for calls in (by_network[network][::-1], by_network[network]))
            yield first
            if not np.allclose(first, last, atol=1e-6, equal_nan=True):
                yield last

    def values_at(self, time: int) -> np.ndarray:
        """The latest V of each observation, of those computed between the start of training and `time`."""
        trained = {update.call.network for update in self.value_updates[:1]}
        return self._table(
            [call for call in self.run.calls_between(self.start, time) if call.network in trained]
        )

    def _table(self, calls: list[Call]) -> np.ndarray:
        values = np.full(len(self.run.experience.observations), np.nan)
        for call in calls:
            obs = self.run.obs(call)
            values[obs[obs >= 0]] = call.members(call.head.value)[0, obs >= 0]
        return values

    @cached_property
    def acting_calls(self) -> dict[int, list[tuple[Call, int]]]:
        """For each step, the earlier calls on its observation whose arithmetic was kept, with the row."""
        experience, found = self.run.experience, defaultdict(list)
        for call in self.run.calls_between(self.collected_since, self.start):
            if call.head.descendants is not None:
                for row, step in enumerate(self.run.steps(call)):
                    if step >= 0 and call.head.time < experience.time[step]:
                        found[int(step)].append((call, row))
        return found


def _until_rows_repeat(items: list, rows: list[np.ndarray]) -> list:
    seen: set[int] = set()
    for count, obs in enumerate(rows):
        known = set(obs[obs >= 0].tolist())
        if known and len(known & seen) > 0.9 * len(known):
            return items[:count]
        seen |= known
    return items


def rounds_of(run: Run) -> list[Round]:
    rounds: dict[int, Round] = {}
    for backward in run.recording.backwards:
        if backward.steps_before not in rounds:
            earlier = (
                step.time
                for step in run.recording.optimiser_steps
                if step.steps_before < backward.steps_before
            )
            rounds[backward.steps_before] = Round(run, max(earlier, default=0), backward.time)
        current, ratio = rounds[backward.steps_before], find_ratio(run, backward)
        minibatch = Minibatch(run, backward, *ratio) if ratio else None
        current.end = backward.time
        if minibatch:
            current.minibatches.append(minibatch)
        policy = {call.network for call in calls_behind(minibatch.ratios[0])} if minibatch else set()
        values = [
            c
            for c in loss_calls(backward)
            if c.width == 1 and c.network not in policy and c.head in backward.gradients and run.rows(c)
        ]
        if values:
            own = [call for call in values if minibatch and np.array_equal(run.obs(call), minibatch.obs)]
            call = (own or values)[-1]
            others = [other for other in values if other is not call]
            current.value_updates.append(ValueUpdate(run, backward, call, minibatch, others))
    found = [current for current in rounds.values() if current.minibatches]
    for current in found:
        # A separate policy loss may reach V through undetached advantages: that is no value loss.
        if any(update.minibatch is None for update in current.value_updates):
            current.value_updates = [update for update in current.value_updates if update.minibatch is None]
    return found
