"""Runs PPO's checks in the order in which they rest on one another."""

from __future__ import annotations

from rlconform.checks import (
    acting,
    advantages,
    greedy,
    minibatches,
    noise_independence,
    optim,
    ratio,
    replay_data,
    surrogate,
    value_loss,
    who_acts,
)
from rlconform.checks.reading.on_policy import Round
from rlconform.checks.reading.steps import climbs
from rlconform.checks.sheet import Sheet, loss_at
from rlconform.evidence.recording import Backward


def check(rounds: list[Round], sheet: Sheet) -> None:
    run, first = rounds[0].run, rounds[0].minibatches[0]
    calls = [minibatch.calls[0] for current in rounds for minibatch in current.first_epoch]
    sampler = None
    with sheet.attempting("data.autoreset"):
        replay_data.report_rollout_resets(run, calls, sheet)
    with sheet.attempting("ppo.ratio policy data.transition"):
        sampler = ratio.check(rounds, sheet)
        greedy.check(rounds[0], sheet)
    with sheet.attempting("ppo.clip ppo.entropy"):
        if first.one_ratio_per_row:
            surrogate.check_clip(first, sheet)
            surrogate.check_entropy(first, sampler, sheet)
    with sheet.attempting("ppo.value"):
        value_loss.check(rounds[0], sheet)
    with sheet.attempting("gae ppo.alignment data.final-observation"):
        advantages.check(rounds, sheet)
    with sheet.attempting("ppo.minibatch ppo.kl-stop"):
        minibatches.check_coverage(rounds, sheet)
        minibatches.check_early_stop(rounds[0], sheet)
    with sheet.attempting("optim"):
        _steps(rounds, sheet)
    with sheet.attempting("data.action-bounds data.action-scale"):
        acting.check_bounds(run, sheet, unsquashed=sheet.dialect.get("policy-family") != "beta")
        acting.check_reach(run, None, sheet)
    with sheet.attempting("policy.acts explore.independent"):
        who_acts.check(run, sheet)
        noise_independence.check(run, sheet)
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
    head = first.calls[0].weights[-2:]
    if run.recording.optimiser_steps and (not run.steps_moving(head) or climbs(run, head)):
        sheet.failed(
            "ppo.clip",
            "no optimiser step moves the policy up the clipped objective",
            at=loss_at(first.backward.place),
        )
