"""target.next-action, networks and twin-min: where the value inside a target comes from."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.bootstrap import Lesson, discrete_policies, next_observations
from rlconform.checks.reading.off_policy import CriticUpdate, OffPolicy, Valuation, is_critic
from rlconform.checks.reading.regression import Pull, Regression
from rlconform.checks.reading.run import lookup
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.sheet import Sheet, matching, number
from rlconform.evidence.graph import Call

_ONE_CRITIC = "V(s′) comes from one critic alone"
_DIP = 0.3  # small enough to stay inside a clip on returns
_JOINS = {
    "first": "the first twin alone",
    "last": "the second twin alone",
    "own": "each critic's own target twin",
    "mean": "the mean of the twins",
    "max": "the maximum over the twins",
    "lower on average": "the twin that is lower over the whole batch",
}


def check_networks(reading: OffPolicy, sheet: Sheet) -> None:
    update = next((update for update in reading.critic_updates if update.bootstrap), None)
    if update is None:
        sheet.unchecked("target.networks target.next-action", "no network's output was found in the target")
        return
    at, calls = update.location, reading.bootstrap_calls
    online = [call for call in calls if set(call.weights) <= reading.critic_weights]
    if online and _is_polyak_alias(online[0]):
        sheet.failed(
            "sync.separate",
            "a target critic is the online critic itself",
            "This matches assigning the network in place of a copy.",
            at,
        )
        sheet.unchecked("target.networks", "the target critic is the online one")
    elif online:
        sheet.failed(
            "target.networks",
            f"{len(online)} of the {len(calls)} networks behind V(s′) are the trained critics themselves",
            at=at,
        )
    elif reading.run.told and any(call.batch_statistics for call in calls):
        message = "the target critics normalise by each batch's own statistics"
        sheet.failed("target.networks", message, "This matches leaving them in training mode.", at)
    else:
        sheet.passed("target.networks", "V(s′) comes from networks that no loss regresses")
    if any(call.random for call in (*calls, *reading.critics)):
        sheet.dialect["target-dropout"] = "on" if any(call.random for call in calls) else "off"
    for update in reading.critic_updates:
        if update.bootstrap:
            _valued_at_next_state(reading, update, sheet, update.location)


def _is_polyak_alias(call: Call) -> bool:
    return all(weight.written_at for weight in call.weights if not weight.statistic)


def _valued_at_next_state(reading: OffPolicy, update: CriticUpdate, sheet: Sheet, at: str) -> None:
    run = reading.run
    own = run.obs(update.predictions[0])
    assert update.bootstrap is not None
    for call in update.bootstrap.calls:
        if len(run.obs(call)) == len(own) and (run.obs(call) == own)[own >= 0].mean() > 0.9:
            sheet.failed(
                "target.bellman",
                "the target critic is evaluated at s, not at s′",
                "This matches passing `obs` where `next_obs` was meant.",
                at,
            )


def policy_calls(valuation: Valuation) -> list[Call]:
    """The passes of a policy that chose the valued action, even if it went through numpy on the way."""
    run = valuation.run
    if valuation.policy:
        return valuation.policy.calls
    if valuation.action is None:
        return discrete_policies(valuation) if valuation.calls[0].width > 1 else []
    action, time = valuation.action.value, valuation.calls[0].head.time
    return [
        call
        for call in run.calls_between(0, time)[-8:]
        if not is_critic(run, call)
        and any(
            n.value.size == action.size and np.allclose(n.value.reshape(action.shape), action)
            for n in [call.head, *(call.head.descendants or ())]
        )
    ][-1:]


def check_next_action(reading: OffPolicy, lessons: list[Lesson], sheet: Sheet) -> None:
    run = reading.run
    studied = of_each_kind({lesson.update: None for lesson in lessons})
    valuations = (
        (lesson, valuation)
        for lesson in lessons
        if lesson.update.bootstrap
        for valuation in lesson.update.bootstrap.by_action
    )
    for lesson, valuation in valuations:
        update = lesson.update
        at, calls = update.location, policy_calls(valuation)
        choice = lesson.explanation.choice if lesson.explanation else ""
        if choice in ("best", "likeliest"):
            sheet.failed(
                "target.next-action",
                f"a′ is the {choice} action, not one drawn from the target policy",
                at=at,
            )
            continue
        if not calls:
            _action_without_policy(reading, update, valuation, sheet, at)
            continue
        chosen_at, own = run.obs(calls[0]), run.obs(update.predictions[0])
        online = all(set(call.weights) <= reading.actor_weights for call in calls)
        elsewhere = len(chosen_at) == len(own) and not run.same_rows(calls[0], valuation.calls[0])
        if (
            elsewhere
            and (chosen_at != lookup(run.experience.next_obs, lesson.span.last))[lesson.ordinary].mean() > 0.5
        ):
            diagnosis = (
                "This matches passing `obs` to the policy where `next_obs` was meant."
                if np.array_equal(chosen_at, own)
                else ""
            )
            sheet.failed(
                "target.next-action",
                "a′ is chosen for other observations than it is valued at",
                diagnosis,
                at,
            )
        elif not reading.actor_weights:
            sheet.unchecked("target.next-action", "no actor was trained, so the online one is not known")
        elif sheet.algorithm == "sac" and not online:
            sheet.failed(
                "target.next-action", "a′ comes from a copy of the actor, not from the online actor", at=at
            )
        elif sheet.algorithm == "sac" and valuation.policy and not valuation.policy.sampled:
            sheet.failed(
                "target.next-action", "a′ is not sampled", "This matches using the policy's mean action.", at
            )
        elif sheet.algorithm != "sac" and online and _is_polyak_alias(calls[0]):
            sheet.failed(
                "sync.separate",
                "the target actor is the online actor itself",
                "This matches assigning the network in place of a copy.",
                at,
            )
        elif sheet.algorithm != "sac" and online:
            sheet.failed(
                "target.next-action", "a′ comes from the online actor, not from the target actor", at=at
            )
        else:
            if update in studied:
                _same_mapping(reading, valuation, sheet, at)
            sheet.passed(
                "target.next-action", f"a′ comes from the {'online' if online else 'target'} actor at s′"
            )


def _action_without_policy(
    reading: OffPolicy, update: CriticUpdate, valuation: Valuation, sheet: Sheet, at: str
) -> None:
    experience, action = reading.run.experience, valuation.action
    if action is not None and reading.action_map and action.value.shape == update.actions.shape:
        following = lookup(experience.step_from, next_observations(update))
        for name, steps in (("the row's own action", update.steps), ("the logged next action", following)):
            same = reading.action_map.explains(action.value, experience.action[steps])[steps >= 0]
            if same.size and same.mean() > 0.8:
                sheet.failed("target.next-action", f"a′ is {name}, not a policy's choice at s′", at=at)
    sheet.unchecked("target.next-action", "a′ could not be traced to a pass of the policy")


def _same_mapping(reading: OffPolicy, valuation: Valuation, sheet: Sheet, at: str) -> None:
    """The target's policy must turn outputs into actions as the trained actor does."""
    policy = valuation.policy
    if not policy or not reading.actor_passes or sheet.algorithm in ("td3", "crr"):
        return  # TD3's noise comes between, and target.smoothing judges it
    actor = reading.actor_passes[0]
    if sheet.algorithm == "sac":
        if actor.noises:
            gap = np.abs(policy.actions(policy.uniform(0.4))[0] - actor.actions(actor.uniform(0.4))[0]).max()
        else:
            gap = 0.0
    else:
        gap = np.abs(
            policy.action.value - actor.greedy(policy.calls[0].table(policy.heads[0].value)[0])
        ).max()
    if gap > 1e-4:
        noisy = sheet.algorithm == "ddpg" and policy.noises
        message = (
            f"a′ differs by up to {number(gap)} from the action that the actor makes of the same outputs"
        )
        sheet.failed("target.next-action", message, "This matches adding noise to a′." if noisy else "", at)


