"""gae.terminal, truncation and episode-cut: the rows where an episode or a rollout ends."""

import numpy as np

from rlconform.checks.engine import check
from rlconform.checks.gae.recursion import compare_rows
from rlconform.checks.notes import Notes, at_any_limit, failed, passed, unchecked, unexplained
from rlconform.facts import Facts
from rlconform.facts.advantages import Estimate
from rlconform.facts.boundaries import Ending
from rlconform.facts.run import lookup
from rlconform.findings import Finding

ENDING_UNSEEN = "the real task was not seen to end an episode, and may then show its final observation"
_AFTER = ("data.transition", "gae.recursion")


def _seen(estimate: Estimate, ending: Ending, wanted: str, kind: str) -> str:
    rows = compare_rows(estimate, ending.rows, wanted)
    rows.wrong = rows.wrong if rows else rows.among  # too faintly to pass the tolerance
    return rows.rows(kind)


@check("gae.terminal", after=_AFTER, unseen="no terminated row was trained on")
def terminal(facts: Facts) -> Notes:
    for estimate in facts.advantages:
        ending = estimate.ends.terminated
        if estimate.ends.padded:
            yield unchecked("cannot be judged while padding reaches the terminated rows")
        elif ending.bootstrap == "nothing":
            yield passed(f"nothing is bootstrapped on all {ending.rows.sum()} terminated rows")
        elif ending.rows.any():
            only_last = _bootstraps_only_last_rows(estimate, ending.rows)
            faults = {
                "leaving the terminal mask out of δ": ending.bootstrap in ("final", "reset")
                and not only_last,
                "masking the whole of δ, and not V(s′) alone": ending.bootstrap == "void",
                "bootstrapping at the rollout's end, even if the episode terminated there": only_last,
            }
            yield failed(
                f"A ≠ r − V(s) on {_seen(estimate, ending, 'nothing', 'terminated')}",
                faults,
                estimate.at(ending.rows),
            )


def _bootstraps_only_last_rows(estimate: Estimate, rows: np.ndarray) -> bool:
    ends, last = estimate.ends, estimate.rollout.reset_row < 0
    wrong, bootstraps = rows & ~ends.holds("nothing"), ends.holds("final") | ends.holds("reset")
    return bool(wrong.any() and (last & bootstraps)[wrong].all() and (rows & ~last).any())


def reset_observation(estimate: Estimate) -> Finding:
    message = (
        "the next episode's first observation is bootstrapped from on "
        f"{_seen(estimate, estimate.ends.truncated, 'final', 'truncated')}"
    )
    return failed(
        message, "using the observation that the automatic reset returned", estimate.rollout.run.stepped_at
    )


@check("gae.truncation", after=(*_AFTER, "gae.terminal"), unseen="no row cut by a time limit was trained on")
def truncation(facts: Facts) -> Notes:
    for estimate in facts.advantages:
        ends = estimate.ends
        if ends.truncated.rows.any():
            yield (verdict := _at_time_limit(estimate))
        if not ends.truncated.rows.any() or verdict.advisory or not verdict.objects:
            yield from _also_terminated(estimate)
        yield from _at_rollout_end(facts, estimate)
    if facts.advantages.end_unseen:
        yield unchecked("the recording ended before a rollout's last row was trained on")


def _at_time_limit(estimate: Estimate) -> Finding:
    ending = estimate.ends.truncated
    if ending.bootstrap == "final":
        return passed(f"all {ending.rows.sum()} truncated rows bootstrap from the final observation")
    seen, at = _seen(estimate, ending, "final", "truncated"), estimate.at(ending.rows)
    final = estimate.rollout.run.recording.log.final_observation
    if ending.bootstrap == "own" and final != "shown":
        return passed(
            f"all {ending.rows.sum()} truncated rows bootstrap from V(s): the task shows no final observation"
        )
    if final == "unseen":
        return unchecked(ENDING_UNSEEN)
    masked = "masking the row that a time limit cuts, so that V(s) ends the episode"
    return {
        None: unexplained(f"A ≠ r + γ·V(final observation) − V(s) on {seen}", at),
        "nothing": failed(
            f"nothing is bootstrapped on {seen}", "using `terminated or truncated` as the done flag", at
        ),
        "own": failed(f"V(s) stands in for V(s′) on {seen}", at=at, advisory=True),
        "void": failed(f"the advantage is zero on {seen}", masked, at, advisory=True),
        "reset": reset_observation(estimate),
    }[ending.bootstrap]


