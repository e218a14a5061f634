"""ppo.alignment: whether each row meets its own advantage and value target, in every update."""

from rlconform.checks.engine import check
from rlconform.checks.gae.recursion import stray_weights
from rlconform.checks.notes import Notes, dialect, failed, passed
from rlconform.facts import Facts, NotSeen
from rlconform.facts.advantages import Estimate
from rlconform.facts.dataflow import broadcasts
from rlconform.facts.tolerances import FEWEST_ROWS


def require_aligned(facts: Facts, estimate: Estimate) -> None:
    if estimate.alignment.stray:
        clipped_wrongly = not facts.advantages.slopes_are_advantages and not stray_weights(facts, estimate)
        raise NotSeen(
            "cannot be judged while ppo.clip fails"
            if clipped_wrongly
            else "the advantages in the loss are not GAE's"
        )
    if estimate.alignment.compared < FEWEST_ROWS:
        raise NotSeen("too few rows' advantages could be compared within a minibatch")


@check("ppo.alignment")
def alignment(facts: Facts) -> Notes:
    if (unread := facts.advantages.unread) and unread.flaw == "unrelated":
        fault = {"flattening time and environments in two different orders": unread.transposed}
        yield failed("the advantages have nothing to do with their rows' rewards", fault, unread.at)
    for estimate in facts.advantages:
        found, flaw, targets = estimate.alignment, stray_weights(facts, estimate), estimate.value_targets
        if targets.misplaced:
            message = "the value targets belong to other rows than the observations beside them"
            yield failed(
                "after the first epoch, " * bool(targets.stray) + message,
                at=estimate.rollout.rounds[0].values[0].at,
            )
        if flaw == "one advantage" and found.stray:
            term = found.stray[1]
            fault = {"multiplying shapes (B,) and (B, 1)": broadcasts(term.backward, len(term.obs))}
            yield failed(
                f"{found.when}every row of a minibatch is weighted by the same advantage", fault, term.at
            )
        elif flaw == "other rows":
            message = f"{found.when}the advantages in the loss belong to other rows"
            yield failed(message, "indexing them apart from the observations", estimate.used_at)
        require_aligned(facts, estimate)
        if any(each.alignment.renewed for each in facts.advantages.estimates):
            yield dialect("advantage-refresh", "each-epoch")
        elif any(current.has_epochs for current in estimate.rollout.rounds):
            yield dialect("advantage-refresh", "once")
        yield passed(
            f"each row's {'ratio' if facts.has('ratio') else 'log π'} is weighted by that row's advantage"
        )
