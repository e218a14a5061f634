"""target.terminal and target.truncation: the rows where an episode ends."""

import numpy as np

from rlconform.checks.compare import count_of, number
from rlconform.checks.data.transition import bootstraps_at_limits
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, at_any_limit, dialect, failed, passed
from rlconform.checks.target.bellman import compare_targets
from rlconform.facts import Facts

_CLEARLY_PAID = 0.1


@check(
    "target.terminal",
    after=("critic.loss",),
    unseen="no terminated row with a visible next value was trained on",
)
def terminal(facts: Facts) -> Notes:
    if facts.targets.inverted_mask:
        message = "only terminated rows bootstrap; every other row has target = reward"
        yield failed(
            message, "multiplying by `done` in place of `1 − done`", facts.targets.readable[0].term.target_at
        )
    rows, at = facts.targets.rows, facts.targets.readable[0].term.target_at
    ended = compare_targets(rows, rows.due(), rows.terminated & ~rows.truncated)
    # A normalised reward is not known, but it is not zero.
    paid = rows.terminated & ~rows.judged & (np.abs(rows.given) > _CLEARLY_PAID)
    if ended:
        faults = {
            "leaving the terminal mask out": rows.due(ending=False),
            "masking the next value but not the entropy term": rows.due(
                rows.next_value - rows.q, ending=False
            ),
            "masking the entropy term but not the next value": rows.due(rows.q, ending=False),
            "masking the reward as well": 0 * rows.reward,
        }
        clipped = {name: targets.clip(*rows.limits) for name, targets in faults.items()}
        named, own = ended.explained_by(clipped), rows.target[ended.among]
        if np.ptp(own) <= rows.tolerance.max() < abs(own[0]) and not any(named.values()):
            message = f"all {len(own)} terminated rows had a target of {number(own[0])}, not their reward"
            yield failed(message, "a fixed penalty or bonus in place of the last reward", at, advisory=True)
        else:
            yield failed(ended.rows("terminated", "had target ≠ reward"), named, at)
    elif paid.any() and (np.abs(rows.target) <= rows.tolerance)[paid].all():
        yield failed(
            f"all {paid.sum()} terminated rows with a reward had target = 0", "masking the reward as well", at
        )
    elif (ended.among & (rows.tells_apart | (rows.bootstrap == 0))).any():
        yield passed(f"all {ended.among.sum()} terminated rows had target = reward")


@check("target.truncation", after=("critic.loss",), unseen="no row cut by a time limit was trained on")
def truncation(facts: Facts) -> Notes:
    replayed = facts.replayed
    shown = facts.run.recording.log.final_observation == "shown"
    if replayed.stand_in_for_final == "own" and shown and bootstraps_at_limits(facts):
        message = (
            f"{count_of(replayed.wrong_next, replayed.truncated)} truncated rows bootstrap from V(s), "
            "an approximation of V(s′)"
        )
        yield failed(message, at=facts.run.stepped_at, advisory=True)
    rows, at = facts.targets.rows, facts.targets.readable[0].term.target_at
    cut, both, ended = (
        compare_targets(rows, rows.due(), kind)
        for kind in (
            rows.truncated & ~rows.terminated,
            rows.truncated & rows.terminated,
            rows.terminated & ~rows.truncated,
        )
    )
    if cut:
        had = (
            "had target ≠ r + γ·V(s′)"
            if rows.differs_from(rows.reward)[cut.wrong].any()
            else "had target = reward"
        )
        fault = {"storing `terminated or truncated` as the done flag": rows.reward.clip(*rows.limits)}
        yield failed(cut.rows("truncated", had), cut.explained_by(fault), at)
    elif both and not ended:
        faults = both.explained_by(
            {
                "treating every ending at the time limit as a time-out": rows.due(ending=False).clip(
                    *rows.limits
                )
            }
        )
        had = "still bootstrap" if any(faults.values()) else "had target ≠ reward"
        message = both.rows(verdict=f"that terminated on the last allowed step {had}")
        yield at_any_limit(failed(message, faults, at, advisory=facts.run.recording.log.single_done_flag))
    elif (cut.among & rows.tells_apart).any():
        yield dialect("truncated-rows", "kept")
        also = (
            f", and all {both.among.sum()} that also terminated did not"
            if both.among.any() and not both
            else ""
        )
        yield passed(f"all {cut.among.sum()} truncated rows bootstrapped{also}")
    elif facts.targets.drops_truncated_rows:
        yield dialect("truncated-rows", "dropped")
        yield passed("truncated rows are never trained on")