def _also_terminated(estimate: Estimate) -> Notes:
    """Termination wins over a time limit on the same step."""
    ends, ending = estimate.ends, estimate.ends.both
    unmasked = ends.terminated.rows.any() and ends.terminated.bootstrap != "nothing" and not ends.padded
    if (
        not ending.rows.any()
        or ending.bootstrap == "nothing"
        or unmasked
        or (ends.ends_wrongly and not ending.bootstrap)
    ):
        return
    seen, at = _seen(estimate, ending, "nothing", "terminated-and-truncated"), estimate.at(ending.rows)
    if ending.bootstrap:
        fault, single_flag = (
            "treating every ending at the time limit as a time-out",
            estimate.rollout.run.recording.log.single_done_flag,
        )
        yield at_any_limit(failed(f"a value is bootstrapped on {seen}", fault, at, advisory=single_flag))
    else:
        yield unexplained(f"A ≠ r − V(s) on {seen}", at)


def _at_rollout_end(facts: Facts, estimate: Estimate) -> Notes:
    ending = estimate.ends.interrupted
    if not ending.rows.any() or ending[1:] == ("final", False) or estimate.carries_over:
        return
    unvalued = np.isnan(estimate.rollout.next_value[ending.rows & ~estimate.ends.holds("final")]).all()
    if not ending.bootstrap and unvalued and not facts.rows.exact:
        yield unchecked("the observation after a rollout could not be identified")
        return
    faults = {
        "nothing": "bootstrapping nothing there",
        "own": "using the value of the last stored observation",
        "void": "a backward loop that leaves the last row out",
    }
    message = f"at the rollout's end, A ≠ r + γ·V(s′) − V(s) on {_seen(estimate, ending, 'final', 'last')}"
    fault = faults.get(ending.bootstrap or "", "")
    yield failed(message, fault, estimate.at(ending.rows), advisory=ending.bootstrap == "void")


@check("gae.episode-cut", after=_AFTER, unseen="no episode's last row was trained on")
def episode_cut(facts: Facts) -> Notes:
    for estimate in facts.advantages:
        ends, rollout = estimate.ends, estimate.rollout
        if ends.cut_short:
            beside_an_end = (rollout.previous_row < 0) | lookup(rollout.ends, rollout.next_row, False)
            message = (
                "the recursion is cut on "
                f"{compare_rows(estimate, ends.inner, 'final', True).rows('mid-episode')}"
            )
            yield failed(
                message,
                {"done flags that are one step out of place": beside_an_end[ends.wrong].all()},
                estimate.at(),
            )
        if ends.padded:
            message = (
                f"values of padding flow into {_seen(estimate, ends.terminated, 'nothing', 'terminated')}"
            )
            yield failed(message, "running GAE over padded episodes without a mask", estimate.at())
        kinds = {"terminated": None if ends.padded else ends.terminated, "truncated": ends.truncated}
        if (ends.terminated.bootstrap, ends.truncated.bootstrap, ends.both[1:]) == (
            "nothing",
            "final",
            ("nothing", True),
        ):
            kinds["terminated-and-truncated"] = ends.both
        for kind, ending in kinds.items():
            if ending and ending.bootstrap and ending.trace:
                message = (
                    "the next episode's advantage flows into "
                    f"{_seen(estimate, ending, ending.bootstrap, kind)}"
                )
                yield failed(message, f"not resetting the trace on {kind} steps", estimate.at())
            elif ending and ending.bootstrap:
                yield passed("no advantage flows across the end of an episode")
