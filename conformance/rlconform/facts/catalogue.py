"""Every fact that a check may ask for. Each is measured once, when it is first needed."""

from functools import cached_property

import numpy as np

from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight
from rlconform.facts.acting import Acting, acting_of
from rlconform.facts.advantages import Advantages
from rlconform.facts.bonus import Bonus
from rlconform.facts.categorical import Categorical
from rlconform.facts.clipping import Clipping
from rlconform.facts.cloning import Cloning, clonings_of
from rlconform.facts.collection import Collection
from rlconform.facts.dataflow import arithmetic, by_kind, of_each_kind
from rlconform.facts.density import Density
from rlconform.facts.expectation import Expectation
from rlconform.facts.exploration import Noise
from rlconform.facts.filtering import Filtering
from rlconform.facts.gaps import NotApplicable, NotSeen
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.memory import Memory
from rlconform.facts.networks import Networks, weights_of
from rlconform.facts.objective import Objective
from rlconform.facts.outputs import support_of
from rlconform.facts.policy_pass import PolicyPass
from rlconform.facts.priorities import Priorities
from rlconform.facts.quantiles import Quantiles
from rlconform.facts.rounds import Round, rounds_of
from rlconform.facts.run import RecordedRun
from rlconform.facts.sampler import Sampler
from rlconform.facts.scoring import Scoring
from rlconform.facts.stalled import Stalled, stalled_of
from rlconform.facts.steps import Applied, applied_gradients
from rlconform.facts.target_networks import Pair, pair_targets
from rlconform.facts.targets import Targets
from rlconform.facts.temperature import (
    ExpectedTemperatureLoss,
    Temperature,
    TemperatureLoss,
    temperature_passes,
    temperature_weight,
)
from rlconform.facts.terms import Terms
from rlconform.facts.tokens.language import Language
from rlconform.facts.tolerances import FEWEST_ROWS
from rlconform.facts.trained_rows import ReplayedRows, TrainedRows
from rlconform.facts.value_terms import Regression, ValuedActions
from rlconform.spec import Traits, traits_named


