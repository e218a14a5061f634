"""Reads every loss of a run as a sum of terms, each classified by how its gradient responds.

A gradient at a value that changes sign is a regression, and one at a critic that never does is an ascent. If
adding one number to all of a row's outputs changes the loss, they are action values, and otherwise logits. A
gradient at a policy that is that of log π, or of a ratio, times a weight for each row is a likelihood term.
Anything else that trains a network is an unknown term, and is reported with its line.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlconform.evidence.graph import Call, Node
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay
from rlconform.facts.dataflow import is_fed, loss_calls
from rlconform.facts.finding_likelihood import find_ratio, find_weighted_log_prob
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.outputs import Outputs, covers_actions, takes_action
from rlconform.facts.run import RecordedRun, lookup
from rlconform.facts.tokens.language import Language
from rlconform.facts.tolerances import FITTED, MOST, SOME, ZERO
from rlconform.facts.value_terms import Ascent, Regression, ValuedActions
from rlconform.findings import Location

_WINDOW = 16  # calls before a loss, among which a target that went through NumPy has its source


@dataclass(frozen=True)
class OtherTerm:
    """One that no algorithm of the spec has."""

    trait: str
    at: Location


class Terms:
    def __init__(self, run: RecordedRun, ratio_meant: bool | None) -> None:
        """`ratio_meant` is None where the algorithm is yet to be recognised."""
        self.run, self.outputs = run, Outputs(run)
        self.action_values: list[Regression] = []
        self.state_values: list[Regression] = []
        self.ascents: list[Ascent] = []
        self.has_unread_regression = False  # beside the first in a loss, and on other rows
        self.likelihoods = {} if run.offline or ratio_meant is False else self._ratios(bool(ratio_meant))
        self.has_ratios = bool(self.likelihoods)
        for backward in run.recording.backwards:
            self._read(backward)

    @cached_property
    def language(self) -> Language:
        """A fused head has no outputs to tape, so a language model's loss is read at its tokens."""
        return Language(self.run.recording)

    def _ratios(self, meant: bool) -> dict[Backward, Likelihood]:
        """Unless one is meant, the first must be clipped or equal 1: a deviation may be near 1 too."""
        run = self.run
        losses = [
            b
            for b in run.recording.backwards
            if meant or not any(takes_action(run, c) for c in loss_calls(b))
        ]
        found = {backward: ratio for backward in losses if (ratio := find_ratio(run, backward))}
        first = next(iter(found.values()), None)
        is_ratio = first and (
            meant or first.clamped or np.allclose(first.ratio, 1, atol=run.tolerance(FITTED))
        )
        return found if is_ratio else {}

    def _read(self, backward: Backward) -> None:
        run, calls = self.run, self.outputs.in_loss(backward)
        if self.has_ratios:
            ratio = self.likelihoods.get(backward)
            policy = (
                {origin.call.network for origin in ratio.nodes[0].origins if origin.call} if ratio else set()
            )
            self._read_state_values(backward, [c for c in calls if c.width == 1 and c.network not in policy])
            return
        values = [call for n, call in enumerate(calls) if self.outputs.is_value(backward, call, n)]
        others = [call for call in calls if call not in values]
        if any(takes_action(run, call) or covers_actions(run, call) for call in values):
            tables = (call for call in others if covers_actions(run, call) and not call.atoms)
            idle = [call for call in tables if self.outputs.is_idle(backward, call, calls.index(call))]
            others = [call for call in others if call not in idle]
            self._read_action_values(backward, values, others)
            return
        trained = [call for call in others if call.head in backward.gradients]
        if trained and not run.offline and (found := find_weighted_log_prob(run, backward, trained)):
            self.likelihoods[backward] = found
        self._read_state_values(backward, values)

    def _read_state_values(self, backward: Backward, values: list[Call]) -> None:
        """Of a loss with no critic of actions. It may be clipped, so its gradient need not change sign."""
        likelihood = self.likelihoods.get(backward)
        if trained := [call for call in values if call.head in backward.gradients]:
            own = [
                call for call in trained if likelihood and np.array_equal(self.run.obs(call), likelihood.obs)
            ]
            call = (own or trained)[-1]
            others = [other for other in trained if other is not call]
            self.state_values.append(Regression(self.run, backward, [call], others=others))

    def _read_action_values(self, backward: Backward, values: list[Call], others: list[Call]) -> None:
        run, conservative = self.run, _conservative_terms(backward, values)
        penalised = [call for call in values if any(call.head in node.origins for node in conservative)]
        values = [call for call in values if call not in penalised or call.width > 1]
        trained = [call for call in values if call.head in backward.gradients]
        regressed = [call for call in trained if self.outputs.is_regressed(backward, call, trained)]
        predicted = [call for call in regressed if not self._is_bootstrap(call, regressed)]
        predictions = [call for call in predicted if run.same_rows(call, predicted[0])]
        self.has_unread_regression |= len(predictions) < len(predicted)
        used = set(regressed)
        # One loss may hold the regressions of both Q and V.
        for of_actions, terms in ((True, self.action_values), (False, self.state_values)):
            if own := [
                c for c in predictions if (takes_action(run, c) or covers_actions(run, c)) == of_actions
            ]:
                joined = [call for call in values if call not in predictions and _meets(call, own, backward)]
                sources = [call for call in joined if takes_action(run, call)] or joined
                bootstrap = self._bootstrap(backward, own, sources, others)
                fixed = {node: node.value for node in conservative}
                terms.append(Regression(run, backward, own, bootstrap, bool(sources), conservative, fixed))
                used.update(joined)
        rest = [call for call in values if call not in used]
        if ascended := [call for call in rest if takes_action(run, call)]:
            self.ascents.append(Ascent(backward, ValuedActions(run, ascended)))
        elif tables := [call for call in rest if covers_actions(run, call)]:
            policies = [call for call in _choosers(tables[0], others) if call.head in backward.gradients]
            self.ascents += [Ascent(backward, ValuedActions(run, tables, policies))] * bool(policies)

    def _is_bootstrap(self, call: Call, regressed: list[Call]) -> bool:
        """Gradient may flow into a target by mistake; the target is still the later or the chosen side."""
        run, obs = self.run, self.run.obs(call)
        return any(
            (lookup(run.experience.next_obs, run.steps(other), -3) == obs).mean() > SOME
            or (is_fed(call) and not is_fed(other))
            for other in regressed
            if other is not call and len(run.obs(other)) == len(obs)
        )

    def _bootstrap(
        self, backward: Backward, predictions: list[Call], sources: list[Call], others: list[Call]
    ) -> ValuedActions | None:
        """The values, or only the choice among them, may have gone through NumPy."""
        if sources:
            valued = ValuedActions(self.run, sources, _choosers(sources[0], others))
            if valued.choosers or not valued.picked_off_tape:
                return valued
        later = self._passes_ahead(backward, predictions)
        calls = sources or [call for call in later if call.network not in self.outputs.policies]
        if not calls:
            return None
        lagging = [call for call in calls if call.network not in self._trained]
        if not (lagging and covers_actions(self.run, calls[0])):
            return ValuedActions(self.run, calls)
        return ValuedActions(self.run, lagging, [call for call in later if call.network in self._trained])

    @cached_property
    def _trained(self) -> set[Hashable]:
        """The networks that an optimiser moves."""
        stepped = {weight for step in self.run.recording.optimiser_steps for weight in step.gradients}
        return {call.network for call in self.run.calls if not stepped.isdisjoint(call.weights[-2:])}

    def _passes_ahead(self, backward: Backward, predictions: list[Call]) -> list[Call]:
        run, first = self.run, predictions[0]
        own, window = run.obs(first), run.calls_between(0, backward.time)[-_WINDOW:]
        later = [
            call
            for call in window
            if call not in predictions and call.steps_before == backward.steps_before
            if (call.width, takes_action(run, call)) == (first.width, takes_action(run, first))
            if len(run.obs(call)) == len(own) and ((run.obs(call) > own) & (own >= 0)).mean() > MOST
        ]
        return list({call.network: call for call in later if run.same_rows(call, later[-1])}.values())


