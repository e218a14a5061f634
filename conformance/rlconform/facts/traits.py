"""The traits that a run is seen to have, as spec/algorithms.toml names them."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from rlconform.facts.catalogue import Facts
from rlconform.facts.dataflow import loss_at, of_each_kind
from rlconform.facts.expectation import Expectation
from rlconform.facts.gaps import NotSeen
from rlconform.facts.outputs import covers_actions
from rlconform.facts.target_networks import is_alias
from rlconform.facts.temperature import temperature_passes, temperature_weight
from rlconform.facts.terms import OtherTerm
from rlconform.facts.tolerances import SETTING, STORED
from rlconform.spec import Traits, traits_named

_DELAYED = 1.5  # critic updates for each of the actor's


def seen_traits(facts: Facts) -> Traits:
    run = facts.run
    traits: dict[str, object] = {"observations": True, "dataset": run.offline, "environment": not run.offline}
    traits |= {"discrete": run.discrete, "continuous": not run.discrete}
    if facts.terms.action_values:
        traits |= _of_critics(facts) | _of_actor(facts)
    elif facts.terms.likelihoods or facts.stalled:
        traits |= _of_rollouts(facts)
    return traits_named(trait for trait, seen in traits.items() if seen)


def _of_critics(facts: Facts) -> dict[str, object]:
    networks = facts.networks
    critics = max(networks.count(networks.critics), networks.count(networks.bootstrap_calls))
    return {
        "action-values": True,
        "replay": not facts.run.offline,
        "state-values": facts.terms.state_values,
        "expectile": networks.behind_values
        and not networks.behind_values[0].policy
        and facts.terms.state_values[0].minimum.expectile is not None,
        "target-critics": any(
            is_alias(c) or not networks.is_trained_critic(c) for c in networks.bootstrap_calls
        ),
        "twins": critics > 1,
        "lone-critic": critics == 1,
    }


def _of_actor(facts: Facts) -> dict[str, object]:
    networks, terms, first = facts.networks, facts.terms, facts.networks.bootstraps[:1]
    policies = [policy for policy in (networks.actor, *(valued.policy for valued in first)) if policy]
    expects = [Expectation(networks, term, soft=True) for term in terms.ascents[:1] if term.valued.choosers]
    expects = [each for each in expects if each.readable]
    ascends = expects or any(call.jacobians for term in terms.ascents for call in term.valued.calls)
    cloning = (
        None
        if ascends
        else next((each for each in facts.clonings[:1] if each.log_prob and each.critic_calls), None)
    )
    # Online, a loss that only resembles a log π is something else.
    likelihood = bool(cloning and (facts.run.offline or not cloning.flaw))
    soft = any(valued.soft for valued in first) or any(not each.entropy_flaw for each in expects)
    stochastic = soft or likelihood or any(policy.noises and policy.learns_its_spread for policy in policies)
    deterministic = bool(policies) and not stochastic
    choosers = [call for valued in first for call in valued.chosen_by]
    target_actor = networks.actor_weights and any(is_alias(c) or not networks.is_actor(c) for c in choosers)
    noisy = deterministic and len(policies) > 1 and all(policy.is_noisy for policy in policies)
    return {
        "actor": policies or networks.actor_weights,
        "ascent": terms.ascents and not likelihood,
        "likelihood": likelihood,
        "stochastic": stochastic,
        "deterministic": deterministic,
        "greedy": covers_actions(facts.run, networks.critics[0]) and not networks.actor_weights,
        "temperature": soft
        or (stochastic and not likelihood and any(t.valued.log_prob for t in terms.ascents[:1])),
        "target-actor": target_actor,
        "fixed-spread": noisy and not target_actor,  # as in SVG(0) and DrQ-v2
        "smoothing": deterministic
        and any(np.abs(n).max() > facts.run.tolerance(STORED) for _, n in networks.smoothing),
        "delay": 0
        < _DELAYED * len(terms.ascents)
        < len({t.backward for t in terms.action_values if t.call.network == networks.critics[0].network}),
    }


def _of_rollouts(facts: Facts) -> dict[str, object]:
    ratio = bool(facts.stalled) or any(term.has_ratio for term in facts.terms.likelihoods.values())
    traits: dict[str, object] = {
        "rollouts": True,
        "actor": True,
        "stochastic": True,
        "ratio": ratio,
        "likelihood": not ratio,
    }
    if facts.stalled:
        return traits
    has_values = any(
        facts.terms.state_values or next(one.value_tables(), None) is not None for one in facts.rounds[:1]
    )
    bootstraps = has_values and (ratio or _bootstraps(facts))
    return {
        **traits,
        "state-values": has_values,
        "bootstrapping": bootstraps,
        "monte-carlo": not (ratio or bootstraps),
    }


def _bootstraps(facts: Facts) -> bool:
    """Whether a rollout ends in mid-episode, λ is under 1, or a time limit is made up for by a value."""
    experience = facts.run.experience
    if experience.ordinary[np.searchsorted(experience.time, [one.start for one in facts.rounds]) - 1].any():
        return True
    with suppress(NotSeen):
        return any(
            each.recursion.trace < each.recursion.gamma - SETTING
            or each.boundaries.truncated.bootstrap in ("final", "reset", "own")
            for each in facts.advantages.estimates
        )
    return False


def other_terms(facts: Facts) -> Iterator[OtherTerm]:
    """Whatever trains a network, and is no term of any algorithm of the spec."""
    run, terms = facts.run, facts.terms
    known = {t.backward for t in (*terms.action_values, *terms.state_values)} | {
        t.backward for t in terms.ascents
    }
    if facts.has("action-values"):
        for each in of_each_kind(facts.objectives):
            if each.other_term and (each.readable or each.other_term.trait == "cloning"):
                yield each.other_term
        known |= {
            *facts.actor_losses,
            *temperature_passes(facts.networks, temperature_weight(facts.networks)),
        }
    elif terms.likelihoods:
        known |= set(terms.likelihoods)
        yield from _beside_likelihood(facts)
    stepped = {
        weight for step in run.recording.optimiser_steps for weight in step.gradients if step.moved(weight)
    }
    for backward in run.recording.backwards:
        trained = (
            w for w, added in backward.accumulated.items() if not np.array_equal(added.before, added.after)
        )
        if backward not in known and any(w in stepped and w.tensor.numel() > 1 for w in trained):
            yield OtherTerm("unknown-term", loss_at(backward))


def _beside_likelihood(facts: Facts) -> Iterator[OtherTerm]:
    first, steps = facts.minibatches[0], facts.run.recording.optimiser_steps
    layer = first.calls[0].weights[-1]
    if not any(layer in step.gradients for step in steps) and not np.array_equal(
        layer.first_value, layer.note_value()
    ):
        yield OtherTerm("own-step", first.at)
    elif first.has_ratio and not first.clamped:  # a penalty may stand in for the clip
        with suppress(NotSeen):
            unknown = [each for each in facts.bonuses if each.seen.any() and not each.entropy]
            yield from (OtherTerm("unknown-term", each.at) for each in unknown)
