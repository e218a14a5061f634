"""actor.objective, entropy and delay."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlconform.checks.reading.off_policy import ActorUpdate, OffPolicy
from rlconform.checks.reading.policy_pass import PolicyPass
from rlconform.checks.reading.regression import Pull
from rlconform.checks.reading.run import both_ends
from rlconform.checks.reading.steps import climbs
from rlconform.checks.sheet import Sheet, loss_at, number
from rlconform.evidence.graph import Node, Ref, calls_behind
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay


@dataclass(frozen=True)
class TemperatureUse:
    backward: Backward
    alpha: float


def check(reading: OffPolicy, sheet: Sheet) -> list[TemperatureUse]:
    """Returns the α of each actor loss that was read."""
    run, uses = reading.run, []
    if not reading.actor_updates:
        _no_actor_update(reading, sheet)
    for update in both_ends(reading.actor_updates, 2):
        at = loss_at(update.backward.place)
        weight = _ascends_the_right_critics(reading, update, sheet, at)
        policy = update.valuation.policy
        if weight is None or policy is None:
            sheet.unchecked("actor.entropy", "the actor's objective could not be read")
            continue
        slope = _entropy_slope(update, sheet, at) if sheet.algorithm == "sac" else None
        if slope is not None:
            uses.append(
                TemperatureUse(update.backward, float(slope.sum() / weight / len(policy.action.value)))
            )
        _gradient(update, policy, slope, sheet, at)
    if reading.actor_passes and run.recording.optimiser_steps:
        at = loss_at(reading.actor_updates[0].backward.place)
        if not run.steps_moving(reading.actor_passes[0].weights - reading.critic_weights):
            sheet.failed(
                "actor.objective", "no optimiser step ever moves the policy in the actor's loss", at=at
            )
        elif climbs(run, reading.actor_passes[0].weights):
            sheet.failed("actor.objective", "the optimiser moves the actor up its loss's gradient", at=at)
    return uses


def _no_actor_update(reading: OffPolicy, sheet: Sheet) -> None:
    steps = len(reading.run.steps_moving(reading.critic_weights))
    patience = 4 * reading.run.told.get("policy_delay", 16)
    if steps > patience and not reading.run.steps_moving(reading.actor_weights):
        sheet.failed("actor.objective", f"the actor was never trained in {steps} critic steps")
    elif reading.actor_weights:
        sheet.failed("actor.objective", "the actor's loss holds no critic's value of an action")
    sheet.unchecked("actor", "no actor update was seen")


def _ascends_the_right_critics(
    reading: OffPolicy, update: ActorUpdate, sheet: Sheet, at: str
) -> float | None:
    """The weight of one row's value in the loss, if the objective is one that can be read further."""
    run, valuation = reading.run, update.valuation
    calls, policy = valuation.calls, valuation.policy

    def fail(message: str, diagnosis: str = "") -> None:
        sheet.failed("actor.objective", message, diagnosis and f"This matches {diagnosis}.", at)

    if policy is None:
        fail(
            "the critic is not given the policy's action",
            "valuing the replayed action, or one that went through numpy",
        )
        return None
    if not all(set(call.weights) <= reading.critic_weights for call in calls):
        targets = {call.network for call in reading.bootstrap_calls}
        if any(call.network in targets for call in calls):
            fail("the actor ascends the target critics, not the online ones")
    if not run.same_rows(policy.calls[0], calls[0]) and len(run.obs(policy.calls[0])) == len(
        run.obs(calls[0])
    ):
        fail("the action is valued at other observations than it was chosen for")
    if sheet.algorithm == "sac" and not policy.sampled:
        fail("the valued action is not sampled", "using the policy's mean action")
    if (
        sheet.algorithm != "sac"
        and np.abs(policy.actions(policy.uniform(0, 1)) - policy.actions(policy.uniform(0))).max() > 0
    ):
        fail("noise is added to the action that the actor is trained on")

    pull = Pull(update.backward, calls)
    crossing = run.random.normal(size=pull.observed.shape)
    gradient = pull(crossing)
    per_row = -gradient.sum(0)
    weight = float(np.median(per_row))
    if not gradient.any():
        fail("no gradient of the loss reaches the critic's value", "detaching Q")
        return None
    if np.ptp(per_row) > 1e-6 * np.abs(per_row).max():
        if np.allclose(per_row, -pull(pull.observed).sum(0)) and (per_row > 0).all():
            sheet.unchecked("actor.objective", "rows carry weights of their own, as under prioritised replay")
            return None
        fail(
            "rows do not count equally in the objective",
            "a minimum or maximum over the batch" * int((per_row != 0).sum() == 1),
        )
        return None
    if weight < 0:
        fail("the actor descends Q", "a flipped sign")
        return None
    shares, twins = -gradient / weight, reading.count(reading.critics)
    patterns = {
        "the minimum over the twins": crossing == crossing.min(0),
        "the maximum over the twins": crossing == crossing.max(0),
        "the mean of the twins": np.full(crossing.shape, 1 / len(crossing)),
    }
    single = bool(np.isclose(shares.mean(1).max(), 1))
    seen = (
        "one critic alone" if single else next((n for n, p in patterns.items() if np.allclose(shares, p)), "")
    )
    wanted = "the minimum over the twins" if sheet.algorithm == "sac" else "one critic alone"
    if seen != wanted and not (twins > 2 and seen in ("the mean of the twins", "the minimum over the twins")):
        fail(f"the objective should be {'the first critic' if sheet.algorithm != 'sac' else wanted}", seen)
    elif sheet.algorithm == "td3" and twins == 2 and _is_second(reading, update, shares):
        fail("the objective should be the first critic", "the second critic alone")
    return weight


