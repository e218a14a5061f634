"""optim.state: whether optimisers remember anything from one step to the next."""

from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, inapplicable, passed, unchecked
from rlconform.evidence.moments import History
from rlconform.facts import Facts
from rlconform.findings import Finding


@check("optim.state")
def state(facts: Facts) -> Notes:
    recording = facts.run.recording
    histories = list(recording.moments.histories.values())
    stepped_twice = {each.present.optimiser for each in histories if each.present.steps > 1}
    if losing := [each for each in histories if each.keeps_being_lost]:
        yield _lost(max(losing, key=lambda each: len(each.lost)))
    elif not any(step.gradients for step in recording.optimiser_steps):
        yield unchecked("no torch optimiser was stepped")
    elif not histories:
        yield inapplicable("the optimisers have no state, like plain SGD")
    elif not all(each.kept for each in histories):
        yield unchecked("an optimiser lost its state, and the run ended before it could again")
    elif {each.present.optimiser for each in histories} - stepped_twice:
        yield unchecked("an optimiser was stepped only once")
    else:
        resets = ", apart from a rare reset" * any(each.lost for each in histories)
        yield passed(f"every optimiser kept its state from step to step{resets}")


def _lost(history: History) -> Finding:
    lives, longest = [*history.lost, history.present], max(life.steps for life in history.lost)
    when = "before every step" if longest == 1 else f"after at most {longest} steps each time"
    if longest > 1 and all(len(life.rounds) == 1 for life in lives) and lives[0].rounds != lives[-1].rounds:
        when = "before every round of training"
    rebuilt = len({life.optimiser for life in lives}) == len(lives)
    fault = f"{'building the optimiser anew' if rebuilt else 'clearing its state'} inside the loop"
    return failed(
        f"an optimiser's state was lost {len(history.lost)} times, {when}",
        fault,
        history.present.place.located("Stepped"),
    )
