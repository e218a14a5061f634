"""kl.*: the pull towards the reference, and the reference itself."""

import numpy as np

from rlconform.checks.compare import count_of, example, number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, inapplicable, measured, passed, unexplained
from rlconform.checks.tokens.scoring import FOUNDATIONS
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.tokens.language import Language
from rlconform.facts.tokens.scorings import SAME_LOG_PROB, Scoring
from rlconform.facts.tolerances import ROUGH_SETTING, close

_NO_TERM = "no KL term pulls on the tokens; a reference that is the policy itself looks the same"


def _frozen(language: Language) -> Scoring | None:
    return next(
        (
            each
            for each in language.scorings
            if each.moves == 0 and not each.by_sampler and language.policy_moved
        ),
        None,
    )


@check("kl.gradient", after=(*FOUNDATIONS, "token.temperature", "kl.reference"))
def gradient(facts: Facts) -> Notes:
    language, requested = facts.language, facts.options.get("kl_coef")
    groups, at = language.groups, language.loss_at
    if groups.astray == "kl.gradient":
        yield unexplained("away from the reference, the tokens' weights follow no listed KL term", at)
        return
    formula = groups.formula
    penalty = formula.terms.penalty
    in_reward = formula.advantage.kl_coef
    beta = formula.kl_coef if penalty.reference else in_reward
    if penalty.fault:
        yield failed("the KL term's gradient is no listed one", penalty.fault, at)
    elif beta < 0:
        yield failed(
            f"the KL term pushes the policy away from the reference, with β = {number(beta)}",
            "a flipped sign",
            at,
        )
    elif beta:
        yield measured("kl_coef", float(f"{beta:.3g}"))
        yield dialect("kl-term", penalty.form if penalty.reference else "in-reward")
        if requested is not None and not close(beta, requested, ROUGH_SETTING):
            yield failed(f"β was set to {requested}, and the loss has {number(beta)}", at=at)
        forms = {
            "k3": "1 − exp(ℓ_ref − ℓ)",
            "k2": "ℓ − ℓ_ref, as that of k2, or of ρ·k3 at a ratio of 1",
            "ratio-k3": "ρ·(ℓ − ℓ_ref)",
        }
        yield passed(
            f"the KL term's gradient is {forms[penalty.form]}"
            if penalty.reference
            else "the KL is part of each reward"
        )
    elif not language.policy_moved:
        raise NotSeen("the policy was not seen to leave its first weights")
    elif requested or _frozen(language):
        message = "a frozen network scores the completions, and no gradient depends on it"
        yield failed(
            message if _frozen(language) else f"β was set to {requested}, and {_NO_TERM}",
            {"a KL term that is detached, or only logged": _frozen(language)},
            at,
            advisory=not requested,
        )
    else:
        yield dialect("kl-term", "none")
        yield inapplicable(_NO_TERM)


def _reference(facts: Facts) -> Scoring:
    language = facts.language
    if not facts.has("groups"):
        if language.preferences.reference is None:
            raise NotSeen("no other pass scored the trained rows")
        return language.preferences.reference
    groups = language.groups
    source = None if groups.astray == "kl.gradient" else groups.terms.penalty.reference
    if found := source.scoring if source else _frozen(language):
        return found
    if groups.astray == "kl.gradient":
        raise NotSeen("no frozen network scored the trained rows")
    raise NotApplicable(_NO_TERM)


@check("kl.reference", after=(*FOUNDATIONS, "token.context"))
def reference(facts: Facts) -> Notes:
    language = facts.language
    weights = language.weights
    if stray := language.stray_reference:
        yield failed(
            "a frozen network is run, and never on the rows that are trained",
            at=stray.place.located("Network called"),
        )
        return
    scoring = _reference(facts)
    at = scoring.passes[0].place.located("Reference called")
    if scoring.moves == 1:
        same = scoring.passes[-1].network == weights.uses[-1].row.source.network
        faults = {"the policy itself in its place, as after `reference = policy`": same}
        yield failed("the reference changes whenever the policy does", faults, at)
        return
    updates = np.array([use.row.source.updates for use in weights.uses])
    first = (updates == language.all_rows[0].source.updates)[weights.of]
    if facts.has("completions"):
        first &= ~(language.masks.odd | language.masks.left_out)[weights.of]
    due, seen = weights.log_prob, scoring.log_prob(weights.objective.temperature)
    if (wrong := first & ~(np.abs(seen - due) <= SAME_LOG_PROB)).any():
        same = scoring.passes[0].state == weights.uses[0].row.source.state
        yield failed(
            f"before any update, the reference scores {count_of(wrong, first)} tokens otherwise "
            f"than the policy; {example(wrong, due, seen)}",
            "another attention mask, or other positions"
            if same
            else "a reference that is not a copy of the policy",
            at,
            advisory=not same and language.log.supervised_steps,
        )
    elif not (first.any() and language.policy_moved):
        raise NotSeen("the policy was not seen both at its first weights and away from them")
    else:
        yield passed(
            "it starts equal to the policy, "
            f"and {'is reset now and then' if scoring.moves else 'stays as it is'}"
        )
