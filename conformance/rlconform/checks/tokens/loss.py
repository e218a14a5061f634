"""loss.*: each token's share of a step's gradient, however the step is split."""

from collections import defaultdict

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, inapplicable, measured, passed, unexplained
from rlconform.checks.tokens.scoring import FOUNDATIONS
from rlconform.facts import Facts, NotSeen
from rlconform.facts.steps import climbs
from rlconform.facts.tokens.shares import TWICE_DIVIDED, UNDIVIDED
from rlconform.facts.tolerances import GUESS, close

_AFTER = (*FOUNDATIONS, "mask.outside", "mask.complete", "ratio.old", "optim.fresh-gradients")
_DEPENDS = "a step's gradient depends on how its rows are split"


def stepped_uphill(facts: Facts) -> Notes:
    run, network = facts.run, facts.language.all_rows[0].source.network
    if run.recording.optimiser_steps and (not run.steps_moving(network) or climbs(run, network)):
        at = run.recording.optimiser_steps[0].place.located("Stepped")
        yield failed("no optimiser step moves the policy down its loss", at=at)


@check("loss.share", after=(*_AFTER, "reward.pairing", "group.baseline"))
def share(facts: Facts) -> Notes:
    language = facts.language
    groups, at = language.groups, language.loss_at
    if groups.astray == "loss.share":
        yield unexplained("the tokens' shares of the loss follow no listed normaliser", at)
    formula = groups.formula
    for each in (formula.share, formula.kl_share):
        if each.fault and not each.of_split:
            yield failed("the loss is not averaged over the trained tokens alone", each.fault, at)
    form, size = formula.share.form, formula.scale
    yield dialect("normaliser", form)
    yield measured("normaliser", form)
    if not (close(size, 1) or formula.size_is_rewards):
        name, value = ("normaliser_length", 1 / size) if form == "constant" else ("loss_scale", size)
        yield measured(name, float(f"{value:.3g}"))
    yield passed(f"each token's share is the {form.replace('-', ' ')}'s")


@check("loss.accumulation", after=(*_AFTER, "group.baseline", "preference.loss"))
def accumulation(facts: Facts) -> Notes:
    language, in_step = facts.language, defaultdict(set)
    for row in language.rows:
        in_step[row.step].add(row.backward)
    yield from _discarded(facts)
    at, parts = language.loss_at, max(map(len, in_step.values()), default=0)
    if facts.has("groups"):
        found = language.groups.formula.share
        if found.of_split:
            yield failed(_DEPENDS, found.fault, at, advisory=found.advisory)
    elif facts.has("preferences", "reference") and (loss := language.preferences.loss):
        faults = {
            UNDIVIDED: close(loss.scale, parts, GUESS),
            TWICE_DIVIDED: close(loss.scale * parts, 1, GUESS),
            "a mean over each micro-batch's pairs, though they differ in number": loss.by_micro_batch,
        }
        if parts > 1 and any(faults.values()):
            yield failed(f"{_DEPENDS}; it is {number(loss.scale)} times the mean's", faults, at)
    elif parts > 1:
        raise NotSeen("the loss was not explained")
    yield (
        passed(f"{parts} micro-batches give the gradient of one batch")
        if parts > 1
        else inapplicable("each step has one backward pass")
    )


def _discarded(facts: Facts) -> Notes:
    applied = {source for one in facts.applied for source in one.sources}
    steps = facts.run.recording.optimiser_steps
    applying = {steps.index(one.step) for one in facts.applied}
    pulling = {row.backward for row in facts.language.rows if row.step in applying and row.moved.size}
    if lost := pulling - applied:
        message = f"the gradients of {len(lost)} of {len(pulling)} micro-batches never reach a step"
        yield failed(
            message, "`zero_grad()` before each of them", next(iter(lost)).place.located("Differentiated")
        )
