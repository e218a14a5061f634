"""data.action-bounds and data.action-scale: the actions that reach the environment."""

from functools import partial

import numpy as np
from gymnasium import spaces

from rlconform.checks.compare import count_of, span
from rlconform.checks.data.transition import wrong_actions
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, passed, unchecked
from rlconform.evidence.source import located
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.run import RecordedRun
from rlconform.facts.tolerances import FEWEST_TO_CORRELATE, MAJORITY, SATURATING, SETTING, SOME, STORED, SURE
from rlconform.findings import Finding

_NEAR_BOUND = 0.8  # of half the range; tanh applied twice reaches 0.76, so noise may excuse no more
_SLACK = 0.02  # of half the range, beside the noise
_ENDS = (0.2, 0.8)  # the quantiles of pushed actions that stand for each side
_FEWEST_RANDOM = 40  # uniform draws, which span less than 60% of their range once in 10⁷
_FIRST_CALLS = 8
_SHARED = 1.5  # environments for each draw of noise
_SHORTCUT = "not mapping the policy's output onto each dimension's own bounds"


def _bounds(run: RecordedRun) -> tuple[np.ndarray, np.ndarray]:
    space = run.action_space
    if run.discrete:
        raise NotApplicable("the actions are discrete")
    if isinstance(space, spaces.Box) and not (space.bounded_below | space.bounded_above).any():
        raise NotApplicable("the action space has no bounds")
    if run.bounds is None:
        raise NotSeen("the action space is not a bounded Box")
    return run.bounds


@check("data.action-bounds")
def action_bounds(facts: Facts) -> Notes:
    facts.require_environment()
    run, stage = facts.run, facts.run.recording.pushed
    if run.discrete:
        yield _choices(run)
        return
    (low, high), pushed, taken = (
        _bounds(run),
        list(stage.actions) if stage else [],
        len(run.experience.action),
    )
    actions = np.vstack([run.experience.action, *pushed])
    excess = np.maximum(low - actions, actions - high).max(1)
    if (outside := excess > run.tolerance(STORED) * (high - low).max()).any():
        natural = outside[:taken].any()
        when = (
            f"{count_of(outside[:taken])} actions"
            if natural
            else "with the policy's output saturated, actions"
        )
        worst = np.round(actions[excess[: taken if natural else None].argmax()], 3)
        faults = {
            "not clipping after sampling or adding noise": 2 * len(np.unique(excess[outside]))
            > outside.sum(),
            "clipping or scaling to other bounds than the space's": True,  # they pile up at one edge
        }
        message = f"{when} lay outside the space, such as {worst} for bounds {span(low, high)}"
        yield failed(message, faults, run.stepped_at, advisory=_is_unsquashed(facts))
    elif np.isnan(actions).any():
        yield unchecked("some actions were NaN")
    elif stage and not pushed and not facts.acting:
        yield unchecked("the actions lay inside the space, but none was the policy's")
    else:
        yield passed(
            f"all {len(actions)} actions lay inside the space" + ", a saturated policy's too" * bool(pushed)
        )


def _choices(run: RecordedRun) -> Finding:
    space, actions = run.action_space, np.unique(run.experience.action, axis=0)
    assert space is not None
    whole = actions.astype(space.dtype)
    if (whole == actions).all() and all(
        space.contains(action.reshape(space.shape or ())) for action in whole
    ):
        return passed("every action was one of the space's choices")
    return failed("an action was not one of the space's choices", at=run.stepped_at)


def _is_unsquashed(facts: Facts) -> bool:
    if facts.has("rollouts"):
        return not facts.sampler or any(part.kind != "beta" for part in facts.sampler.parts)
    return facts.has("stochastic") and any(
        not each.flaw and not each.policy.squashed for each in facts.densities
    )


@check("data.action-scale", after=("critic.loss",))
def action_scale(facts: Facts) -> Notes:
    facts.require_environment()
    low, high = _bounds(facts.run)
    if facts.has("action-values"):
        if facts.replayed.second_mapping and (wrong := facts.replayed.wrong_actions) is not None:
            fault = "storing warm-up actions and the policy's actions in different units"
            yield failed(
                f"stored actions follow a second mapping {wrong_actions(facts, wrong)}",
                fault,
                facts.run.stepped_at,
            )
        yield from _trained_range(facts, low, high)
    yield from _reach(facts, low, high)


