"""How the rewards inside a target relate to those that the environment gave."""

from __future__ import annotations

import numpy as np

from rlconform.facts.run import RecordedRun, lookup
from rlconform.facts.tolerances import GUESS, MAJORITY, MOST, NEARLY_ALL

_SAME_SCALE = 2e-5  # a running deviation moves by more at each step
_FEWEST_UNPAID = 3
_FEWEST_JUMPS = 10  # to tell a drift from a scatter
_SMOOTH = 0.2  # the usual jump of log σ from one step to the next is far less
_YOUNG_JUMP = 3  # over n: the same for a deviation of only n returns
_NEWBORN = 2  # returns, whose deviation follows the reward itself
_LARGEST_DRIFT = 12  # over n: how far one return, five deviations out, moves a deviation of n returns
_NEIGHBOURS = 8


def drifts_like_normalisation(
    run: RecordedRun, steps: np.ndarray, given: np.ndarray, used: np.ndarray, tolerance: float
) -> bool:
    """Whether `used` is `given` over a positive deviation that changes slowly with time."""
    zero = given == 0
    if zero.sum() < _FEWEST_UNPAID or np.abs(used[zero]).max() > tolerance:
        return False
    distinct = np.unique(steps[~zero], return_index=True)[1]
    steps, given, scales = (each[~zero][distinct] for each in (steps, given, used / given))
    if len(steps) <= 1 or (scales <= 0).any():
        return False
    in_time = scales[np.argsort(steps)]
    usual = np.abs(in_time / np.median(scales) - 1) < _SAME_SCALE
    if usual.mean() > MAJORITY and usual[:3].any() and usual[-3:].any() and not usual.all():
        return False  # one scale holds from first to last, and some rows depart from it
    ages = _ages(run)[steps]
    steps, given, scales, ages = (each[ages > _NEWBORN] for each in (steps, given, scales, ages))
    # Each environment may have a normaliser of its own, or all may share one.
    orders = np.lexsort((steps, run.experience.env[steps])), np.argsort(steps)
    return len(steps) < _FEWEST_JUMPS or any(_is_smooth(scales[o], given[o], ages[o]) for o in orders)


def _ages(run: RecordedRun) -> np.ndarray:
    """For each step, how many its environment had taken by then."""
    env = run.experience.env
    ages = np.zeros(len(env))
    for each in np.unique(env):
        ages[env == each] = 1 + np.arange((env == each).sum())
    return ages


def _is_smooth(scales: np.ndarray, given: np.ndarray, ages: np.ndarray) -> bool:
    jumps, reward_jumps = np.diff(np.log(scales)), np.diff(np.log(np.abs(given)))
    # A scale that jumps with the reward itself is some other function of it, such as its sign.
    follows_reward = abs(np.corrcoef(jumps, reward_jumps)[0, 1]) > MOST
    allowed = np.maximum(_SMOOTH, _YOUNG_JUMP / np.minimum(ages[:-1], ages[1:]))
    return bool(np.median(np.abs(jumps) / allowed) < 1 and not follows_reward)


def drifting_scale(run: RecordedRun, steps: np.ndarray, scales: np.ndarray, step: int) -> tuple[float, float]:
    """The reward scale at one step, from the `scales` known at others, and how far it may be off."""
    env = run.experience.env
    own = env[steps] == env[step]
    if own.sum() <= 1:
        return float(np.median(scales)), np.inf
    count = np.cumsum(env == env[step])
    distance = np.abs(count[steps[own]] - count[step])
    nearest = np.argsort(distance)[:_NEIGHBOURS]
    near = scales[own][nearest]
    seen = min(count[step], count[steps[own][nearest[0]]])
    return float(near[0]), float(near[0] * _LARGEST_DRIFT * distance[nearest[0]] / seen + 3 * np.ptp(near))


def reward_clip(given: np.ndarray, used: np.ndarray, tolerance: float) -> float | None:
    """The limit, if `used` is on most rows a multiple of `given` clipped to one."""
    given, used = given[given != 0], used[given != 0]
    small = np.argsort(np.abs(given))[: len(given) // 5]
    if not len(small) or (scale := np.median(used[small] / given[small])) <= tolerance:
        return None
    limit = float(np.quantile(np.abs(used), MOST) / scale)
    explained = np.abs(used - scale * given.clip(-limit, limit)) <= 2 * tolerance
    cut = np.abs(given) > (1 + GUESS) * limit
    return limit if explained.mean() > NEARLY_ALL and cut.mean() > 1 - NEARLY_ALL else None


def displaced_rewards(run: RecordedRun, steps: np.ndarray) -> dict[str, np.ndarray]:
    """Those of neighbouring steps, which a faulty buffer may pair with these."""
    experience = run.experience
    before, after = (
        lookup(experience.step_to, lookup(experience.obs, steps)),
        lookup(experience.following, steps),
    )
    neighbours = {"the step before": before, "the step after": after}
    return {name: lookup(experience.reward, others, np.nan) for name, others in neighbours.items()}
