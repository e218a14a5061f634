"""Audits a script: one run, and another wherever the probe rather than the script may be to blame.

The first run has episodes of at most 8 steps, so that every kind of ending is common. The script runs again:

- If it insists on a GPU or on half-precision weights, with those requests redirected. Hiding the GPU costs
  nothing, and is tried first.
- If it lacks a key of `info`, or a batched task does not declare how it ends episodes, on the real task with
  its own actions until an episode ends. The probe then ends episodes in the same way.
- On a single task, with the task's own time limit until a row that it cuts is trained on. A script may
  hard-code `if t == 1000`, or end episodes by its own counter, so this run settles the clauses about time
  limits. Where the task has no limit, a counter of up to 1,024 steps is waited for. If this run clears
  the script, another also waits for a termination on the last allowed step.
- After an early end or a crash in mid-run, with low returns, and then the task's own limit, or longer
  episodes if it has none. A budget of episodes, or a test for "solved", can end a script in its warm-up.
- If a gradient reaches a step that was only followed by rote, with every step on tape.
- If rows could hardly be told apart, with 24 observation dimensions or many more discrete states. Running
  normalisation blurs narrow observations. A script with fixed sizes keeps its first result.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from rlconform.audit import own_limit, real_endings
from rlconform.audit.child import Attempt, Plan
from rlconform.audit.session import FEW_UPDATES
from rlconform.audit.stage import OwnLimit
from rlconform.audit.supervisor import attempt

_REHEARSAL_SHARE = 1 / 3  # of the time that is left


def audit_script(plan: Plan) -> Attempt:
    """The time limit covers all runs together."""
    runs = _Runs(plan)
    result = _prolonged(_taught(runs), runs)
    if result.sightings.left_an_experiment and not result.updates:  # such as a look at an untrained agent
        runs.plan = replace(plan, conditions=replace(plan.conditions, past_untrained=True))
        result = _prolonged(_taught(runs), runs)
    if result.sightings.batched or result.offline:  # spaces and time limits cannot be changed for these
        real_endings.settle(result, runs.plan.conditions.lessons, runs.rehearsed_whole)
        return result
    if result.needs_wider_observations:
        wide = runs.attempt(wide_observations=True)
        # More verdicts on blurred rows are not better ones. A script with fixed sizes will have crashed.
        if wide.judgement.algorithm:
            result = runs.adopt(max(wide, result, key=lambda each: _merit(each)[:2]))
    algorithm = result.judgement.algorithm
    if algorithm and result.sightings.steps and result.ending != "broke":
        runs.plan = replace(runs.plan, algorithm=None if result.judgement.account else algorithm)
        question = OwnLimit(
            rows="in rollouts" if "rollouts" in result.judgement.traits else "replayed",
            idle=result.idle_environments,
            warm_up=result.warm_up,
            cuts_seen=result.limit != "absent",
        )
        ask = partial(runs.attempt, short_episodes=False, taped_whole=result.needs_whole_tape)
        own = ask(own_limit=question)
        if own_limit.acquits(result.judgement, own.judgement):
            own = ask(own_limit=replace(question, coinciding=True))
        if own.ending == "broke":
            result.ending, result.judgement.cut_short = own.ending, own.judgement.summary
        own_limit.settle(result, own)
    return result


class _Runs:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._deadline = time.monotonic() + plan.time_limit
        self.rehearsed_whole = False

    def attempt(self, share_of_time: float = 1.0, **changes: Any) -> Attempt:
        conditions = replace(self.plan.conditions, **changes)
        time_left = max(self._deadline - time.monotonic(), 0) * share_of_time
        result = attempt(replace(self.plan, conditions=conditions, time_limit=time_left))
        return (
            self.attempt(share_of_time, **changes | {"taped_whole": True}) if result.outran_tape else result
        )

    def adopt(self, result: Attempt) -> Attempt:
        """Hold later runs to the conditions of this one."""
        self.plan = replace(self.plan, conditions=result.conditions)
        return result


def _on_the_cpu(runs: _Runs) -> Attempt:
    """The first run that gets past its wishes for a device, and for half precision."""
    result = runs.adopt(runs.attempt(presuming=True))
    while True:
        seen, conditions = result.sightings, result.conditions
        if seen.half_precision and not conditions.float32:
            result = runs.adopt(runs.attempt(float32=True))
            continue
        gave_up = seen.looked_for_a_device and not seen.steps and not result.updates
        failed = result.ending in ("crashed", "finished") and (seen.refused_a_device or gave_up)
        if conditions.devices != "hidden" or not failed:
            return result
        other = runs.attempt(devices="feigned")
        further = other.sightings.steps or other.updates or other.sightings.half_precision
        if not (seen.refused_a_device or further):
            return result
        result = runs.adopt(other)


def _taught(runs: _Runs) -> Attempt:
    """The first run, and again with the real task's way of ending an episode, if the probe's was not that."""
    result = _on_the_cpu(runs)
    if result.ending in ("broke", "timed out") or not (questions := real_endings.questions(result)):
        return result
    rehearsal = runs.attempt(_REHEARSAL_SHARE, short_episodes=False, rehearsal=questions)
    lessons, runs.rehearsed_whole = rehearsal.sightings.lessons, rehearsal.ending == "finished"
    if real_endings.overturn(lessons, result):
        return runs.adopt(runs.attempt(lessons=lessons, presuming=False))
    runs.plan = replace(runs.plan, conditions=replace(runs.plan.conditions, lessons=lessons))
    return result


def _prolonged(result: Attempt, runs: _Runs) -> Attempt:
    """A test for "solved", or a budget of episodes, can end a script early on short episodes."""
    low_rewards = False
    if _ended_early(result) and result.ending == "finished":
        other = runs.attempt(low_rewards=True)
        low_rewards = other.sightings.steps != result.sightings.steps
        result = runs.adopt(max(result, other, key=_merit) if low_rewards else result)
    if _ended_early(result) and (result.sightings.shortened or result.ending == "finished"):
        other = runs.attempt(short_episodes=False, long_episodes=True, low_rewards=low_rewards)
        result = runs.adopt(max(result, other, key=_merit))
    return result


def _ended_early(result: Attempt) -> bool:
    early = result.ending == "crashed" or (result.ending == "finished" and result.updates < FEW_UPDATES)
    return early and result.sightings.steps > 0


def _merit(result: Attempt) -> tuple[bool, bool, int]:
    return result.judgement.algorithm is not None, result.ending != "crashed", result.updates
