"""gae.returns: what the value loss regresses on."""

import numpy as np

from rlconform.checks.compare import Comparison, example
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, passed, unchecked
from rlconform.facts import Facts
from rlconform.facts.advantages import Estimate, computed_at
from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.tolerances import GUESS, SETTING, close
from rlconform.findings import Finding

_TARGETS = {
    "gae": "raw advantages plus values",
    "reward-to-go": "the discounted reward-to-go",
    "one-step": "one-step targets, r + γ·V(s′)",
}


@check("gae.returns", after=("data.transition", "gae.recursion", "ppo.value"))
def returns(facts: Facts) -> Notes:
    for estimate in facts.advantages:
        targets, form = estimate.value_targets, estimate.value_targets.form
        if not targets.readable:
            yield unchecked("the value loss's targets could not be read")
        elif targets.misplaced:
            yield unchecked("cannot be judged while ppo.alignment fails")
        elif form and targets.hold:
            if not estimate.earlier:
                shifted = estimate.recursion.value_offset and form.name == "gae"
                yield dialect("value-target", "normalised" if targets.rescaled or shifted else form.name)
            rows = np.isfinite(targets.seen + form.expected).sum()
            yield passed(
                f"the value targets of {rows} rows are {_TARGETS[form.name]}{', rescaled' * targets.rescaled}"
            )
        else:
            yield _wrong(estimate)


def _wrong(estimate: Estimate) -> Finding:
    targets, rollout, seen = estimate.value_targets, estimate.rollout, estimate.rollout.targets
    at = computed_at(rollout, "Value targets", seen[rollout.inner]) or next(
        t.at for one in rollout.rounds for t in one.values
    )
    if targets.form and targets.centred:
        message = (
            "the value target ≠ A + V on every row; "
            f"{example(np.isfinite(seen), targets.form.expected, seen)}"
        )
        return failed(message, "adding the values to centred advantages", at)
    if update := targets.stray:
        rows = Comparison(update.seen, seen[update.rows], targets.tolerance, np.isfinite(seen[update.rows]))
        changes = rows.rows(verdict=", and not as newer values would change it").replace(" ,", ",")
        return failed(f"after the first epoch, the value target changes on {changes}", at=at)
    if form := targets.inner_form:
        if not (
            ends := Comparison(
                seen, form.expected, targets.tolerance, rollout.ends & np.isfinite(seen + form.expected)
            )
        ):
            return unchecked("too few episodes end as they should for their targets to be judged")
        return failed(
            f"the value targets are {_TARGETS[form.name]}, "
            f"but not where an episode or the rollout ends: on {ends.rows('such')}",
            at=at,
        )
    due = targets.forms[0].expected
    rows = Comparison(seen, due, targets.tolerance, known := np.isfinite(seen + due))
    fit = exact_fit(
        columns(estimate.recursion.advantages, rollout.value, 1)[known], seen[known], targets.tolerance
    )
    of_advantage, of_value = fit.coefficients[:2] if fit else (np.nan, np.nan)
    standardised = of_advantage > 0 and close(float(np.std(rollout.residuals[known])), 1, 2 * GUESS)
    faults = {
        "leaving the values out": abs(of_value) < SETTING < of_advantage,
        "leaving the advantages out": close(of_value, 1) and abs(of_advantage) < SETTING,
        "adding the values to normalised advantages": close(of_value, 1) and standardised,
    }
    return failed(f"the value target ≠ A + V on {rows.rows()}", faults, at)
