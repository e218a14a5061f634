"""The plain policy gradient."""

from rlconform.checks.engine import check
from rlconform.checks.learning import policy_is_stepped
from rlconform.checks.notes import Notes, failed
from rlconform.checks.ppo.ratio import scores_own_draws
from rlconform.facts import Facts


@check("pg.objective", after=("data.transition",))
def objective(facts: Facts) -> Notes:
    if not facts.clipping.slopes_are_advantages:
        yield failed("no gradient of the loss reaches log π", at=facts.minibatches[0].at)
    yield from scores_own_draws(facts, "the loss weights the collecting policy's log π(a|s)")
    yield from policy_is_stepped(facts, "its objective")