def _conservative_terms(backward: Backward, calls: list[Call]) -> list[Node]:
    """CQL's soft maximum over actions. Held still, it leaves a regression whose target is shifted."""
    made = (node for call in calls for node in call.head.descendants or () if node.time < backward.time)
    soft = {node for node in made if node.name == "logsumexp"}
    slopes = Replay(backward.losses, soft).gradients({}, backward.seeds) if soft else {}
    return [node for node, slope in slopes.items() if (slope > 0).all() and np.ptp(slope) < ZERO]


def _meets(call: Call, predictions: list[Call], backward: Backward) -> bool:
    """Whether a head meets a prediction before the batch is reduced: a sum of losses meets after."""
    heads = {prediction.head for prediction in predictions}
    return any(
        call.head in ref.node.origins and not ref.node.origins & heads and ref.node.value.size > 1
        for node in call.head.descendants or ()
        if node.origins & heads and node.time < backward.time
        for ref in node.inputs
    )


def _choosers(table: Call, others: list[Call]) -> list[Call]:
    """Those of the `others` that are combined, row by row, with a critic's value of every action."""
    joined = set().union(*(n.origins for n in table.head.descendants or () if n.value.size > 1))
    return [c for c in others if c.head in joined and c.outputs.shape == table.outputs.shape and c.width > 1]