def check_twin_min(reading: OffPolicy, lessons: list[Lesson], sheet: Sheet) -> None:
    explained = [
        lesson
        for lesson in lessons
        if lesson.explanation and lesson.update.bootstrap and abs(lesson.explanation.discount) > 1e-4
    ]
    if not explained:
        sheet.unchecked("target.twin-min", "the target could not be taken apart")
        return
    updates = list(dict.fromkeys(lesson.update for lesson in explained))
    at = updates[0].location
    twins = min(reading.count(update.bootstrap.calls) for update in updates if update.bootstrap)
    single = sheet.algorithm == "crr" and not reading.run.told.get("twin_critics", False)
    if twins == 1 and single and reading.count(reading.critics) == 1:
        sheet.inapplicable("target.twin-min", "there is one critic")
        return
    wrong = [one for one in explained if one.explanation and one.explanation.join != "min"]
    if twins == 1:
        sheet.failed("target.twin-min", _ONE_CRITIC, at=at)
    elif wrong:
        message = f"in {len(wrong)} of {len(explained)} batches V(s′) is not the minimum over the twins"
        guesses = {name: all(lesson.follows(join) for lesson in explained) for join, name in _JOINS.items()}
        sheet.failed("target.twin-min", message, matching(guesses), wrong[0].update.location)
    elif all(update.on_tape for update in updates):
        for update in of_each_kind(updates):
            _twin_min_on_crossing_values(reading, update, sheet)
    elif all(map(_cross, _by_critic(explained))):
        sheet.passed("target.twin-min", f"V(s′) is the minimum over {twins} critics that cross")
    else:
        sheet.unchecked(
            "target.twin-min", "one twin was lower on every row, and the target is computed outside torch"
        )


