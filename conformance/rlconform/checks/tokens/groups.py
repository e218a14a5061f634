"""reward.pairing and group.*: from each completion's reward to its advantage."""

import numpy as np

from rlconform.checks.compare import count_of
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, measured, passed, unchecked, unexplained
from rlconform.checks.tokens.loss import stepped_uphill
from rlconform.checks.tokens.scoring import FOUNDATIONS
from rlconform.facts import Facts, NotSeen
from rlconform.facts.tokens.language import Language
from rlconform.facts.tolerances import GUESS
from rlconform.findings import Location

_AFTER = (*FOUNDATIONS, "ratio.old", "mask.outside", "mask.complete")


def _advantages_at(language: Language) -> Location:
    return language.place_of("deviation", "Rewards' deviation computed")


@check("reward.pairing", after=_AFTER)
def pairing(facts: Facts) -> Notes:
    language = facts.language
    if score := language.rewards.mispaired():
        message = f"{score.source} scores the completions of one prompt against different prompts' data"
        yield failed(
            message,
            "prompts that are repeated in one order, and their answers in another",
            score.place.located("Defined"),
        )
    groups = language.groups
    if groups.astray == "reward.pairing":
        yield failed(
            "completions are trained on the advantages that other completions earned", at=language.loss_at
        )
    if groups.formula.advantage.flipped:
        yield failed(
            "the loss makes completions with higher rewards less likely", "a flipped sign", language.loss_at
        )
    yield from stepped_uphill(facts)
    names = ", ".join(dict.fromkeys(score.source for score in language.rewards.scores if not score.outer))
    yield passed(f"each completion is trained on its own result of {names}")


@check("group.baseline", after=(*_AFTER, "reward.pairing"))
def baseline(facts: Facts) -> Notes:
    language = facts.language
    groups, at = language.groups, _advantages_at(language)
    if groups.astray == "group.baseline":
        message = (
            "the completions' weights are not their rewards less a listed baseline, "
            "or the reward has a part that was not seen"
        )
        yield unexplained(message, at)
    advantage, size = groups.formula.advantage, groups.rewards.group_size
    if not advantage.grouping.fault:  # one prompt may fill several groups
        size = min(size, max(map(len, advantage.grouping.members)))
    yield measured("group_size", size)
    if size != facts.options.get("group_size", size):
        yield failed(
            f"the group size was set to {facts.options['group_size']}, and each prompt has {size} completions"
        )
    if advantage.grouping.fault:
        yield failed(
            "a completion's baseline comes from other prompts' completions", advantage.grouping.fault, at
        )
    elif advantage.baseline == "none" and any(score.by_order for score in groups.rewards.scores):
        yield unchecked(
            "the numbers taken for rewards are trained on as they are, and may be advantages already"
        )
    elif advantage.baseline == "none":
        yield failed("no baseline is subtracted from the rewards", at=at, advisory=not facts.options)
    elif advantage.baseline == "batch" and size > 1:
        message = (
            f"each prompt has {size} completions, and the baseline is the mean over all prompts, "
            "as in REINFORCE++"
        )
        yield failed(message, "a mean over the batch, and not over the group", at, advisory=not facts.options)
    elif groups.formula.size_is_rewards and size > 1:
        yield passed("each advantage is the reward less the mean of its group, or of the rest of it")
    else:
        yield dialect("group-baseline", advantage.baseline)
        words = {
            "mean": "its group's mean",
            "leave-one-out": "the mean of the rest of its group",
            "batch": "the batch's mean",
        }
        yield passed(f"each advantage is the reward less {words[advantage.baseline]}")


@check("group.scale", after=(*_AFTER, "reward.pairing", "group.baseline"))
def scale(facts: Facts) -> Notes:
    language = facts.language
    groups, at = language.groups, _advantages_at(language)
    if groups.astray == "group.scale":
        yield unexplained("each group's advantages have a factor that is no listed deviation", at)
    advantage = groups.formula.advantage
    if advantage.scale_fault:
        yield failed(
            "advantages are not divided by the rewards' standard deviation", advantage.scale_fault, at
        )
    yield dialect("advantage-scale", advantage.scale)
    yield passed(
        "advantages are not scaled"
        if advantage.scale == "none"
        else f"advantages are divided by the {advantage.scale}'s deviation"
    )


@check("group.degenerate", after=(*FOUNDATIONS, "kl.gradient", "group.baseline"))
def degenerate(facts: Facts) -> Notes:
    language = facts.language
    rewards, at = language.rewards, _advantages_at(language)
    lost = np.array([use.row.backward in language.lost for use in language.matching.uses])
    even = (
        np.all(
            [rewards.by_prompt.each(np.ptp, np.nan_to_num(each)) == 0 for each in rewards.columns.values()], 0
        )
        if rewards.columns
        else None
    )
    if rewards.group_size == 1 and rewards.totals and (lost.any() or not language.has_gradient):
        yield failed(
            "each prompt has one completion, which is its own baseline, so nothing is learned", at=at
        )
        return
    if even is not None and (lost & even[rewards.of_use]).any():
        yield failed(
            "a group whose rewards are all equal makes the gradient NaN", "a deviation without ε", at
        )
        return
    groups = language.groups
    formula = groups.formula
    if formula.advantage.baseline in ("batch", "none"):
        yield passed(
            "groups of equal rewards are treated as any other, under a baseline that is not their own"
        )
        return
    rows = formula.advantage.even & (groups.rows if groups.holds_throughout else groups.fresh)
    if rows.any():
        if (wrong := rows & (groups.beside_kl > GUESS * groups.weights.greatest[~rows].mean())).any():
            yield failed(
                f"{count_of(wrong, rows)} completions have an advantage, "
                "though their group's rewards are equal",
                at=at,
            )
        yield passed(f"{rows.sum()} completions in groups of equal rewards have no advantage")
    elif language.leaves_out_even_groups:
        yield passed("groups of equal rewards are left out of training")
    else:
        raise NotSeen("no group had equal rewards")
