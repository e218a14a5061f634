"""optim.state: whether optimisers remember anything from one step to the next."""

from __future__ import annotations

from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet
from rlconform.evidence.moments import History


def check(run: Run, sheet: Sheet) -> None:
    histories = list(run.recording.moments.histories.values())
    optimisers = {each.present.optimiser for each in histories}
    stepped_twice = {each.present.optimiser for each in histories if each.present.steps > 1}
    if losing := [each for each in histories if each.keeps_being_lost]:
        _fail(max(losing, key=lambda each: len(each.lost)), sheet)
    elif not any(step.gradients for step in run.recording.optimiser_steps):
        sheet.unchecked("optim.state", "no torch optimiser was stepped")
    elif not histories:
        sheet.inapplicable("optim.state", "the optimisers have no state, like plain SGD")
    elif not all(each.kept for each in histories):
        sheet.unchecked("optim.state", "an optimiser lost its state, and the run ended before it could again")
    elif optimisers - stepped_twice:
        sheet.unchecked("optim.state", "an optimiser was stepped only once")
    else:
        resets = ", apart from a rare reset" * any(each.lost for each in histories)
        sheet.passed("optim.state", f"every optimiser kept its state from step to step{resets}")


def _fail(history: History, sheet: Sheet) -> None:
    lives = [*history.lost, history.present]
    longest = max(life.steps for life in history.lost)
    when = "before every step" if longest == 1 else f"after at most {longest} steps each time"
    if longest > 1 and all(len(life.rounds) == 1 for life in lives) and lives[0].rounds != lives[-1].rounds:
        when = "before every round of training"
    rebuilt = len({life.optimiser for life in lives}) == len(lives)
    sheet.failed(
        "optim.state",
        f"an optimiser's state was lost {len(history.lost)} times, {when}",
        f"This matches {'building the optimiser anew' if rebuilt else 'clearing its state'} inside the loop.",
        history.present.place.sentence("Stepped"),
    )