def _by_critic(lessons: list[Lesson]) -> list[list[Lesson]]:
    return [[one for one in lessons if one.critic == critic] for critic in {one.critic for one in lessons}]


def _cross(lessons: list[Lesson]) -> bool:
    """Whether no one twin would have given all these targets."""
    return not any(all(lesson.follows(join) for lesson in lessons) for join in ("first", "last"))


def _twin_min_on_crossing_values(reading: OffPolicy, update: CriticUpdate, sheet: Sheet) -> None:
    """Young twins seldom cross, so they are made to. Lowering all to the minimum must change nothing."""
    assert update.bootstrap is not None
    calls, shape = update.bootstrap.calls, update.bootstrap.values.shape
    critic_of = reading.identities(calls)
    size = (critic_of.max() + 1, shape[0] // len(critic_of), shape[1])

    def targets(values: np.ndarray) -> np.ndarray:
        parts = np.split(np.broadcast_to(values, size)[critic_of].reshape(shape), len(calls))
        fixed = {call.head: call.from_members(part) for call, part in zip(calls, parts, strict=True)}
        return Regression(Pull(update.backward, update.predictions, update.fixed | fixed)).target

    def gaps(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For each output that is regressed."""
        return np.nan_to_num(np.abs(one - other)).max(1)

    # An ensemble may take the minimum of some of its members.
    level = targets(np.zeros(size))
    felt = np.array([gaps(targets(-_DIP * one[:, None, None]), level) for one in np.eye(size[0])]) > 1e-6
    counted, crossing = felt.any(1), update.run.random.uniform(-_DIP, 0, size)
    if not counted.any():
        sheet.unchecked("target.twin-min", "the target did not respond to the critics' values")
    elif (felt.sum(0) == 1).any():
        sheet.failed("target.twin-min", _ONE_CRITIC, at=update.location)
    elif (gap := gaps(targets(crossing), targets(crossing[counted].min(0))).max()) > 1e-6:
        message = f"where the twins cross, the target is up to {number(gap)} away from that of their minimum"
        sheet.failed("target.twin-min", message, at=update.location)
    else:
        sheet.passed("target.twin-min", f"V(s′) is the minimum over {counted.sum()} critics, row by row")
