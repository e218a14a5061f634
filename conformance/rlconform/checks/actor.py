"""actor.objective and actor.entropy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlconform.checks import actor_gradient
from rlconform.checks.learning import learning_fault, outlasts_any_period
from rlconform.checks.reading.off_policy import ActorUpdate, OffPolicy, Valuation
from rlconform.checks.reading.policy_pass import PolicyPass
from rlconform.checks.reading.regression import Pull
from rlconform.checks.reading.run import has_gradient, lookup
from rlconform.checks.reading.steps import applied_gradients
from rlconform.checks.sheet import Sheet, loss_at, matching
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay

_ONE, _MINIMUM, _MEAN = "one critic alone", "the minimum over the twins", "the mean of the twins"


@dataclass(frozen=True)
class TemperatureUse:
    backward: Backward
    alpha: float


def check(reading: OffPolicy, sheet: Sheet) -> list[TemperatureUse]:
    """Returns the α of each actor loss that was read."""
    uses = []
    if not reading.actor_updates:
        _no_actor_update(reading, sheet)
    for update in reading.actor_updates:
        at, policy = loss_at(update.backward.place), update.valuation.policy
        _valued_action(reading, update.valuation, sheet, at)
        weights = _row_weights(reading, update, sheet, at) if policy else None
        if weights is None or policy is None:
            sheet.unchecked("actor.entropy", "the actor's objective could not be read")
            continue
        slope = _entropy_slope(update, weights, sheet, at) if sheet.algorithm == "sac" else None
        if slope is not None:
            uses.append(TemperatureUse(update.backward, float(slope.sum() / weights.sum())))
        actor_gradient.check(reading, update, policy, slope, sheet, at)
    if reading.actor_passes:
        _trained(reading, sheet)
        _at_next_states(reading, sheet)
    return uses


def _no_actor_update(reading: OffPolicy, sheet: Sheet) -> None:
    run = reading.run
    steps = len(run.steps_moving(reading.critics[0].weights))
    overdue = steps > 4 * run.told.get("policy_delay", 16) if run.told else outlasts_any_period(run)
    if overdue and not run.steps_moving(reading.actor_weights):
        sheet.failed("actor.objective", f"the actor was never trained in {steps} critic steps")
    elif reading.actor_weights:
        sheet.failed("actor.objective", "the actor's loss holds no critic's value of an action")
    sheet.unchecked("actor", "no actor update was seen")


def _trained(reading: OffPolicy, sheet: Sheet) -> None:
    run, losses = reading.run, [update.backward for update in reading.actor_updates]
    if not run.recording.optimiser_steps:
        sheet.unchecked("actor.objective", "no torch optimiser was stepped")
        return
    weights = reading.actor_passes[0].weights - reading.critic_weights
    clock = run.steps_moving(reading.critics[0].weights)
    if fault := learning_fault(run, "the actor", weights, losses, clock):
        sheet.failed("actor.objective", *fault, loss_at(losses[0].place))
    networks = {call.network for call in reading.actor_passes[0].calls}
    known = {*losses, *(update.backward for update in reading.critic_updates)}
    for one in applied_gradients(run):
        source = one.sources[-1]
        if one.weight in weights and source.time > losses[0].time and known.isdisjoint(one.sources):
            reached = (head.call for head in source.gradients if has_gradient(source, head))
            if any(call and call.network in networks for call in reached):
                message = "the actor is also stepped on a loss that holds no critic's value"
                sheet.unexplained("actor.objective", message, loss_at(source.place))


def _at_next_states(reading: OffPolicy, sheet: Sheet) -> None:
    """They are nearly the states of the batch, but lack each episode's first and include its last."""
    run, update = reading.run, reading.actor_updates[-1]
    obs = run.obs(update.valuation.calls[0])
    nearest = min(reading.critic_updates, key=lambda one: abs(one.backward.time - update.backward.time))
    after = lookup(run.experience.next_obs, nearest.steps)
    if len(after) == len(obs) and ((after == obs) & (obs >= 0)).mean() > 0.9:
        diagnosis, at = (
            "This matches passing `next_obs` where `obs` was meant.",
            loss_at(update.backward.place),
        )
        sheet.failed("actor.objective", "the actor is trained at s′, not at s", diagnosis, at, advisory=True)


def _valued_action(reading: OffPolicy, valuation: Valuation, sheet: Sheet, at: str) -> None:
    """The online critics must all value the policy's own action, at the observations it was chosen for."""
    run, calls, policy = reading.run, valuation.calls, valuation.policy

    def fail(message: str, diagnosis: str = "") -> None:
        sheet.failed("actor.objective", message, diagnosis, at)

    if policy is None:
        given = valuation.action.value if valuation.action else None
        replayed = any(np.array_equal(update.actions, given) for update in reading.critic_updates)  # type: ignore[arg-type]
        fail(
            "the critic is not given the policy's action", matching({"valuing the replayed action": replayed})
        )
        return
    targets = {call.network for call in reading.bootstrap_calls}
    for call in calls:
        if not set(call.weights) <= reading.critic_weights:
            which = (
                "the target critics, not the online ones"
                if call.network in targets
                else "a critic that no loss trains"
            )
            fail(f"the actor ascends {which}")
        if len(run.obs(policy.calls[0])) == len(run.obs(call)) and not run.same_rows(policy.calls[0], call):
            fail("the action is valued at other observations than it was chosen for")
    if any(other.policy is None for other in valuation.by_action) and reading.count(calls) == len(calls):
        fail("only some of the critics are given the policy's action")
    if sheet.algorithm == "sac" and not policy.sampled:
        fail("the valued action is not sampled", "This matches using the policy's mean action.")
    elif sheet.algorithm != "sac" and policy.noises and _is_noisy(policy):
        fail("noise is added to the action that the actor is trained on")


