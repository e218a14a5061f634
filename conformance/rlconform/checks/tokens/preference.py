"""preference.loss: DPO's weight on the tokens of each pair."""

from rlconform.checks.compare import count_of, number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, measured, passed, unexplained
from rlconform.checks.tokens.loss import stepped_uphill
from rlconform.facts import Facts
from rlconform.facts.tolerances import GUESS, SETTING, close


@check("preference.loss", after=("token.alignment", "mask.outside", "mask.complete", "kl.reference"))
def loss(facts: Facts) -> Notes:
    language, requested = facts.language, facts.options.get("kl_coef")
    found, at = language.preferences, language.loss_at
    uses = found.weights.uses
    wrong = sum((uses[down].labels, uses[up].labels) in language.log.preferences for up, down in found.pairs)
    if 2 * wrong > len(found.pairs):
        yield failed(
            f"in {wrong} of {len(found.pairs)} pairs, the rejected completion is made likelier",
            "a flipped sign",
            at,
        )
    if found.uneven.any():
        yield unexplained(
            f"{count_of(found.uneven)} tokens have another weight than the rest of their completion", at
        )
        return
    formula = found.loss if 2 * len(found.pairs) == len(uses) else None
    if formula is None:
        yield unexplained("the pairs' weights follow no listed loss of the margin", at)
        return
    if formula.fault:
        yield failed("the loss is not of the policy's margin over the reference's", formula.fault, at)
    beta = float(f"{formula.beta:.3g}")
    yield measured("kl_coef", beta)
    yield dialect("preference-loss", formula.form)
    yield dialect("preference-score", "mean" if formula.by_length else "sum")
    if formula.smoothing > SETTING:
        yield measured("label_smoothing", float(f"{formula.smoothing:.2g}"))
    if requested and not close(beta, requested, GUESS):
        yield failed(f"β was set to {requested}, and the loss has {number(beta)}", at=at)
    yield from stepped_uphill(facts)
    yield passed(f"each of {len(found.pairs)} pairs has the slope of the {formula.form} loss at its margin")
