"""Splits each backward pass of SAC, TD3, DDPG or CRR into what it asks of critics and of the actor."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rlconform.checks.reading.action_map import ActionMap
from rlconform.checks.reading.policy_pass import PolicyPass, policy_terms
from rlconform.checks.reading.regression import Pull, Regression
from rlconform.checks.reading.run import Run, lookup, loss_calls
from rlconform.evidence.graph import Call, Node, calls_behind
from rlconform.evidence.identity import Columns
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay
from rlconform.evidence.weights import Weight

_WINDOW = 16  # calls before a loss, among which a target that went through numpy has its source


@dataclass(eq=False)
class Valuation:
    """Critics asked about one batch of actions, with the policy pass that chose them."""

    run: Run
    calls: list[Call]

    @cached_property
    def action(self) -> Columns | None:
        rows = self.run.rows(self.calls[0])
        return rows.extra if rows else None

    @cached_property
    def policy(self) -> PolicyPass | None:
        action = self.action
        return PolicyPass(action) if action and any(calls_behind(action.entry.ref.node)) else None

    @cached_property
    def log_prob(self) -> Node | None:
        """The log π that is combined with these values."""
        among = (node for call in self.calls for node in call.head.descendants or ())
        terms = policy_terms(
            (call.head for call in self.calls), among, lambda call: is_critic(self.run, call)
        )
        return self.policy.log_prob_in(terms) if self.policy else None

    @cached_property
    def by_action(self) -> list[Valuation]:
        """One valuation for each batch of actions, where the critics were not all given the same."""
        groups: dict[bytes, list[Call]] = {}
        for call in self.calls:
            rows = self.run.rows(call)
            groups.setdefault(rows.extra.value.tobytes() if rows and rows.extra else b"", []).append(call)
        return [self] if len(groups) == 1 else [Valuation(self.run, calls) for calls in groups.values()]

    @property
    def values(self) -> np.ndarray:
        return np.concatenate([call.members(call.head.value) for call in self.calls]).astype(float)


@dataclass(eq=False)
class CriticUpdate:
    run: Run
    backward: Backward
    predictions: list[Call]
    bootstrap: Valuation | None
    on_tape: bool  # the target was computed from the bootstrap by torch operations
    fixed: dict[Node, np.ndarray] = field(default_factory=dict)  # silences other terms of a summed loss
    conservative: list[Node] = field(default_factory=list)

    @cached_property
    def regression(self) -> Regression:
        return Regression(Pull(self.backward, self.predictions, self.fixed))

    @cached_property
    def location(self) -> str:
        """Of the loss, and of the target where torch computed it."""
        heads, place = {call.head for call in self.predictions}, self.backward.place
        meetings = (node for node in self.predictions[0].head.descendants or () if not node.origins <= heads)
        lines = (ref.node.line for node in meetings for ref in node.inputs if not ref.node.origins & heads)
        line = next(filter(None, lines), place.line)
        return (
            place.sentence("Loss computed")
            if line == place.line
            else place.sentence(f"Target computed at {line}, loss")
        )

    @cached_property
    def steps(self) -> np.ndarray:
        return self.run.steps(self.predictions[0])

    @cached_property
    def targets(self) -> np.ndarray:
        """(critics, rows). A critic with one output per action is trained on one of them."""
        return self.per_critic(self.regression.target)

    def per_critic(self, members: np.ndarray) -> np.ndarray:
        if self.run.choices is None or self.predictions[0].width == 1:
            return members
        table = members.reshape(-1, self.run.choices, members.shape[1])
        return np.take_along_axis(table, self.actions.astype(int).T[None], axis=1)[:, 0]

    @cached_property
    def actions(self) -> np.ndarray:
        """The action of each row as the critic was given it; a choice as its number."""
        rows, choices = self.run.rows(self.predictions[0]), self.run.choices
        assert rows is not None
        if rows.extra is None:
            return np.abs(self.regression.curvature[:choices]).argmax(0)[:, None].astype(float)
        given = rows.extra.value
        return given.argmax(1)[:, None].astype(float) if choices and given.shape[1] == choices else given


@dataclass(eq=False)
class ActorUpdate:
    backward: Backward
    valuation: Valuation


def is_critic(run: Run, call: Call) -> bool:
    """Whether a network was given an action beside the observation, and gave one number for it."""
    rows = run.rows(call)
    if rows is None or rows.extra is None or call.width > 2:
        return False
    return rows.extra.value.shape[1] in (run.action_size, run.choices)


class OffPolicy:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.critic_updates: list[CriticUpdate] = []
        self.value_updates: list[CriticUpdate] = []  # of SAC's separate value network
        self.actor_updates: list[ActorUpdate] = []
        self._regresses: dict[Hashable, bool] = {}
        for backward in run.recording.backwards:
            self._read(backward)

    def _read(self, backward: Backward) -> None:
        run = self.run
        calls = [call for call in loss_calls(backward) if run.rows(call)]
        valued = [call for call in calls if is_critic(run, call) or call.width in (1, run.choices)]
        valued = [call for call in valued if is_critic(run, call) or not self._is_policy(call)]
        conservative = _conservative_terms(backward, valued)
        penalised = [call for call in valued if any(call.head in node.origins for node in conservative)]
        valued = [call for call in valued if call not in penalised or call.width > 1]
        reached = [call for call in valued if call.head in backward.gradients]
        regressed = [call for call in reached if self._is_regressed(backward, call, reached)]
        predictions = [call for call in regressed if not self._is_bootstrap(call, regressed)]
        predictions = [call for call in predictions if run.same_rows(call, predictions[0])]
        joined = [
            call for call in valued if call not in predictions and _joins_by_row(call, predictions, backward)
        ]
        if predictions:
            sources = [call for call in joined if is_critic(run, call)] or joined
            calls = sources or self._sources_off_tape(backward, predictions)
            update = CriticUpdate(
                run, backward, predictions, Valuation(run, calls) if calls else None, bool(sources)
            )
            update.conservative = conservative
            update.fixed = {node: node.value for node in conservative}
            of_actions = is_critic(run, predictions[0]) or predictions[0].width > 1
            (self.critic_updates if of_actions else self.value_updates).append(update)
        ascended = [call for call in valued if call not in (*regressed, *joined) and is_critic(run, call)]
        if ascended:
            self.actor_updates.append(ActorUpdate(backward, Valuation(run, ascended)))

    def _is_policy(self, call: Call) -> bool:
        own = (node for node in call.head.descendants or () if list(calls_behind(node)) == [call])
        return call.network in self._policy_networks or any(
            node.kind == "noise" or node.name in ("_softmax", "_log_softmax") for node in own
        )

    def _is_regressed(self, backward: Backward, call: Call, reached: list[Call]) -> bool:
        """Whether a head stands on either side of a regression. One line of code always does the same."""
        key = (backward.place, reached.index(call), call.network, _is_chosen(call))
        if key not in self._regresses:
            twins = [c for c in reached if _is_chosen(c) == _is_chosen(call) and self.run.same_rows(c, call)]
            self._regresses[key] = any(Pull(backward, calls).has_fixed_point() for calls in ([call], twins))
        return self._regresses[key]

    @cached_property
    def _policy_networks(self) -> set[Hashable]:
        return {
            source.network
            for call in self.run.calls
            for entry in call.inputs
            for source in calls_behind(entry.ref.node)
        }

    def _is_bootstrap(self, call: Call, regressed: list[Call]) -> bool:
        """Gradient may flow into a target by mistake; the target is still the later or the chosen side."""
        experience = self.run.experience
        for other in regressed:
            if other is call or len(self.run.obs(other)) != len(self.run.obs(call)):
                continue
            if (lookup(experience.next_obs, self.run.steps(other), -3) == self.run.obs(call)).mean() > 0.3:
                return True
            if _is_chosen(call) and not _is_chosen(other):
                return True
        return False

    def _sources_off_tape(self, backward: Backward, predictions: list[Call]) -> list[Call]:
        run, first = self.run, predictions[0]
        window = [call for call in run.calls_between(0, backward.time)[-_WINDOW:] if call not in predictions]
        window = [call for call in window if call.steps_before == backward.steps_before]
        alike = [c for c in window if c.width == first.width and is_critic(run, c) == is_critic(run, first)]
        alike = [call for call in alike if len(run.obs(call)) == len(run.obs(first))]
        own = run.obs(first)
        same_episode = [c for c in alike if ((run.obs(c) > own) & (own >= 0)).mean() > 0.8]
        latest = {call.network: call for call in same_episode if call.network not in self._policy_networks}
        calls = list(latest.values())
        return [call for call in calls if run.same_rows(call, same_episode[-1])]

    @cached_property
    def critics(self) -> list[Call]:
        """One call of each trained critic network."""
        calls = (call for update in self.critic_updates for call in update.predictions)
        return list({call.network: call for call in calls}.values())

    @cached_property
    def bootstrap_calls(self) -> list[Call]:
        """One call of each network that is bootstrapped from."""
        valuations = (update.bootstrap for update in self.critic_updates if update.bootstrap)
        return list({call.network: call for valuation in valuations for call in valuation.calls}.values())

    def identities(self, calls: list[Call]) -> np.ndarray:
        """A number for each critic in each call. A critic that was asked twice has the same one twice."""
        numbers: dict[Hashable, int] = {}
        outputs = self.run.choices if calls and calls[0].width == self.run.choices else 1
        critics = (
            (call.network, member)
            for call in calls
            for member in range(len(call.members(call.head.value)) // outputs)
        )
        return np.array([numbers.setdefault(critic, len(numbers)) for critic in critics], dtype=int)

    def count(self, calls: list[Call]) -> int:
        """How many distinct critics these calls asked."""
        return len(set(self.identities(calls)))

    @cached_property
    def critic_weights(self) -> set[Weight]:
        updates = [*self.critic_updates, *self.value_updates]
        return {weight for update in updates for call in update.predictions for weight in call.weights}

    @cached_property
    def actor_passes(self) -> list[PolicyPass]:
        return [update.valuation.policy for update in self.actor_updates if update.valuation.policy]

    @cached_property
    def actor_weights(self) -> set[Weight]:
        """Of the policy that is trained, or failing that, of the one that gradient reaches."""
        calls = (
            head.call
            for backward in self.run.recording.backwards
            for head in backward.gradients
            if head.call and head.call.from_layer and not is_critic(self.run, head.call)
            if not any(backward is update.backward for update in self.critic_updates)
            or self._is_mixed(backward)
        )
        return {weight for call in calls for weight in call.weights} - self._critic_only

    def _is_mixed(self, backward: Backward) -> bool:
        return self.run.recording.log.offline or any(
            backward is update.backward for update in self.actor_updates
        )

    @property
    def _critic_only(self) -> set[Weight]:
        return self.critic_weights | {weight for call in self.bootstrap_calls for weight in call.weights}

    @cached_property
    def trained_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The known steps that were trained on, each with the action that the critic was given."""
        updates = self.critic_updates
        steps = np.concatenate([update.steps for update in updates])
        actions = np.concatenate([update.actions for update in updates])
        distinct = np.unique(np.column_stack([steps, actions])[steps >= 0], axis=0)
        return distinct[:, 0].astype(int), distinct[:, 1:]

    @cached_property
    def action_map(self) -> ActionMap | None:
        steps, actions = self.trained_rows
        received = self.run.experience.action[steps]
        return (
            ActionMap.fitted(actions, received, self.run.bounds) if actions.shape == received.shape else None
        )


def _conservative_terms(backward: Backward, calls: list[Call]) -> list[Node]:
    """CQL's soft maximum over actions. Held still, it leaves a regression whose target is shifted."""
    soft = {
        node
        for call in calls
        for node in call.head.descendants or ()
        if node.name == "logsumexp" and node.time < backward.time
    }
    if not soft:
        return []
    slopes = Replay(backward.losses, soft).gradients({}, backward.seeds)
    return [node for node, slope in slopes.items() if (slope > 0).all() and np.ptp(slope) < 1e-12]


def _joins_by_row(call: Call, predictions: list[Call], backward: Backward) -> bool:
    """Whether a head meets a prediction before the batch is reduced: a sum of losses meets after."""
    heads = {prediction.head for prediction in predictions}
    meetings = (
        node for node in call.head.descendants or () if node.origins & heads and node.time < backward.time
    )
    return any(
        call.head in ref.node.origins and not ref.node.origins & heads and ref.node.value.size > 1
        for node in meetings
        for ref in node.inputs
    )


def _is_chosen(call: Call) -> bool:
    return any(any(calls_behind(entry.ref.node)) for entry in call.inputs)