def _shortcuts(low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """The ends of the range that each usual misreading of the bounds gives."""
    centre, radius, sides = (high + low) / 2, (high - low) / 2, np.array([[-1.0], [1.0]])
    symmetric = [sides * size for size in (1, high, high[0], radius)]
    return [*symmetric, np.array([low[:1], high[:1]]), centre + sides * radius[0]]


def _trained_range(facts: Facts, low: np.ndarray, high: np.ndarray) -> Notes:
    """The actor that is trained, the replay and the warm-up must agree on the range."""
    mapping, actor = facts.networks.action_map, facts.networks.actor
    if mapping is None or actor is None:
        yield unchecked("the trained actor's actions could not be set beside the stored ones")
        return
    ends = mapping.to_env(actor.ends)
    bounded = np.allclose(actor.ends[1], actor.actions(actor.uniform(2 * SATURATING))[0])
    spans = partial(np.allclose, ends, atol=2 * SETTING * (high - low).max())
    if bounded and not spans([low, high]):
        scaled_twice = (high + low) / 2 + np.array([low, high]) * (high - low) / 2
        faults = {
            "scaling actions in one place and not in another": any(map(spans, ([[-1], [1]], scaled_twice))),
            _SHORTCUT: any(map(spans, _shortcuts(low, high))),
        }
        overshoots = (ends[0] <= low).all() and (ends[1] >= high).all()
        message = (
            f"the trained actor spans {span(*ends)} in the replay's units, and the space {span(low, high)}"
        )
        yield failed(
            message,
            faults,
            located("Action made", actor.source.line),
            advisory=overshoots and not facts.options,
        )
    warm_up = _warm_up(facts)
    if len(warm_up) >= _FEWEST_RANDOM and (np.ptp(warm_up, axis=0) < MAJORITY * (high - low)).any():
        ends = np.array([warm_up.min(0), warm_up.max(0)])
        unmapped = np.allclose(ends.clip(low, high), np.clip([[-1], [1]], low, high), atol=SOME)
        fault = {"drawing them from [−1, 1] without mapping them": unmapped}
        yield failed(f"{len(warm_up)} warm-up actions span only {span(*ends)}", fault, facts.run.stepped_at)


def _warm_up(facts: Facts) -> np.ndarray:
    """The actions before the actor was first asked, where the run's start is remembered."""
    run, experience = facts.run, facts.run.experience
    first = next(
        (call.steps_before for call in run.calls if facts.networks.is_actor(call) and call.steps_before), 0
    )
    asked_at_once = any(
        call.steps_before == 0 and (run.obs(call) >= 0).any() for call in run.calls[:_FIRST_CALLS]
    )
    remembered = experience.complete and not run.recording.forgot_calls and not asked_at_once
    return experience.action[: remembered * max(0, first - len(np.unique(experience.env)))]


def _reach(facts: Facts, low: np.ndarray, high: np.ndarray) -> Notes:
    """A saturated policy must act at the bounds."""
    noise = facts.noise if facts.has("deterministic") and facts.noise.measurable else None
    if noise and (noise.bias > SURE or noise.follows_action):
        return
    stage, centre, radius = facts.run.recording.pushed, (high + low) / 2, (high - low) / 2
    pushed = np.array(stage.actions if stage and stage.followed and not stage.one_sided else [])
    if len(pushed) < FEWEST_TO_CORRELATE:
        raise NotSeen("the policy was not seen acting at the ends of its range")
    relative = np.sort((pushed - centre) / radius, axis=0)
    lowest, highest = np.quantile(relative, _ENDS, axis=0)
    if noise:
        # Where environments share a draw, one alone may place a whole side.
        deviations = 4 if noise.sharers >= _SHARED else 3 if noise.correlated else 1.2
        slack = _SLACK + np.sqrt(np.square(noise.values).mean(0)).max() * deviations
    else:
        slack = _SLACK + 4 * max(side.std(0).max() for side in np.array_split(relative, 2))
    if (reach := min(highest.min(), -lowest.max())) < 1 - slack:

        def spans(ends: np.ndarray) -> bool:
            return np.allclose(
                np.clip([lowest, highest], -1, 1), (ends.clip(low, high) - centre) / radius, atol=slack
            )

        faults = {
            "applying tanh twice": spans(centre + np.tanh([[-1], [1]]) * radius),
            _SHORTCUT: any(map(spans, _shortcuts(low, high))),
        }
        message = (
            f"a saturated policy acts from {span(*np.quantile(pushed, _ENDS, axis=0))}, "
            f"and the space runs from {span(low, high)}"
        )
        yield failed(message, faults, facts.run.stepped_at)
    elif reach < _NEAR_BOUND:
        yield unchecked("a saturated policy's actions scatter too widely to show its range")
    else:
        yield passed("a saturated policy reaches both bounds of every dimension")
