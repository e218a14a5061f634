"""target.entropy: the soft value's α·log π."""

from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, passed, unchecked
from rlconform.checks.policy.density import without_logarithm
from rlconform.checks.temperature import (
    OUTSIDE_DISCOUNT,
    fixed_alphas_differ,
    negative_alpha,
    not_the_learned_alpha,
)
from rlconform.evidence.graph import calls_behind
from rlconform.facts import Facts, NotSeen
from rlconform.facts.targets import TAKEN_APART
from rlconform.facts.temperature import entropy_flaw


@check("target.entropy", after=("policy.sum-dims",), unseen="α could not be read from the losses")
def entropy(facts: Facts) -> Notes:
    yield from without_logarithm(facts, in_target=True)
    yield from _terms(facts)
    temperature = facts.temperature
    if not temperature.all_in_target:
        raise NotSeen(TAKEN_APART)
    if temperature.logarithm:
        raise NotSeen("cannot be judged while temperature.applied fails")
    yield from negative_alpha(temperature.all_in_target)
    if departure := temperature.departure(in_target=True):
        if departure[0] != "constant":
            yield not_the_learned_alpha(
                temperature, "target", departure[1], {OUTSIDE_DISCOUNT: departure[0] == "undiscounted"}
            )
    elif not temperature.steps and temperature.uses and temperature.drifted:
        yield unchecked("α changes between updates")
    elif temperature.disagreement and not temperature.disagreement[1]:
        yield fixed_alphas_differ(temperature, temperature.disagreement[0].at)
    elif temperature.in_target and (temperature.steps or temperature.in_actor):
        yield passed("the target subtracts α·log π(a′|s′) inside the discount")


def _terms(facts: Facts) -> Notes:
    for batch in facts.targets.joining:
        term, flaw = batch.term, entropy_flaw(batch)
        valued = term.bootstrap
        if flaw == "absent":
            yield failed("the target holds no log π term", at=term.target_at)
        elif flaw and valued and valued.log_prob:
            others = [call for call in calls_behind(valued.log_prob) if call not in valued.chosen_by]
            words = {
                "one for all": (
                    "every row's target holds the same log π",
                    {"averaging log π over the batch": valued.log_prob.value.size == 1},
                ),
                "another action": (
                    "log π is that of another action than a′",
                    {"reusing log π(a|s)": any(facts.run.same_rows(c, term.call) for c in others)},
                ),
            }
            yield failed(*words[flaw], term.target_at)