class Facts:
    def __init__(self, terms: Terms, traits: Traits) -> None:
        """`traits` are those that the run is held to."""
        self.terms, self.traits = terms, traits
        self.run: RecordedRun = terms.run
        self.options, self.networks = terms.run.options, Networks(terms)
        for cloning in self.clonings if self.has("action-values", "likelihood") else ():
            # In a summed loss, log π = 0 silences the actor's term, which may share the critic's outputs.
            for term in (
                t for t in (*terms.action_values, *terms.state_values) if t.backward is cloning.backward
            ):
                term.fixed |= {node: np.zeros(node.value.shape) for node in [cloning.log_prob] if node}

    def has(self, *traits: str) -> bool:
        return traits_named(traits) <= self.traits

    def require_environment(self) -> None:
        if self.run.offline:
            raise NotApplicable("the data is offline")

    # Of any learner

    @cached_property
    def rows(self) -> TrainedRows:
        if self.has("action-values"):
            return self.replayed
        return TrainedRows(
            self.run, [term.calls[0] for current in self.rounds for term in current.first_epoch]
        )

    @cached_property
    def acting(self) -> Acting | None:
        return acting_of(self.networks)

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.run)

    @cached_property
    def applied(self) -> list[Applied]:
        return list(applied_gradients(self.run))

    @cached_property
    def purposes(self) -> dict[Backward, tuple[str, set[Weight]]]:
        """What each backward pass is called, and the weights that it is meant to train."""
        if self.has("tokens"):
            return {
                each: ("the policy's loss", set(each.accumulated)) for each in self.run.recording.backwards
            }
        terms, networks, alpha = self.terms, self.networks, self.alpha_weight
        if self.has("action-values"):
            roles = [
                (t.backward, "the critic's loss", weights_of(t.predictions)) for t in terms.action_values
            ]
            roles += [(t.backward, "the value loss", weights_of(t.predictions)) for t in terms.state_values]
            actor = networks.actor_weights | (networks.actor.weights if networks.actor else set())
            for backward in self.actor_losses:
                free = {
                    node.weight for node in backward.gradients if node.weight and node.weight is not alpha
                }
                roles.append((backward, "the actor's loss", actor | free))
            roles += [
                (b, "the temperature's loss", {alpha}) for b in temperature_passes(networks, alpha) if alpha
            ]
        else:
            values = [term for current in self.rounds for term in current.values]
            policy, value = (
                weights_of(self.minibatches[0].calls),
                weights_of(term.call for term in values[:1]),
            )
            roles = [
                (t.backward, "the policy's loss", weights_of(t.calls) | (set(t.backward.accumulated) - value))
                for t in self.minibatches
            ]
            roles += [
                (t.backward, "the value loss", set(t.call.weights) | (set(t.backward.accumulated) - policy))
                for t in values
            ]
        purposes: dict[Backward, tuple[str, set[Weight]]] = {}
        for backward, name, weights in roles:
            purposes.setdefault(backward, (name, set()))[1].update(weights)
        return purposes

    def split_sources(self, one: Applied) -> tuple[list[Backward], list[Backward]]:
        """The passes behind a gradient that are meant to train its weight, and those meant for others."""
        known = [source for source in one.sources if source in self.purposes]
        own = [source for source in known if one.weight in self.purposes[source][1]]
        return own, [source for source in known if source not in own]

    # Of a language model

    @property
    def language(self) -> Language:
        return self.terms.language

    # Of a learner of action values

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.networks)

    @cached_property
    def quantiles(self) -> list[Quantiles]:
        return [Quantiles(term) for term in self._distributional if support_of(term.call) is None]

    @cached_property
    def categoricals(self) -> list[Categorical]:
        return [each for (term, _), each in self.targets.categoricals.items() if term in self._distributional]

    @cached_property
    def _distributional(self) -> list[Regression]:
        return of_each_kind(term for term in self.terms.action_values if term.call.atoms and term.bootstrap)

    @cached_property
    def replayed(self) -> ReplayedRows:
        return ReplayedRows(self.networks, self.targets.n)

    @cached_property
    def pairs(self) -> tuple[list[Pair], list]:
        """Each target network with its online one, and the targets that have none."""
        self.run.require_steps()
        return pair_targets(self.networks)

    @cached_property
    def priorities(self) -> Priorities:
        return Priorities(self.run, self.terms.action_values, self.targets.categoricals)

    @cached_property
    def actor_losses(self) -> list[Backward]:
        return (
            [c.backward for c in self.clonings]
            if self.has("likelihood")
            else [t.backward for t in self.terms.ascents]
        )

    @cached_property
    def objectives(self) -> list[Objective]:
        soft, cloned = self.has("temperature"), self.has("cloning")
        return [
            Objective(self.networks, term, term.valued.policy, soft=soft, cloned=cloned)
            if term.valued.policy
            else Expectation(self.networks, term, soft=soft)
            for term in self.terms.ascents
            if term.valued.policy or (term.valued.choosers and self.has("ascent"))
        ]

    @cached_property
    def noise(self) -> Noise:
        return Noise.of(self.networks)

    @cached_property
    def sampled_actions(self) -> list[tuple[PolicyPass, ValuedActions, bool]]:
        """Of each kind of loss that values a drawn action, with whether that is in a target."""
        targets = of_each_kind(
            [term for term in self.terms.state_values if term.bootstrap] or self.terms.action_values
        )
        uses = [(term.valued, False) for term in of_each_kind(self.terms.ascents)]
        uses += [(term.bootstrap, True) for term in targets if term.bootstrap]
        return [
            (valued.policy, valued, in_target)
            for valued, in_target in uses
            if valued.policy and valued.policy.sampled
        ]

    @cached_property
    def densities(self) -> list[Density]:
        """A log π that belongs to another action is left to the clauses of its loss."""
        return [
            Density(self.run, policy, log_prob, in_target=in_target)
            for policy, valued, in_target in self.sampled_actions
            if policy.drawn and (log_prob := valued.log_prob)
            if {origin for origin in log_prob.origins if origin.kind != "weight"} <= set(policy.inputs)
        ]

    @cached_property
    def alpha_weight(self) -> Weight | None:
        return temperature_weight(self.networks) if self.has("temperature") else None

    @cached_property
    def temperature(self) -> Temperature:
        return Temperature(self.networks, self.targets.joining, self.objectives)

    @cached_property
    def temperature_losses(self) -> list[TemperatureLoss]:
        """The first of each kind."""
        weight = self.alpha_weight if self.options.get("learn_alpha", True) else None
        kinds = {
            arithmetic(backward): backward for backward in reversed(temperature_passes(self.networks, weight))
        }
        kind = ExpectedTemperatureLoss if self.run.choices else TemperatureLoss
        return [kind(self.networks, weight, backward) for backward in kinds.values() if weight]

    @cached_property
    def clonings(self) -> list[Cloning]:
        return clonings_of(self.networks)

    @cached_property
    def studied_clonings(self) -> list[Cloning]:
        if not self.clonings:
            raise NotSeen("no weighted log π of logged actions was seen")
        return list(dict.fromkeys([*self.clonings[:2], *of_each_kind(self.clonings), *self.clonings[-2:]]))

    @cached_property
    def filterings(self) -> list[Filtering]:
        found = (
            Filtering(cloning) for cloning in self.studied_clonings if not (cloning.flaw or cloning.descends)
        )
        return [each for each in found if len(each.weights) >= FEWEST_ROWS]

    # Of a learner from rollouts

    @cached_property
    def stalled(self) -> Stalled | None:
        return None if self.terms.likelihoods or self.terms.action_values else stalled_of(self.run)

    @cached_property
    def rounds(self) -> list[Round]:
        if not self.terms.likelihoods:
            raise NotSeen("the policy is never stepped")
        return rounds_of(self.terms)

    @cached_property
    def minibatches(self) -> list[Likelihood]:
        return [term for current in self.rounds for term in current.minibatches]

    @cached_property
    def collections(self) -> list[Collection]:
        return [Collection(current) for current in self.rounds]

    @cached_property
    def sampler(self) -> Sampler | None:
        """The policy's sampling code, where it could be read."""
        if self.has("action-values"):
            return self.studied_clonings[0].sampler
        return next((collection.sampler for collection in self.collections if collection.sampler), None)

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self.collections)

    @cached_property
    def clipping(self) -> Clipping:
        if self.has("own-step"):
            raise NotSeen("no optimiser applies the policy's gradient, so its sign is not known")
        return Clipping([term for term in self.minibatches if term.one_per_row])

    @cached_property
    def bonuses(self) -> list[Bonus]:
        """The first of each kind."""
        return [
            Bonus(kind[0], self.sampler)
            for kind in by_kind(term for term in self.minibatches if term.one_per_row)
        ]

    @cached_property
    def advantages(self) -> Advantages:
        return Advantages(self.rounds, slopes_are_advantages=self.clipping.slopes_are_advantages)