def _is_second(reading: OffPolicy, update: ActorUpdate, shares: np.ndarray) -> bool:
    calls = update.valuation.calls
    used = int(shares.mean(1).argmax())
    if len(reading.critics) == 1:
        return used == 1
    return calls[min(used, len(calls) - 1)].network == reading.critics[1].network


def _entropy_slope(update: ActorUpdate, sheet: Sheet, at: str) -> np.ndarray | None:
    """The loss's gradient at log π, if that is the same number for each row."""
    log_prob, policy = update.valuation.log_prob, update.valuation.policy
    assert policy is not None
    if log_prob is None:
        sheet.failed("actor.entropy", "the actor's loss holds no log π term", at=at)
        return None
    backward = update.backward
    slope = Replay(backward.losses, [log_prob]).gradients({}, backward.seeds)[log_prob]
    if not slope.any():
        sheet.failed(
            "actor.entropy",
            "no gradient of the loss reaches log π",
            "This matches detaching log π, or α = 0.",
            at,
        )
    elif np.ptp(slope) > 1e-6 * np.abs(slope).max():
        sheet.unexplained("actor.entropy", "log π has a different weight in each row", at)
    elif not _is_of_valued_action(log_prob, policy):
        sheet.failed(
            "actor.entropy",
            "log π is that of another draw or pass than the action given to the critic",
            at=at,
        )
    else:
        return slope
    return None


def _is_of_valued_action(log_prob: Node, policy: PolicyPass) -> bool:
    same_noise = {n for n in log_prob.origins if n.kind == "noise"} <= set(policy.noises)
    return not policy.noises or (same_noise and set(calls_behind(log_prob)) <= set(policy.calls))


