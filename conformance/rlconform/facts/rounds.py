"""The rounds of on-policy training: the losses that follow each rollout, and the values before them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from rlconform.evidence.graph import Call
from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.response import Minimum
from rlconform.facts.run import RecordedRun, lookup
from rlconform.facts.terms import Terms
from rlconform.facts.tolerances import FITTED, NEARLY_ALL, REPLAYED, STORED
from rlconform.facts.value_terms import Regression

_Term = TypeVar("_Term", Likelihood, Regression)
_OPERATIONS_OF_A_CLIP = 12  # after V, among which it meets its old value


def old_values(term: Regression, table: np.ndarray) -> np.ndarray:
    """The values at collection, rescaled as the loss holds them if it holds them at all: (1, rows)."""
    old = lookup(table, term.obs, np.nan)
    known, joined = np.isfinite(old), (term.call.head.descendants or [])[:_OPERATIONS_OF_A_CLIP]
    held = [ref.value.ravel() for node in joined for ref in node.inputs if ref.node.kind == "data"]
    for values in (values.astype(float) for values in held if len(values) == len(old)):
        fit = exact_fit(columns(old, 1)[known], values[known], STORED * np.abs(values).max())
        if fit and fit.coefficients[0] > 0 and abs(fit.coefficients[0] - 1) > FITTED:
            return values[None]
    return np.where(known, old, term.gradient_at.observed)


def value_targets(term: Regression, table: np.ndarray) -> np.ndarray:
    """Read at the old values, where no clip is at work."""
    return Minimum(term.gradient_at, old_values(term, table)).target[0]


@dataclass(eq=False)
class Round:
    """The training that follows one rollout."""

    run: RecordedRun
    collected_since: int
    start: int
    end: int
    minibatches: list[Likelihood]
    values: list[Regression]

    @cached_property
    def first_epoch(self) -> list[Likelihood]:
        return _until_rows_repeat(self.minibatches)

    @cached_property
    def first_value_epoch(self) -> list[Regression]:
        return _until_rows_repeat(self.values)

    @property
    def has_epochs(self) -> bool:
        return len(self.first_epoch) < len(self.minibatches)

    @cached_property
    def whole(self) -> bool:
        """Whether the first epoch was taped to its end."""
        if self.has_epochs:
            return True
        recording, steps = self.run.recording, self.minibatches[0].backward.steps_before
        own = [step for step in recording.optimiser_steps if step.steps_before == steps]
        return recording.steps > steps and bool(own) and own[-1].time < self.end + 3

    def value_tables(self) -> Iterator[np.ndarray]:
        """V of each observation before training, for each network and evaluation that may be the one used."""
        policies = {call.network for minibatch in self.minibatches for call in minibatch.calls}
        trained = {term.call.network for term in self.values}
        by_network: dict[Hashable, list[Call]] = defaultdict(list)
        for call in self.run.calls_between(self.collected_since, self.start):
            if call.width == 1 and call.network not in policies:
                by_network[call.network].append(call)
        for network in sorted(by_network, key=lambda network: network not in trained):
            first, last = (self._table(calls) for calls in (by_network[network][::-1], by_network[network]))
            yield first
            if not np.allclose(first, last, atol=REPLAYED, equal_nan=True):
                yield last

    def values_at(self, time: int) -> np.ndarray:
        """The latest V of each observation, of those computed between the start of training and `time`."""
        trained = {term.call.network for term in self.values[:1]}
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


def _until_rows_repeat(terms: list[_Term]) -> list[_Term]:
    seen: set[int] = set()
    for count, term in enumerate(terms):
        known = set(term.obs[term.obs >= 0].tolist())
        if known and len(known & seen) > NEARLY_ALL * len(known):
            return terms[:count]
        seen |= known
    return terms


def rounds_of(terms: Terms) -> list[Round]:
    run, rounds = terms.run, []
    for steps in dict.fromkeys(backward.steps_before for backward in terms.likelihoods):
        times = [backward.time for backward in run.recording.backwards if backward.steps_before == steps]
        earlier = (step.time for step in run.recording.optimiser_steps if step.steps_before < steps)
        minibatches = [term for backward, term in terms.likelihoods.items() if backward.steps_before == steps]
        values = [term for term in terms.state_values if term.backward.steps_before == steps]
        # A separate policy loss may reach V through undetached advantages: that is no value loss.
        values = [term for term in values if term.backward not in terms.likelihoods] or values
        rounds.append(Round(run, max(earlier, default=0), times[0], times[-1], minibatches, values))
    return rounds
