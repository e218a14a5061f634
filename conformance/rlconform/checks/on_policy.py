"""Runs PPO's checks in the order in which they rest on one another."""

from __future__ import annotations

from collections.abc import Iterable

from rlconform.checks import (
    acting,
    advantages,
    clip,
    drawn_actions,
    entropy,
    greedy,
    minibatches,
    noise_independence,
    optim,
    ratio,
    replay_data,
    value_loss,
    who_acts,
)
from rlconform.checks.reading.collection import Collection
from rlconform.checks.reading.on_policy import Minibatch, Round
from rlconform.checks.reading.run import Run
from rlconform.checks.reading.steps import climbs
from rlconform.checks.sheet import Sheet, loss_at
from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight


def check(rounds: list[Round], sheet: Sheet) -> None:
    run = rounds[0].run
    calls = [minibatch.calls[0] for current in rounds for minibatch in current.first_epoch]
    updates = [m for current in rounds for m in current.minibatches if m.one_ratio_per_row]
    sampler = None
    with sheet.attempting("data.autoreset"):
        replay_data.report_rollout_resets(run, calls, sheet)
    with sheet.attempting("ppo.ratio policy data.transition"):
        collections = [Collection(current) for current in rounds]
        ratio.check(collections, sheet)
        sampler = drawn_actions.check(collections, sheet)
        greedy.check(rounds[0], sheet)
    with sheet.attempting("ppo.clip"):
        clip.check(updates, sheet)
    with sheet.attempting("ppo.entropy"):
        entropy.check(updates, sampler, sheet)
    with sheet.attempting("ppo.value"):
        value_loss.check(rounds, sheet)
    with sheet.attempting("gae ppo.alignment data.final-observation"):
        advantages.check(rounds, sheet)
    with sheet.attempting("ppo.minibatch ppo.kl-stop"):
        minibatches.check_coverage(rounds, sheet)
        minibatches.check_early_stop(rounds[0], sheet)
    with sheet.attempting("optim"):
        _steps(rounds, sheet)
    with sheet.attempting("policy.acts explore.independent"):
        who_acts.check(run, sheet)
        noise_independence.check(run, sheet)
    with sheet.attempting("data.action-bounds data.action-scale"):
        acting.check_bounds(run, sheet, unsquashed=sheet.dialect.get("policy-family") != "beta")
        acting.check_reach(run, None, sheet)
    boundaries = ("gae.terminal", "gae.truncation", "gae.episode-cut", "gae.returns")
    sheet.excuse(
        "data.transition",
        "data.autoreset",
        "ppo.minibatch",
        "ppo.ratio",
        "ppo.value",
        "gae.recursion",
        *boundaries,
    )
    sheet.excuse("gae.recursion", *boundaries)
    sheet.excuse("gae.episode-cut", "data.final-observation")
    sheet.excuse("ppo.clip", "gae.normalise", "ppo.value")
    sheet.excuse("gae.terminal", "gae.truncation")
    sheet.excuse("ppo.alignment", "ppo.clip", "ppo.entropy")
    sheet.excuse("ppo.ratio", "ppo.clip", "ppo.entropy", "ppo.kl-stop", "gae.normalise")
    sheet.excuse("ppo.kl-stop", "ppo.minibatch")
    sheet.excuse("policy.sum-dims", "ppo.entropy", "ppo.kl-stop")
    sheet.excuse("gae.normalise", "ppo.entropy")


def _steps(rounds: list[Round], sheet: Sheet) -> None:
    run, first = rounds[0].run, rounds[0].minibatches[0]
    purposes: dict[Backward, optim.Purpose] = {}
    for current in rounds:
        for minibatch in current.minibatches:
            weights = {weight for call in minibatch.calls for weight in call.weights}
            values = {w for update in current.value_updates[:1] for w in update.call.weights}
            purposes[minibatch.backward] = optim.Purpose(
                "the policy's loss", weights | (set(minibatch.backward.accumulated) - values)
            )
        for update in current.value_updates:
            policy = {w for call in first.calls for w in call.weights}
            own = set(update.call.weights) | (set(update.backward.accumulated) - policy)
            purposes.setdefault(update.backward, optim.Purpose("the value loss", set())).trains.update(own)
    optim.check(run, purposes, sheet)
    _policy_is_stepped(first, sheet)
    for update in rounds[0].value_updates[:1]:
        _none_left_out(run, update.backward, update.call.weights, "ppo.value", sheet)


def _policy_is_stepped(minibatch: Minibatch, sheet: Sheet) -> None:
    run, heads = minibatch.run, [call.weights[-2:] for call in minibatch.calls]
    if run.recording.optimiser_steps and any(
        not run.steps_moving(head) or climbs(run, head) for head in heads
    ):
        what = "the policy" if len(heads) == 1 else "each output layer of the policy"
        message = f"no optimiser step moves {what} up the clipped objective"
        sheet.failed("ppo.clip", message, at=loss_at(minibatch.backward.place))
    weights = [*(weight for call in minibatch.calls for weight in call.weights), *minibatch.free_weights]
    _none_left_out(run, minibatch.backward, weights, "ppo.clip", sheet)


def _none_left_out(
    run: Run, backward: Backward, weights: Iterable[Weight], clause: str, sheet: Sheet
) -> None:
    """A SHOULD, since leaving a weight out of the optimiser is also a way to freeze it."""
    held = {weight for step in run.recording.optimiser_steps for weight in step.held}
    left = [w for w in dict.fromkeys(weights) if w in backward.accumulated and w not in held]
    if held and left:
        shapes = ", ".join(str(tuple(weight.tensor.shape)) for weight in left)
        message = f"the loss gives a gradient to weights that no optimiser steps, of shape {shapes}"
        sheet.failed(clause, message, at=loss_at(backward.place), advisory=True)
