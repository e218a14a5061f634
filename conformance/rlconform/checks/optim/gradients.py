"""optim.fresh-gradients: whose gradient each optimiser step applies."""

from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, passed, unchecked, unexplained
from rlconform.checks.optim.clip import NOT_APPLIED, by_backward, factors_of, value_clip
from rlconform.facts import Facts, NotSeen
from rlconform.facts.dataflow import loss_at


@check("optim.fresh-gradients", after=("target.no-gradient", "crr.no-gradient"))
def fresh_gradients(facts: Facts) -> Notes:
    if not facts.applied:
        raise NotSeen(NOT_APPLIED)
    for one in facts.applied:
        stale, (own, foreign) = (
            [source for source in one.sources if source.time < one.previous_step],
            facts.split_sources(one),
        )
        if stale and (stale[0] in own or not foreign or len(own) > 1):
            message, fault = (
                "a step applies the gradient of an earlier update a second time",
                "a missing `zero_grad()`",
            )
        elif own and foreign:
            message = (
                f"the step for {facts.purposes[own[0]][0]} also applies the gradient of "
                f"{facts.purposes[foreign[0]][0]}"
            )
            fault = "calling `zero_grad()` before that loss's backward pass, not after it"
        else:
            continue
        yield failed(message, fault, one.step.place.located("Stepped"))
    for backward, group in by_backward(facts).items():
        if factors_of(backward, group) is None and value_clip(backward, group) is None:
            yield unexplained(
                "gradients are changed between the backward pass and the step", loss_at(backward)
            )
    twice, traced = (
        {one.step.held[0] for one in facts.applied if one.previous_step >= 0},
        {one.step for one in facts.applied},
    )
    untraced = (step for step in facts.run.recording.optimiser_steps if step.taped and step not in traced)
    if any(step.moved(w) and gradient.any() for step in untraced for w, gradient in step.gradients.items()):
        yield unchecked("some steps applied a gradient that no `backward` call made")
    elif all(one.step.held[0] in twice for one in facts.applied):
        yield passed(f"each of {len(traced)} steps applied its own loss's new gradient alone")
    else:
        yield unchecked("some networks were stepped only once")
