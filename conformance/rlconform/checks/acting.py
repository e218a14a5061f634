"""What reaches the environment: data.action-bounds, data.action-scale and explore.noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from gymnasium import spaces

from rlconform.checks.reading.action_map import ActionMap
from rlconform.checks.reading.fitting import columns
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.sheet import Sheet, matching, number

_SURE, _DOUBTFUL = 6.0, 3.0  # standard errors
_NEAR_BOUND = 0.8  # of half the range; tanh applied twice reaches 0.76, so noise may excuse no more
_SHORTCUT = "not mapping the policy's output onto each dimension's own bounds"
_CHOICES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NO_NOISE = np.zeros(0, dtype=int), np.zeros((0, 1)), np.zeros((0, 1))


@dataclass(frozen=True)
class Noise:
    """Exploration noise, in half ranges."""

    size: float
    correlated: bool


def check_bounds(run: Run, sheet: Sheet, *, unsquashed: bool) -> None:
    if run.bounds is None:
        _check_choices(run, sheet)
        return
    low, high = run.bounds
    pushed = list(run.recording.pushed.actions) if run.recording.pushed else []
    actions = np.vstack([run.experience.action, *pushed])
    excess = np.maximum(low - actions, actions - high).max(1)
    outside = excess > 1e-5 * (high - low).max()
    if outside.any():
        natural = outside[: len(run.experience.action)]
        when = (
            f"{int(natural.sum())} of {len(natural)} actions"
            if natural.any()
            else "with the policy's output saturated, actions"
        )
        worst = actions[excess[: len(natural) if natural.any() else None].argmax()]
        message = (
            f"{when} lay outside the space, such as {np.round(worst, 3)} for "
            f"bounds {np.round(low, 3)} to {np.round(high, 3)}"
        )
        beyond = excess[outside]
        diagnosis = (
            "not clipping after sampling or adding noise"
            if 2 * len(np.unique(beyond)) > len(beyond)
            else "clipping or scaling to other bounds than the space's"  # they pile up at one edge
        )
        sheet.failed(
            "data.action-bounds", message, f"This matches {diagnosis}.", run.stepped_at, advisory=unsquashed
        )
    elif np.isnan(actions).any():
        sheet.unchecked("data.action-bounds", "some actions were NaN")
    elif run.recording.pushed and not pushed and not sheet.holds("policy.acts"):
        sheet.unchecked("data.action-bounds", "the actions lay inside the space, but none was the policy's")
    else:
        sheet.passed(
            "data.action-bounds",
            f"all {len(actions)} actions lay inside the space" + ", a saturated policy's too" * bool(pushed),
        )


def _check_choices(run: Run, sheet: Sheet) -> None:
    space = run.action_space
    if not isinstance(space, _CHOICES):
        _without_bounds(run, "data.action-bounds", sheet)
        return
    actions = np.unique(run.experience.action, axis=0)
    whole = actions.astype(space.dtype)
    if (whole == actions).all() and all(
        space.contains(action.reshape(space.shape or ())) for action in whole
    ):
        sheet.passed("data.action-bounds", "every action was one of the space's choices")
    else:
        sheet.failed("data.action-bounds", "an action was not one of the space's choices", at=run.stepped_at)


def _without_bounds(run: Run, clause: str, sheet: Sheet) -> None:
    space = run.action_space
    if isinstance(space, _CHOICES):
        sheet.inapplicable(clause, "the actions are discrete")
    elif isinstance(space, spaces.Box) and not (space.bounded_below | space.bounded_above).any():
        sheet.inapplicable(clause, "the action space has no bounds")
    else:
        sheet.unchecked(clause, "the action space is not a bounded Box")


def check_reach(run: Run, noise: Noise | None, sheet: Sheet) -> None:
    """A saturated policy must act at the bounds."""
    if run.bounds is None:
        _without_bounds(run, "data.action-scale", sheet)
        return
    low, high = run.bounds
    stage = run.recording.pushed
    pushed = np.array(stage.actions if stage and stage.followed else [])
    if len(pushed) < 16:
        sheet.unchecked("data.action-scale", "the policy was not seen acting at the ends of its range")
        return
    relative = np.sort((2 * pushed - high - low) / (high - low), axis=0)
    lowest, highest = np.quantile(relative, [0.2, 0.8], axis=0)
    scatter = max(float(side.std(0).max()) for side in np.array_split(relative, 2))
    slack = 0.02 + (noise.size * (3 if noise.correlated else 1.2) if noise else 4 * scatter)
    span = (
        f"{np.round(np.quantile(pushed, 0.2, axis=0), 3)} to {np.round(np.quantile(pushed, 0.8, axis=0), 3)}"
    )
    if (highest < 1 - slack).any() or (lowest > slack - 1).any():
        centre, radius = (high + low) / 2, (high - low) / 2

        def spans(ends: np.ndarray | tuple) -> bool:
            expected = (np.clip(ends, low, high) - centre) / radius
            return np.allclose(np.clip([lowest, highest], -1, 1), expected, atol=slack)

        guesses = {
            "applying tanh twice": spans((centre - np.tanh(1) * radius, centre + np.tanh(1) * radius)),
            _SHORTCUT: any(map(spans, _shortcuts(low, high))),
        }
        message = (
            f"a saturated policy acts from {span}, and the space runs from "
            f"{np.round(low, 3)} to {np.round(high, 3)}"
        )
        sheet.failed("data.action-scale", message, matching(guesses), run.stepped_at)
    elif min(highest.min(), -lowest.max()) < _NEAR_BOUND:
        sheet.unchecked(
            "data.action-scale", "a saturated policy's actions scatter too widely to show its range"
        )
    else:
        sheet.passed("data.action-scale", "a saturated policy reaches both bounds of every dimension")


def _shortcuts(low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """The ends of the range that each usual misreading of the bounds gives."""
    centre, radius, sides = (high + low) / 2, (high - low) / 2, np.array([[-1.0], [1.0]])
    symmetric = [sides * size for size in (1, high, high[0], radius)]
    return [*symmetric, np.array([low[:1], high[:1]]), centre + sides * radius[0]]


def check_trained_range(reading: OffPolicy, sheet: Sheet) -> None:
    """The actor that is trained, the replay and the warm-up must agree on the range."""
    run, mapping = reading.run, reading.action_map
    if run.bounds is None:
        return
    if mapping is None or not reading.actor_passes:
        sheet.unchecked(
            "data.action-scale", "the trained actor's actions could not be set beside the stored ones"
        )
        return
    (low, high), policy = run.bounds, reading.actor_passes[0]
    lowest, highest, further = (mapping.to_env(policy.actions(policy.uniform(x))[0]) for x in (-40, 40, 80))
    bounded = np.allclose(highest, further)
    spans = partial(np.allclose, np.array([lowest, highest]), atol=2e-3 * (high - low).max())
    if bounded and not spans([low, high]):
        message = (
            f"the trained actor spans {np.round(lowest, 3)} to {np.round(highest, 3)} in the replay's "
            f"units, and the space {np.round(low, 3)} to {np.round(high, 3)}"
        )
        line, overshoots = policy.source.line, bool((lowest <= low).all() and (highest >= high).all())
        scaled_twice = (high + low) / 2 + np.array([low, high]) * (high - low) / 2
        guesses = {
            "scaling actions in one place and not in another": any(map(spans, ([[-1], [1]], scaled_twice))),
            _SHORTCUT: any(map(spans, _shortcuts(low, high))),
        }
        sheet.failed(
            "data.action-scale",
            message,
            matching(guesses),
            f"Action made at {line}." if line else "",
            advisory=overshoots and not run.told,
        )
    first_choice = next(
        (
            call.steps_before
            for call in run.calls
            if set(call.weights) <= reading.actor_weights and call.steps_before
        ),
        0,
    )
    warm_up = run.experience.action[: max(0, first_choice - len(np.unique(run.experience.env)))]
    asked_at_once = any(call.steps_before == 0 and (run.obs(call) >= 0).any() for call in run.calls[:8])
    remembered = run.experience.complete and not run.recording.forgot_calls
    random_start = len(warm_up) >= 40 and remembered and not asked_at_once
    if random_start and (np.ptp(warm_up, axis=0) < 0.6 * (high - low)).any():
        message = (
            f"{len(warm_up)} warm-up actions span only "
            f"{np.round(warm_up.min(0), 3)} to {np.round(warm_up.max(0), 3)}"
        )
        unit = np.clip([[-1], [1]], low, high)
        ends = [warm_up.min(0), warm_up.max(0)]
        unmapped = np.allclose(np.clip(ends, low, high), unit, atol=0.3)
        diagnosis = matching({"drawing them from [−1, 1] without mapping them": unmapped})
        sheet.failed("data.action-scale", message, diagnosis, run.stepped_at)


def check_noise(reading: OffPolicy, sheet: Sheet) -> Noise | None:
    run, mapping = reading.run, reading.action_map
    readable = mapping and run.bounds and reading.actor_passes
    steps, noise, greedy = _noise(reading, mapping) if mapping and readable else _NO_NOISE
    if len(steps) < 24:
        sheet.unchecked("explore.noise", "the trained actor chose too few of the actions seen")
        return None
    noisy = np.abs(noise).max(1) > 1e-5
    if noisy.sum() < 24:
        if run.told.get("exploration_noise") and not noisy.any():
            sheet.failed(
                "explore.noise",
                f"the noise was set to {run.told['exploration_noise']}, and {len(steps)} actions had none",
                at=run.stepped_at,
            )
        elif noisy.any():
            sheet.unchecked("explore.noise", "too few of the actor's actions had noise")
        elif run.told or _draws_inside(reading):
            sheet.inapplicable("explore.noise", "the actor's actions reach the environment without noise")
        else:  # it may be meant, or be noise on the actor's own weights
            message = (
                f"all {len(steps)} actions were the deterministic actor's own, with no noise to explore by"
            )
            sheet.failed("explore.noise", message, at=run.stepped_at, advisory=True)
        return None
    steps, noise, greedy = steps[noisy], noise[noisy], greedy[noisy]
    row_of = {step: row for row, step in enumerate(steps)}
    linked = [
        (row, row_of[step])
        for row, step in enumerate(lookup(run.experience.following, steps))
        if step in row_of
    ]
    before, after = np.array(linked if len(linked) >= 12 else list(pairwise(range(len(noise))))).T
    earlier, later = noise[before], noise[after]
    correlated = bool(np.corrcoef(*((part - part.mean(0)).ravel() for part in (earlier, later)))[0, 1] > 0.4)
    sheet.measured("exploration_noise", float(f"{np.sqrt(np.square(noise).mean()):.2g}"))
    sheet.measured("noise_process", "ornstein-uhlenbeck" if correlated else "independent")
    # An Ornstein–Uhlenbeck process wanders from zero for long; it is its new draws that must have mean zero.
    scores = (
        [_drift(earlier.ravel(), later.ravel())]
        if correlated
        else [_score(part) for part in (noise.ravel(), *noise.T)]
    )
    if max(np.abs(scores)) > _SURE:
        # The deviation over the mean, within what a few dozen draws allow.
        shape = np.nan if correlated else float(np.median(noise.std(0) / noise.mean(0)))
        diagnosis = matching(
            {
                "a uniform draw from [0, 1) in place of a normal one": noise.min() > -1e-5
                and (correlated or abs(shape - 3**-0.5) < 0.2),
                "passing the noise's scale as its mean": abs(shape - 1) < 0.35,
            }
        )
        message = f"over {len(noise)} actions the noise has mean {np.round(noise.mean(0), 3)}, in half ranges"
        sheet.failed("explore.noise", message, diagnosis, run.stepped_at)
    elif correlated and _follows(later, earlier, greedy[before]) > _SURE:
        message = "the noise is drawn towards the actor's previous action, so its mean is not zero"
        diagnosis = "This matches adding the action into the noise process's own state, in place."
        sheet.failed("explore.noise", message, diagnosis, run.stepped_at)
    elif max(np.abs(scores)) > _DOUBTFUL:
        sheet.unchecked(
            "explore.noise", "the noise may not have mean zero; too few actions were seen to tell"
        )
    else:
        sheet.passed(
            "explore.noise",
            f"the noise on {len(noise)} actions has mean {number(noise.mean())}, within chance of zero",
        )
    return Noise(float(np.sqrt(np.square(noise).mean(0)).max()), correlated)


def _draws_inside(reading: OffPolicy) -> bool:
    actor = reading.actor_passes[0].calls[0].network
    return any(call.training_mode for call in reading.run.calls if call.network == actor)


def _noise(reading: OffPolicy, mapping: ActionMap) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps after training began, how far each action lay from the actor's own, and that, in half ranges."""
    run, actor = reading.run, reading.actor_passes[0]
    assert run.bounds is not None
    outputs: dict[int, np.ndarray] = {}
    for call in run.calls_between(reading.critic_updates[0].backward.time, 1 << 62):
        if call.network == actor.calls[0].network:
            steps = run.steps(call)
            ahead = lookup(run.experience.time, steps) > call.head.time
            outputs.update(zip(steps[ahead].tolist(), call.table(call.head.value)[0][ahead], strict=True))
    if not outputs:
        return _NO_NOISE
    steps, (low, high) = np.array(list(outputs)), run.bounds
    greedy = mapping.to_env(actor.greedy(np.array(list(outputs.values()))))
    noise = (run.experience.action[steps] - greedy) / (high - low) * 2
    greedy = (2 * greedy - high - low) / (high - low)
    unclipped = (np.abs(greedy) < 0.6).all(1)
    return steps[unclipped], noise[unclipped], greedy[unclipped]


def _score(values: np.ndarray) -> float:
    return float(values.mean() / (values.std() + 1e-12) * np.sqrt(len(values)))


def _follows(later: np.ndarray, earlier: np.ndarray, action: np.ndarray) -> float:
    """The score of the action's weight in the next noise, beside that of the noise before it."""
    features = columns(action.ravel(), earlier.ravel())
    weights = np.linalg.lstsq(features, later.ravel(), rcond=None)[0]
    variance = (later.ravel() - features @ weights).var() * np.linalg.pinv(features.T @ features)[0, 0]
    return float(weights[0] / (np.sqrt(variance) + 1e-12))


def _drift(earlier: np.ndarray, later: np.ndarray) -> float:
    """The score of the new draws, with the most memory that the data allows: more memory hides more drift."""
    memory = np.polyfit(earlier, later, 1)[0]
    error = (later - memory * earlier).std() / (earlier.std() * np.sqrt(len(earlier)) + 1e-12)
    return _score(later - min(1.0, memory + 3 * error) * earlier)
