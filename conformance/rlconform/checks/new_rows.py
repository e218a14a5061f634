"""data.new-rows: whether what is collected during training gets trained on."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.sheet import Sheet, matching
from rlconform.evidence.identity import UNKNOWN
from rlconform.evidence.last_stage import LONG_LAG
from rlconform.evidence.turnover import BEYOND_CHANCE, HELD_BACK, Turnover

_MOST_UNKNOWN = 0.05  # of the rows: a larger share may be the new ones


def check(reading: OffPolicy, sheet: Sheet) -> None:
    run, late = reading.run, reading.run.recording.late_draws
    if run.recording.log.offline:
        sheet.inapplicable("data.new-rows", "the data is offline")
        return
    updates = list({update.backward: update for update in reading.critic_updates}.values())
    rows = run.rows(updates[0].predictions[0])
    batches = [(update.backward.time, update.steps) for update in updates]
    turnover = Turnover.of(run.experience, batches, exact=bool(rows and rows.exact))
    obs = np.concatenate([run.obs(update.predictions[0]) for update in updates])
    if turnover.keeps_up or (late and late.new_rows_kept):
        sheet.passed(
            "data.new-rows", "rows collected during training are drawn, and stay when newer ones come"
        )
    elif (obs == UNKNOWN).mean() > _MOST_UNKNOWN:
        sheet.unchecked("data.new-rows", "no new row was seen in a batch, but many rows were not identified")
    elif turnover.missed >= BEYOND_CHANCE or (late and late.steps >= LONG_LAG - 1):
        _fail(reading, turnover, sheet)
    else:
        sheet.unchecked("data.new-rows", "too few rows were drawn to expect new ones among them")


def _fail(reading: OffPolicy, turnover: Turnover, sheet: Sheet) -> None:
    run, late = reading.run, reading.run.recording.late_draws
    drawn = np.unique(np.concatenate([update.steps for update in reading.critic_updates]))
    fleeting = drawn[-1] > turnover.newest_kept + HELD_BACK * len(np.unique(run.experience.env))
    collected = len(run.experience.obs) + (late.steps if late else 0)
    last = turnover.newest_kept + 1 if fleeting else drawn[-1] + 1
    message = f"of {collected:,} steps, none after the first {last:,} is drawn"
    guesses = {
        "a write pointer that sticks, so that each new row overwrites the last": fleeting,
        "sampling only from the rows that were there when training began": 0
        <= turnover.first_new - last
        < HELD_BACK,
        "a replay that takes no more rows once it is full, or a size that stops growing": True,
    }
    sheet.failed(
        "data.new-rows",
        message + " once a newer one has been" * bool(fleeting),
        matching(guesses),
        reading.critic_updates[-1].backward.place.sentence("Loss computed"),
    )