def _is_noisy(policy: PolicyPass) -> bool:
    return not np.array_equal(policy.actions(policy.uniform(0, 1)), policy.actions(policy.uniform(0)))


def _row_weights(reading: OffPolicy, update: ActorUpdate, sheet: Sheet, at: str) -> np.ndarray | None:
    """The weight of each row's value in the loss, if the objective is one that can be read further."""
    calls = update.valuation.calls

    def fail(message: str, diagnosis: str = "") -> None:
        sheet.failed("actor.objective", message, diagnosis and f"This matches {diagnosis}.", at)

    pull, critic_of = Pull(update.backward, calls), reading.identities(calls)
    crossing = reading.run.random.normal(size=(critic_of.max() + 1, pull.observed.shape[1]))
    ascent = np.zeros(crossing.shape)
    np.subtract.at(ascent, critic_of, pull(crossing[critic_of]))
    weights = ascent.sum(0)
    if not ascent.any():
        fail("no gradient of the loss reaches the critic's value", "detaching Q")
    elif (weights < 0).all():
        fail("the actor descends Q", "a flipped sign")
    elif not _proportional(weights, 1.0) and not _weighted_as_critic(reading, update, weights):
        if (weights > 0).all() and np.allclose(weights, -pull(pull.observed).sum(0)):
            sheet.unchecked("actor.objective", "rows carry weights that the critic's loss does not give them")
        else:
            extreme = (weights != 0).sum() == 1 and weights.argmax() in (
                *crossing.argmin(1),
                *crossing.argmax(1),
            )
            fail("rows do not count equally in the objective", "an extreme of the batch" * bool(extreme))
    else:
        _twins(reading, update, ascent / weights, crossing, sheet, at)
        return weights
    return None


def _proportional(values: np.ndarray, to: np.ndarray | float) -> bool:
    ratios = values / to
    return bool(np.ptp(ratios) <= 1e-6 * np.abs(ratios).max())


def _weighted_as_critic(reading: OffPolicy, update: ActorUpdate, weights: np.ndarray) -> bool:
    """Prioritised replay may correct both losses by the same importance weights."""
    run, valued = reading.run, update.valuation.calls[0]
    batches = (u for u in reading.critic_updates if run.same_rows(u.predictions[0], valued))
    own = (one.regression.curvature[0] for one in batches)
    return any(np.allclose(weights / weights.sum(), other / other.sum(), rtol=1e-4, atol=0) for other in own)


def _twins(
    reading: OffPolicy, update: ActorUpdate, shares: np.ndarray, crossing: np.ndarray, sheet: Sheet, at: str
) -> None:
    """`shares` are each critic's part in each row's objective, when their values are `crossing`."""
    twins, counted = reading.count(reading.critics), shares.any(1)
    values = crossing[counted]
    patterns = {
        _ONE: np.full(values.shape, len(values) == 1),
        _MINIMUM: values == values.min(0),
        "the maximum over the twins": values == values.max(0),
        _MEAN: np.full(values.shape, 1 / len(values)),
    }
    seen = next((name for name, pattern in patterns.items() if np.allclose(shares[counted], pattern)), "")
    allowed = {_MINIMUM if sheet.algorithm == "sac" else _ONE}
    if twins > 2 or any(call.random for call in reading.critics):
        allowed |= {_MINIMUM, _MEAN}  # as in REDQ and DroQ
    if seen not in allowed:
        message = f"the objective should be {_MINIMUM if sheet.algorithm == 'sac' else 'the first critic'}"
        sheet.failed("actor.objective", message, seen and f"This matches {seen}.", at)
    elif seen == _ONE and twins == 2 and _is_second(reading, update, int(counted.argmax())):
        message = "the objective should be the first critic"
        sheet.failed("actor.objective", message, "This matches the second critic alone.", at)


def _is_second(reading: OffPolicy, update: ActorUpdate, used: int) -> bool:
    calls = update.valuation.calls
    if len(reading.critics) == 1:
        return used == 1
    return calls[min(used, len(calls) - 1)].network == reading.critics[1].network


def _entropy_slope(update: ActorUpdate, weights: np.ndarray, sheet: Sheet, at: str) -> np.ndarray | None:
    """The loss's gradient at log π, if that is one multiple of each row's weight."""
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
    elif not _proportional(slope.ravel(), weights if slope.size == weights.size else 1.0):
        sheet.unexplained("actor.entropy", "log π has a different weight in each row", at)
    elif not policy.is_scored_by(log_prob):
        sheet.failed(
            "actor.entropy",
            "log π is that of another draw or pass than the action given to the critic",
            at=at,
        )
    else:
        return slope
    return None
