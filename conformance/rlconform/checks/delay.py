"""actor.delay: how often the actor is stepped beside the critics."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.sheet import Sheet


def check(reading: OffPolicy, sheet: Sheet) -> float | None:
    """Returns the critic steps for each actor step."""
    run = reading.run
    critic = [step.time for step in run.steps_moving(reading.critics[0].weights)]
    actor = [step.time for step in run.steps_moving(reading.actor_weights)]
    if len(actor) < 3:
        sheet.unchecked("actor.delay", "fewer than three actor steps were seen")
        return None
    gaps = np.diff(np.searchsorted(critic, actor, side="right"))
    delay, told = float(gaps.mean()), run.told.get("policy_delay")
    regular = len(set(gaps)) == 1
    if sheet.algorithm == "sac":
        sheet.dialect["actor-schedule"] = "every-step" if gaps.max() <= 1 else "delayed"
    if sheet.algorithm == "td3" or gaps.max() > 1:
        sheet.measured("policy_delay", int(gaps.max()) if regular or gaps.min() == 0 else delay)
    at = run.steps_moving(reading.actor_weights)[0].place.sentence("Actor stepped")
    spacing = str(gaps[0]) if regular else f"{gaps.min()} to {gaps.max()}"
    seen = f"the actor is stepped once for every {spacing} critic steps"
    if told is not None and sheet.algorithm == "td3" and (gaps != told).any():
        sheet.failed("actor.delay", f"the delay was set to {told}, and {seen}", at=at)
    elif told is None and delay <= 1.05:
        sheet.failed("actor.delay", "the actor is stepped with every critic step", at=at, advisory=True)
    elif told is None and gaps.max() > 2 and np.median(gaps) <= 1:
        message = f"the actor is stepped with every critic step in bursts, up to {gaps.max()} steps apart"
        sheet.failed("actor.delay", message, "This matches counting rounds or episodes, not updates.", at)
    elif told is None and delay < 1.9 and gaps.max() == 2:
        inverted = len(set(np.diff(np.flatnonzero(gaps == 2)))) == 1
        diagnosis = "This matches skipping the actor on the steps that should train it." if inverted else ""
        sheet.failed("actor.delay", seen, diagnosis, at, advisory=True)
    else:
        sheet.passed("actor.delay", seen)
    return delay
