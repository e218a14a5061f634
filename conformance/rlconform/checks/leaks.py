"""actor.isolation and target.no-gradient: gradient that goes where its loss should not reach."""

from __future__ import annotations

from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.run import has_gradient
from rlconform.checks.reading.steps import Applied, applied_gradients
from rlconform.checks.sheet import Sheet, loss_at
from rlconform.evidence.recording import Backward


def check(
    reading: OffPolicy, strays: list[tuple[Applied, Backward]], actor_losses: list[Backward], sheet: Sheet
) -> None:
    _isolation(reading, strays, actor_losses, sheet)
    _no_gradient(reading, sheet)


def _isolation(
    reading: OffPolicy, strays: list[tuple[Applied, Backward]], actor_losses: list[Backward], sheet: Sheet
) -> None:
    critics = reading.critic_weights | {weight for call in reading.bootstrap_calls for weight in call.weights}
    for one, source in strays:
        if one.weight in critics and source in actor_losses:
            together = bool(reading.actor_weights & set(one.step.held))
            diagnosis = (
                "the actor's optimiser holding the critic too"
                if together
                else "clearing the critic's gradients before the actor's backward pass, not after it"
            )
            sheet.failed(
                "actor.isolation",
                "gradient of the actor's loss is applied to a critic",
                f"This matches {diagnosis}.",
                loss_at(source.place),
            )
    regressing = [update.backward for update in reading.critic_updates]
    for update in reading.actor_updates:
        valued = update.valuation.calls
        if update.backward in regressing and any(
            c.trainable and has_gradient(update.backward, c.head) for c in valued
        ):
            message = "the losses are summed, and the actor's term has gradient at the critic's weights"
            sheet.failed(
                "actor.isolation",
                message,
                "This matches not freezing the critic for the actor's term.",
                loss_at(update.backward.place),
            )
    applied = {source for one in applied_gradients(reading.run) for source in one.sources}
    if not applied.isdisjoint(actor_losses) and not sheet.broken("optim.fresh-gradients"):
        sheet.passed("actor.isolation", "no gradient of the actor's loss is applied to a critic")
    else:
        sheet.unchecked("actor.isolation", "no actor step with gradients of its own was seen")


def _no_gradient(reading: OffPolicy, sheet: Sheet) -> None:
    updates = [update for update in (*reading.critic_updates, *reading.value_updates) if update.bootstrap]
    if not updates:
        sheet.unchecked("target.no-gradient", "no network's output was found in the target")
        return
    applied = [(one.weight, source) for one in applied_gradients(reading.run) for source in one.sources]
    for update in updates:
        assert update.bootstrap is not None
        policy, backward = update.bootstrap.policy, update.backward
        reached = [
            c
            for c in (*update.bootstrap.calls, *(policy.calls if policy else ()))
            if has_gradient(backward, c.head)
        ]
        if reached:
            weights = {weight for call in reached if call.trainable for weight in call.weights}
            moves = any(weight in weights and source is backward for weight, source in applied)
            effect = "and is applied to their weights" if moves else "though no step applies it yet"
            message = f"the critic's gradient flows into the networks behind y, {effect}"
            sheet.failed(
                "target.no-gradient",
                message,
                "This matches a missing `no_grad()` or `detach()`.",
                loss_at(backward.place),
                advisory=not moves,
            )
    sheet.passed("target.no-gradient", "the critic's gradient stops at y")