def _gradient(
    update: ActorUpdate, policy: PolicyPass, slope: np.ndarray | None, sheet: Sheet, at: str
) -> None:
    """Autograd's gradient at the policy's outputs against the full derivative of the objective."""
    backward, calls = update.backward, update.valuation.calls
    entries = {entry for call in calls for entry in call.inputs if any(calls_behind(entry.ref.node))}
    if not all(entry in call.jacobians for call in calls for entry in call.inputs if entry in entries):
        sheet.failed(
            "actor.objective",
            "no gradient flows from Q back through the action",
            "This matches detaching the action, or `sample()` in place of `rsample()`.",
            at,
        )
        return
    if (
        any(call.batch_statistics for call in calls)
        and len(update.valuation.values) > 1
        and sheet.algorithm == "sac"
    ):
        sheet.unchecked(
            "actor.objective actor.entropy",
            "batch statistics in the twins mix the rows' gradients",
        )
        return
    refs, seeds = [], []
    for call in calls:
        pulled = call.members(backward.gradients.get(call.head, np.zeros(call.head.value.shape)))
        for entry, jacobian in call.jacobians.items():
            refs.append(entry.ref)
            seeds.append((jacobian * pulled.reshape(len(pulled), *[1] * (jacobian.ndim - 3), -1, 1)).sum(0))

    def derivative(outputs: list[Ref], weights: list[np.ndarray]) -> np.ndarray:
        return _by_row(policy, Replay(outputs, policy.heads, stop_gradients=False).gradients({}, weights))

    real, through_q = _by_row(policy, backward.gradients), derivative(refs, seeds)
    log_prob = update.valuation.log_prob
    entropy = derivative([log_prob.ref], [slope]) if log_prob and slope is not None else 0 * real
    if sheet.algorithm == "sac" and slope is None:
        sheet.unchecked("actor.objective", "cannot be judged in full while actor.entropy fails")
    elif _agree(real, through_q + entropy):
        sheet.passed(
            "actor.objective", "the actor's gradient is that of the online critic's value, through the action"
        )
        if slope is not None:
            sheet.passed("actor.entropy", "the actor's gradient is that of mean(α·log π − Q)")
    elif _agree(real, entropy):
        sheet.failed(
            "actor.objective",
            "the actor's gradient holds nothing from Q",
            "This matches detaching the action.",
            at,
        )
    elif (
        log_prob
        and slope is not None
        and _agree(
            real, through_q + _by_row(policy, Replay([log_prob.ref], policy.heads).gradients({}, [slope]))
        )
    ):
        sheet.failed(
            "actor.entropy",
            "part of log π's gradient is cut off",
            "This matches scoring a detached sample.",
            at,
        )
    else:
        off = np.linalg.norm(real - through_q - entropy) / np.linalg.norm(through_q + entropy)
        sheet.unexplained(
            "actor.objective",
            f"the actor's gradient is {off:.0%} away from its objective's: the loss holds another term",
            at,
        )


def _by_row(policy: PolicyPass, gradients: dict[Node, np.ndarray]) -> np.ndarray:
    parts = [
        call.table(gradients.get(call.head, np.zeros(call.head.value.shape)))[0] for call in policy.calls
    ]
    return np.concatenate(parts, axis=1)


def _agree(real: np.ndarray, expected: np.ndarray) -> bool:
    """Most rows must agree closely; in the rest, float32 may have lost 1 − tanh²."""
    errors = np.linalg.norm(real - expected, axis=1)
    return bool(
        (errors <= 2e-3 * np.linalg.norm(expected, axis=1) + 1e-4 * np.abs(expected).max()).mean() >= 0.8
    )


def check_delay(reading: OffPolicy, sheet: Sheet) -> float | None:
    """Returns the critic steps for each actor step."""
    run = reading.run
    critic = [step.time for step in run.steps_moving(reading.critics[0].weights)]
    actor = [step.time for step in run.steps_moving(reading.actor_weights)]
    if len(actor) < 3:
        sheet.unchecked("actor.delay", "fewer than three actor steps were seen")
        return None
    gaps = np.diff(np.searchsorted(critic, actor, side="right"))
    delay, told = float(gaps.mean()), run.told.get("policy_delay")
    regular = len(set(gaps)) == 1
    if sheet.algorithm == "sac":
        sheet.dialect["actor-schedule"] = "every-step" if gaps.max() <= 1 else "delayed"
    if sheet.algorithm == "td3" or gaps.max() > 1:
        sheet.measured("policy_delay", int(gaps.max()) if regular or gaps.min() == 0 else delay)
    at = run.steps_moving(reading.actor_weights)[0].place.sentence("Actor stepped")
    seen = f"the actor is stepped once for every {number(delay)} critic steps"
    if told is not None and sheet.algorithm == "td3" and (gaps != told).any():
        sheet.failed("actor.delay", f"the delay was set to {told}, and {seen}", at=at)
    elif told is None and delay <= 1.05:
        sheet.failed("actor.delay", "the actor is stepped with every critic step", at=at, advisory=True)
    elif told is None and gaps.max() > 2 and np.median(gaps) <= 1:
        message = f"the actor is stepped with every critic step in bursts, up to {gaps.max()} steps apart"
        sheet.failed("actor.delay", message, "This matches counting rounds or episodes, not updates.", at)
    elif told is None and delay < 1.9 and gaps.max() == 2:
        sheet.failed(
            "actor.delay",
            seen,
            "This matches skipping the actor on the steps that should train it.",
            at,
            advisory=True,
        )
    else:
        sheet.passed("actor.delay", seen)
    return delay
