"""How the rewards inside a target relate to those that the environment gave."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.sheet import number

_SAME_SCALE = 2e-5
_LARGEST_DRIFT = 12  # over n: how far one return, five deviations out, moves a deviation of n returns
_NEIGHBOURS = 8


def drifts_like_normalisation(
    run: Run, steps: np.ndarray, given: np.ndarray, used: np.ndarray, tolerance: float
) -> bool:
    """Whether `used` is `given` over a positive deviation that changes slowly with time."""
    zero = given == 0
    if zero.sum() < 3 or np.abs(used[zero]).max() > tolerance:
        return False
    distinct = np.unique(steps[~zero], return_index=True)[1]
    steps, given, scales = (
        steps[~zero][distinct],
        given[~zero][distinct],
        (used[~zero] / given[~zero])[distinct],
    )
    if len(steps) < 2 or (scales <= 0).any():
        return False
    in_time = scales[np.argsort(steps)]
    usual = np.abs(in_time / np.median(scales) - 1) < _SAME_SCALE
    if usual.mean() > 0.6 and usual[:3].any() and usual[-3:].any() and not usual.all():
        return False  # one scale holds from first to last, and some rows depart from it
    order = np.lexsort((steps, run.experience.env[steps]))
    jumps, reward_jumps = np.diff(np.log(scales[order])), np.diff(np.log(np.abs(given[order])))
    # A scale that jumps with the reward itself is some other function of it, such as its sign.
    follows_reward = abs(np.corrcoef(jumps, reward_jumps)[0, 1]) > 0.8
    return bool(len(steps) < 10 or (np.median(np.abs(jumps)) < 0.2 and not follows_reward))


def drifting_scale(run: Run, steps: np.ndarray, scales: np.ndarray, step: int) -> tuple[float, float]:
    """The reward scale at one step, from the `scales` known at others, and how far it may be off."""
    env = run.experience.env
    own = env[steps] == env[step]
    if own.sum() < 2:
        return float(np.median(scales)), np.inf
    count = np.cumsum(env == env[step])
    distance = np.abs(count[steps[own]] - count[step])
    nearest = np.argsort(distance)[:_NEIGHBOURS]
    near = scales[own][nearest]
    seen = min(count[step], count[steps[own][nearest[0]]])
    return float(near[0]), float(near[0] * _LARGEST_DRIFT * distance[nearest[0]] / seen + 3 * np.ptp(near))


def clip_diagnosis(given: np.ndarray, used: np.ndarray, tolerance: float) -> str:
    """Empty unless `used` is, on most rows, a multiple of `given` clipped to some limit."""
    given, used = given[given != 0], used[given != 0]
    small = np.argsort(np.abs(given))[: len(given) // 5]
    if not len(small) or (scale := np.median(used[small] / given[small])) <= tolerance:
        return ""
    limit = float(np.quantile(np.abs(used), 0.8) / scale)
    explained = np.abs(used - scale * given.clip(-limit, limit)) <= 2 * tolerance
    clipped = explained.mean() > 0.9 and (np.abs(given) > 1.01 * limit).mean() > 0.1
    return f"This matches clipping rewards to ±{number(limit)}." if clipped else ""


@dataclass(frozen=True)
class Displacement:
    description: str
    rewards: np.ndarray


def displacements(run: Run, steps: np.ndarray) -> list[Displacement]:
    """Rewards of neighbouring steps, which a faulty buffer may pair with these."""
    experience = run.experience
    before = lookup(experience.step_to, lookup(experience.obs, steps))
    after = lookup(experience.following, steps)
    pairs = (("the step before", before), ("the step after", after))
    return [Displacement(name, lookup(experience.reward, others, np.nan)) for name, others in pairs]
