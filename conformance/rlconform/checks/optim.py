"""optim.fresh-gradients: whose gradient each optimiser step applies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rlconform.checks import gradient_clip, optimiser_state
from rlconform.checks.reading.run import Run
from rlconform.checks.reading.steps import Applied, applied_gradients
from rlconform.checks.sheet import Sheet
from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight


@dataclass(frozen=True)
class Purpose:
    """What a backward pass is for."""

    name: str  # as in "the critic's loss"
    trains: set[Weight]


def check(run: Run, purposes: Mapping[Backward, Purpose], sheet: Sheet) -> list[tuple[Applied, Backward]]:
    """Returns each gradient that reached a weight which its loss is not meant to train."""
    optimiser_state.check(run, sheet)
    applied = list(applied_gradients(run))
    if not applied:
        sheet.unchecked(
            "optim.fresh-gradients optim.clip", "no optimiser step applied the gradient of a `backward` call"
        )
        return []
    strays = []
    for one in applied:
        at = one.step.place.sentence("Stepped")
        stale = [source for source in one.sources if source.time < one.previous_step]
        own = [s for s in one.sources if s in purposes and one.weight in purposes[s].trains]
        foreign = [source for source in one.sources if source in purposes and source not in own]
        if stale and (stale[0] in own or not foreign or len(own) > 1):
            message = "a step applies the gradient of an earlier update a second time"
            sheet.failed("optim.fresh-gradients", message, "This matches a missing `zero_grad()`.", at)
        elif own and foreign:
            message = (
                f"the step for {purposes[own[0]].name} also applies the "
                f"gradient of {purposes[foreign[0]].name}"
            )
            diagnosis = "This matches calling `zero_grad()` before that loss's backward pass, not after it."
            sheet.failed("optim.fresh-gradients", message, diagnosis, at)
        if len(own) < 2:
            strays += [(one, source) for source in foreign]
    gradient_clip.check(run, applied, sheet)
    twice = {one.step.held[0] for one in applied if one.previous_step >= 0}
    traced = {one.step for one in applied}
    moving = (s for s in run.recording.optimiser_steps if s.taped and s not in traced)
    if any(s.moved(w) and gradient.any() for s in moving for w, gradient in s.gradients.items()):
        sheet.unchecked("optim.fresh-gradients", "some steps applied a gradient that no `backward` call made")
    elif all(one.step.held[0] in twice for one in applied):
        sheet.passed(
            "optim.fresh-gradients", f"each of {len(traced)} steps applied its own loss's new gradient alone"
        )
    else:
        sheet.unchecked("optim.fresh-gradients", "some networks were stepped only once")
    return strays
