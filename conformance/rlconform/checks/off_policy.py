"""Runs the checks of SAC, TD3, DDPG and CRR in the order in which they rest on one another."""

from __future__ import annotations

from rlconform.checks import (
    acting,
    actor,
    bellman,
    critic,
    delay,
    leaks,
    new_rows,
    noise_independence,
    optim,
    replay_data,
    smoothing,
    squashed_policy,
    sync,
    target,
    temperature,
    twins,
    who_acts,
)
from rlconform.checks.reading.bootstrap import Lesson, lessons_of, steps_ahead
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.sheet import Sheet
from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight

_ACTING = "data.action-bounds data.action-scale explore"


def check_critics(reading: OffPolicy, sheet: Sheet) -> list[Lesson]:
    """Returns the lessons in which critics' values of a policy's actions are joined."""
    lessons: list[Lesson] = []
    rows = None
    with sheet.attempting("critic"):
        critic.check(reading, sheet)
        twins.check(reading, sheet)
    with sheet.attempting("target"):
        n = steps_ahead(reading.run, reading.critic_updates)
        lessons = lessons_of(reading.critic_updates, reading.critics, n)
        sheet.dialect["bootstrap"] = (
            "value-network" if reading.value_updates else "n-step" if n > 1 else "one-step"
        )
        if n > 1:
            sheet.measured("n_step", n)
        rows = bellman.check(reading.run, lessons, sheet)
    with sheet.attempting("data.transition data.autoreset data.final-observation data.fresh-batch"):
        replay_data.check(reading, lessons, rows, sheet)
    with sheet.attempting("target.networks target.next-action target.twin-min"):
        target.check_networks(reading, sheet)
        if reading.value_updates:
            lessons = lessons_of(reading.value_updates, reading.value_updates[0].predictions, 1)
            bellman.check_value_targets(lessons, sheet)
        target.check_next_action(reading, lessons, sheet)
        target.check_twin_min(reading, lessons, sheet)
    return lessons


def check_steps(reading: OffPolicy, actor_losses: list[Backward], sheet: Sheet) -> None:
    """The clauses about optimiser steps and target networks."""
    run, alpha = reading.run, temperature.temperature_weight(reading) if sheet.algorithm == "sac" else None
    roles: list[tuple[str, Backward, set[Weight]]] = [
        *(
            ("the critic's loss", u.backward, {w for c in u.predictions for w in c.weights})
            for u in reading.critic_updates
        ),
        *(
            ("the value loss", u.backward, {w for c in u.predictions for w in c.weights})
            for u in reading.value_updates
        ),
        *(("the actor's loss", backward, _policy_weights(reading, backward)) for backward in actor_losses),
    ]
    if alpha:
        roles += [
            ("the temperature's loss", backward, {alpha})
            for backward in temperature.temperature_losses(reading, alpha)
        ]
    purposes: dict[Backward, optim.Purpose] = {}
    for name, backward, weights in roles:
        purposes.setdefault(backward, optim.Purpose(name, set())).trains.update(weights)
    with sheet.attempting("optim actor.isolation target.no-gradient"):
        leaks.check(reading, optim.check(run, purposes, sheet), actor_losses, sheet)
    with sheet.attempting("sync actor.delay"):
        sync.check(reading, delay.check(reading, sheet), sheet)
        _step_order(reading, alpha, sheet)


def _policy_weights(reading: OffPolicy, backward: Backward) -> set[Weight]:
    shared = {weight for policy in reading.actor_passes[:1] for weight in policy.weights}
    free = {
        node.weight
        for node in backward.gradients
        if node.weight and node.weight is not temperature.temperature_weight(reading)
    }
    return reading.actor_weights | shared | free


def _step_order(reading: OffPolicy, alpha: Weight | None, sheet: Sheet) -> None:
    run = reading.run
    roles = {
        "critic": reading.critic_weights,
        "actor": reading.actor_weights,
        "temperature": {alpha} if alpha else set(),
    }
    first = {name: steps[0].time for name, weights in roles.items() if (steps := run.steps_moving(weights))}
    if {"critic", "actor"} <= set(first):
        summed = any(
            a.backward is c.backward for a in reading.actor_updates[:1] for c in reading.critic_updates
        )
        together = summed or first["critic"] == first["actor"]
        sheet.dialect["step-order"] = (
            "together" if together else "-".join(sorted(first, key=first.__getitem__))
        )


def check(reading: OffPolicy, sheet: Sheet) -> None:
    lessons = check_critics(reading, sheet)
    with sheet.attempting("policy.acts"):
        who_acts.check(reading.run, sheet, reading)
    in_actor: list[actor.TemperatureUse] = []
    with sheet.attempting("actor.objective actor.entropy"):
        in_actor = actor.check(reading, sheet)
    if sheet.algorithm == "sac":
        with sheet.attempting("policy"):
            squashed_policy.check(reading, sheet)
        with sheet.attempting("temperature target.entropy"):
            temperature.check(reading, lessons, in_actor, sheet)
    if sheet.algorithm == "td3":
        with sheet.attempting("target.smoothing"):
            smoothing.check(reading, sheet)
    check_steps(reading, [update.backward for update in reading.actor_updates], sheet)
    with sheet.attempting(_ACTING):
        _check_acting(reading, sheet)
    with sheet.attempting("data.new-rows"):
        new_rows.check(reading, sheet)
    excuse_consequences(sheet)


def _check_acting(reading: OffPolicy, sheet: Sheet) -> None:
    if reading.run.recording.log.offline:
        sheet.inapplicable(_ACTING, "the data is offline")
        return
    noise_independence.check(reading.run, sheet, None if sheet.algorithm == "sac" else reading)
    noise = None if sheet.algorithm == "sac" else acting.check_noise(reading, sheet)
    acting.check_bounds(reading.run, sheet, unsquashed=sheet.dialect.get("tanh-term") == "unsquashed")
    acting.check_trained_range(reading, sheet)
    if not sheet.broken("explore.noise"):
        acting.check_reach(reading.run, noise, sheet)


def excuse_consequences(sheet: Sheet) -> None:
    for cause in ("policy.squash", "policy.sum-dims"):
        sheet.excuse(
            cause, "temperature.target", "temperature.applied", "temperature.fixed", "temperature.loss"
        )
    sheet.excuse(
        "policy.sum-dims",
        "target.entropy",
        "actor.entropy",
        "target.bellman",
        "critic.loss",
        "actor.objective",
    )
    sheet.excuse("data.action-scale", "explore.noise", "target.smoothing")
    sheet.excuse("data.action-scale", "data.transition")
    sheet.excuse("policy.acts", "explore.noise")
    sheet.excuse("critic.all-trained", "sync.period", "target.bellman", "actor.objective")
    sheet.excuse("target.networks", "critic.all-trained")
    sheet.excuse("critic.all-trained", "sync.separate")
    sheet.excuse("actor.objective", "sync.separate")
    sheet.excuse("actor.isolation", "sync.period")
    sheet.excuse(
        "data.transition", "data.autoreset", "data.final-observation", "data.new-rows", "target.next-action"
    )
    sheet.excuse(
        "critic.loss",
        "target.bellman",
        "target.twin-min",
        "target.terminal",
        "target.truncation",
        "critic.all-trained",
    )
    sheet.excuse("actor.objective", "actor.entropy", "target.smoothing", "explore.noise")
    sheet.excuse("target.no-gradient", "optim.fresh-gradients", "sync.polyak")
