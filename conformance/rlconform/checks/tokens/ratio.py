"""ratio.*: what makes up for weights that have moved since they sampled."""

import numpy as np

from rlconform.checks.compare import count_of, number
from rlconform.checks.engine import check
from rlconform.checks.notes import (
    Notes,
    dialect,
    failed,
    inapplicable,
    measured,
    passed,
    unchecked,
    unexplained,
)
from rlconform.checks.tokens.scoring import FOUNDATIONS
from rlconform.facts import Facts
from rlconform.facts.clipping import NO_CLIP
from rlconform.facts.tokens.formula import Formula
from rlconform.facts.tokens.language import Language
from rlconform.facts.tolerances import close

_LIVE = "an old log-probability that is not detached"


@check("ratio.old", after=(*FOUNDATIONS, "token.temperature"))
def old(facts: Facts) -> Notes:
    language = facts.language
    if _is_inert(language):
        yield failed(
            "no token has a gradient, though the rewards in its group differ", _LIVE, language.loss_at
        )
        return
    groups = language.groups
    slope, stale = groups.terms.slope, groups.stale
    if slope.old and (outdated := slope.old.scoring.outdated).any():
        scoring = slope.old.scoring
        yield failed(
            f"for {count_of(outdated)} completions, ℓ_old comes from other weights than sampled them",
            {"taking the reference for the old policy": scoring.moves == 0},
            scoring.passes[0].place.located("Scored"),
        )
    elif slope.old:
        yield passed("ℓ_old is constant, and comes from the weights that sampled")
    elif (stale := stale & (np.abs(groups.formula.advantage.values) > 0)).any():
        has_clip = "clip" in language.log.places and any(0.5 < limit < 1 for limit in language.log.limits)
        yield failed(
            f"{count_of(stale)} completions are trained after the weights have moved, "
            "as if their ratio were 1",
            {"ℓ_old that is computed anew, or is ℓ detached": has_clip},
            language.place_of("clip", "Clipped"),
            advisory=not has_clip,  # a plain policy gradient over a few minibatches
        )
    else:
        yield passed("every completion is trained once, at the weights that sampled it")


def _is_inert(language: Language) -> bool:
    """At the first step that has rewards which differ, where a KL term has yet to pull."""
    rewards, uses = language.rewards, language.matching.uses
    spreads = [rewards.by_prompt.each(np.ptp, each)[rewards.of_use] > 0 for each in rewards.totals]
    differing = [use for use, *differs in zip(uses, *spreads, strict=True) if differs and all(differs)]
    first = [use for use in differing if use.row.step == differing[0].row.step]
    if not language.has_gradient:
        return len(differing) > rewards.group_size and not language.lost
    return len(first) > rewards.group_size and not any(use.gradient.any() for use in first)


@check("ratio.clip", after=(*FOUNDATIONS, "ratio.old", "kl.gradient", "token.temperature"))
def clip(facts: Facts) -> Notes:
    language = facts.language
    groups, at = language.groups, language.place_of("clip", "Clipped")
    if groups.astray == "ratio.clip":
        yield unexplained(
            "once the weights have moved, the tokens' weights follow no listed objective of the ratio", at
        )
        return
    formula = groups.formula
    slope, reused = formula.terms.slope, groups.stale.any()
    if slope.old is None or (slope.fault == NO_CLIP and not reused):
        if not reused:
            yield dialect("token-objective", "plain")
        yield inapplicable("the ratio is always 1, so no clip is at work")
    elif slope.fault:
        latent = "" if reused else "; it has no effect while each rollout is trained on once"
        yield failed(
            f"the objective's slope in the ratio is not the clipped one{latent}",
            slope.fault,
            at,
            advisory=not reused,
        )
    else:
        yield dialect("ratio-level", slope.level)
        yield from _limits(facts, formula)


def _limits(facts: Facts, formula: Formula) -> Notes:
    groups, slope = facts.language.groups, formula.terms.slope
    low, high = slope.limits[:2]
    of = groups.weights.of
    advantage = np.where(groups.masks.kept & groups.rows[of], formula.advantage.values[of], 0.0)
    signs = {" with a positive advantage": advantage > 0, " with a negative advantage": advantage < 0}
    sides = {f"above {number(high)}": slope.ratio > high, f"below {number(low)}": slope.ratio < low}
    if slope.form == "cispo":
        signs = {"": np.abs(advantage) > 0}
    met = {
        f"no ratio{sign} was {side}": (signs[sign] & sides[side]).any()
        for side in list(sides)[: 1 if slope.form == "cispo" else 2]
        for sign in signs
    }
    if not all(met.values()):
        yield unchecked(next(reason for reason, seen in met.items() if not seen))
    if not any(met.values()):
        return
    yield dialect("token-objective", slope.form)
    if slope.form == "cispo":
        yield measured("ratio_cap", high)
        yield passed(f"each token's ℓ is weighted by its ratio, held constant and capped at {number(high)}")
        return
    yield measured("clip_range", 1 - low)
    if not close(1 - low, high - 1):
        yield measured("clip_range_above", high - 1)
    words = f"the objective is min(ρ·A, clip(ρ, {number(low)}, {number(high)})·A)"
    requested = facts.options.get("clip_range")
    if requested and not (close(1 - low, requested) or close(high - 1, requested)):
        yield failed(f"the clip range was set to {requested}, and {words}")
    yield passed(words)
