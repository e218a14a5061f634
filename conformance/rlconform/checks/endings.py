"""target.terminal and target.truncation: the rows where an episode ends."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.bootstrap import Lesson
from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.reading.target_rows import Rows
from rlconform.checks.sheet import Sheet, count_of, example, matching


def check_terminal(rows: Rows, sheet: Sheet, at: str) -> None:
    among = rows.terminated & ~rows.truncated & rows.judged
    wrong = rows.differs_from(rows.reward) & among
    # A normalised reward is not known, but it is not zero.
    paid = np.flatnonzero(rows.terminated & ~rows.judged & (np.abs(rows.given) > 0.1))
    if wrong.any():
        guesses = {
            "leaving the terminal mask out": rows.reward + rows.bootstrap,
            "masking the next value but not the entropy term": rows.reward + rows.entropy,
            "masking the entropy term but not the next value": rows.reward + rows.value,
            "masking the reward as well": np.zeros(len(wrong)),
        }
        diagnosis = matching({name: not (rows.differs_from(y) & among).any() for name, y in guesses.items()})
        message = (
            f"{count_of(wrong, among)} terminated rows had target ≠ reward; "
            f"{example(wrong, rows.reward, rows.target)}"
        )
        sheet.failed("target.terminal", message, diagnosis, at)
    elif len(paid) and (np.abs(rows.target[paid]) <= rows.tolerance[paid]).all():
        message = f"all {len(paid)} terminated rows with a reward had target = 0"
        sheet.failed("target.terminal", message, "This matches masking the reward as well.", at)
    elif (among & (rows.tells_apart | (rows.bootstrap == 0))).any():
        sheet.passed("target.terminal", f"all {int(among.sum())} terminated rows had target = reward")
    else:
        sheet.unchecked("target.terminal", "no terminated row with a visible next value was trained on")


def check_truncation(run: Run, rows: Rows, lessons: list[Lesson], sheet: Sheet, at: str) -> None:
    among, both = (
        rows.truncated & ~rows.terminated & rows.judged,
        rows.truncated & rows.terminated & rows.judged,
    )
    expected = rows.reward + rows.bootstrap
    wrong, overruled = rows.differs_from(expected) & among, rows.differs_from(rows.reward) & both
    if wrong.any():
        cut = not (rows.differs_from(rows.reward) & wrong).any()
        all_cut = not (rows.differs_from(rows.reward) & among).any()
        sheet.failed(
            "target.truncation",
            f"{count_of(wrong, among)} truncated rows had target {'= reward' if cut else '≠ r + γ·V(s′)'}; "
            + example(wrong, expected, rows.target),
            "This matches storing `terminated or truncated` as the done flag." if all_cut else "",
            at,
        )
    elif overruled.any() and not sheet.broken("target.terminal"):
        as_time_outs = not (rows.differs_from(expected) & both).any()
        sheet.failed(
            "target.truncation",
            f"{count_of(overruled, both)} rows that terminated on the last allowed step "
            f"{'still bootstrap' if as_time_outs else 'had target ≠ reward'}; "
            + example(overruled, rows.reward, rows.target),
            matching({"treating every ending at the time limit as a time-out": as_time_outs}),
            at,
            advisory=run.recording.log.single_done_flag,
        )
    elif (among & rows.tells_apart).any():
        sheet.dialect["truncated-rows"] = "kept"
        also = f", and all {int(both.sum())} that also terminated did not" if both.any() else ""
        sheet.passed("target.truncation", f"all {int(among.sum())} truncated rows bootstrapped{also}")
    elif _never_sampled(run, lessons):
        sheet.dialect["truncated-rows"] = "dropped"
        sheet.passed("target.truncation", "truncated rows are never trained on")
    else:
        sheet.unchecked("target.truncation", "no row cut by a time limit was trained on")


def _never_sampled(run: Run, lessons: list[Lesson]) -> bool:
    """Whether truncated steps are missing from the batches by more than chance allows."""
    experience = run.experience
    sampled = np.concatenate(
        [lesson.update.steps[lesson.known] for lesson in lessons if lesson.critic == 0] or [[0]]
    )
    cut = (experience.truncated & ~experience.terminated)[: int(np.quantile(sampled, 0.9)) + 1]
    return bool(
        cut.mean() * len(sampled) > 12
        and not lookup(experience.truncated & ~experience.terminated, sampled, False).any()
    )
