"""target.smoothing: TD3's noise on the target action."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.policy_pass import PolicyPass
from rlconform.checks.sheet import Sheet, close, number

_CLAUSE = "target.smoothing"
_SATURATED, _HUGE = 40.0, 1e4


def noises(reading: OffPolicy) -> list[tuple[PolicyPass, np.ndarray]]:
    """For some updates, a′ less the action that the actor would make of the target actor's output."""
    if not reading.actor_passes:
        return []
    actor = reading.actor_passes[0]
    valuations = (update.bootstrap for update in reading.studied if update.bootstrap)
    policies = {
        v.policy.source: v.policy
        for v in valuations
        if v.policy and v.policy.calls[0].width == actor.calls[0].width
    }
    return [
        (p, p.action.value - actor.greedy(p.calls[0].table(p.heads[0].value)[0])) for p in policies.values()
    ]


def check(reading: OffPolicy, sheet: Sheet) -> None:
    found, told = noises(reading), reading.run.told
    if not found:
        sheet.unchecked(_CLAUSE, "the path from the target actor to a′ was not visible")
        return
    at, actor, policy = reading.studied[0].location, reading.actor_passes[0], found[0][0]
    low, high = (actor.actions(actor.uniform(side * _SATURATED))[0] for side in (-1, 1))
    half = (high - low) / 2
    batches = [noise / half for _, noise in found]
    noise = np.concatenate(batches)
    if np.abs(noise).max() < 1e-5:
        if told.get("target_noise") == 0:
            sheet.inapplicable(_CLAUSE, "the smoothing noise was set to 0")
        else:
            sheet.failed(
                _CLAUSE, f"a′ is the target actor's action, without noise, on all {len(noise)} rows", at=at
            )
        return
    for message, diagnosis in (*_dependence(batches), *_bounds(policy, low, high)):
        sheet.failed(_CLAUSE, message, diagnosis, at)
    if sheet.broken(_CLAUSE):
        return
    size, limit = _size_and_limit(policy, noise, half)
    sheet.measured("target_noise", float(np.median(size)))
    if limit is None:
        sheet.unchecked(
            _CLAUSE, "noise drawn outside torch never reached a limit, so its clipping was not seen"
        )
        return
    if (limit > 1.999).all():
        sheet.failed(
            _CLAUSE, "the noise is not clipped: a large draw moves a′ across the whole action range", at=at
        )
        return
    sheet.measured("target_noise_clip", float(np.median(limit)))
    for name, seen in (("target_noise", size), ("target_noise_clip", limit)):
        tolerance = 1e-3 if policy.noises else 0.15
        # Libraries state the noise in their own action units, which need not be half the range.
        units = [np.ones_like(half), half, *(half / one for one in half)]
        if name in told and not any(
            all(close(a, told[name], tolerance) for a in (seen * unit)[seen < 1.999]) for unit in units
        ):
            sheet.failed(
                _CLAUSE, f"{name} was set to {told[name]}, and a′ shows {number(np.median(seen))}", at=at
            )
    if not told and (limit < size).all():
        message = (
            f"noise of deviation {number(np.median(size))} is clipped at "
            f"{number(np.median(limit))}, so most draws are cut"
        )
        sheet.failed(_CLAUSE, message, "This matches clipping the draw before scaling it.", at, advisory=True)
    sheet.passed(_CLAUSE, "a′ has independent, clipped noise of mean zero and stays inside the bounds")


def _dependence(batches: list[np.ndarray]) -> list[tuple[str, str]]:
    noise, problems = np.concatenate(batches), []
    if all(np.median(np.abs(batch - np.median(batch, axis=0))) < 1e-6 for batch in batches):
        problems.append(
            ("every row of a batch gets the same noise", "This matches drawing one action's worth of noise.")
        )
    elif noise.shape[1] > 1 and abs(np.corrcoef(noise[:, 0], noise[:, 1])[0, 1]) > 0.9:
        problems.append(
            ("every action dimension gets the same noise", "This matches drawing noise of shape (B, 1).")
        )
    elif (
        len(batches) > 1
        and batches[0].shape == batches[1].shape
        and np.allclose(batches[0], batches[1], atol=1e-5)
    ):
        problems.append(("consecutive updates get the same noise", "This matches drawing the noise once."))
    elif abs(noise.mean()) > max(0.3, 6 / np.sqrt(noise.size)) * noise.std():
        one_sided = noise.min() > -1e-6
        problems.append(
            (
                f"the noise has mean {number(noise.mean())} of half the range",
                "This matches `rand` in place of `randn`." * int(one_sided),
            )
        )
    return problems


def _bounds(policy: PolicyPass, low: np.ndarray, high: np.ndarray) -> list[tuple[str, str]]:
    highest = policy.actions(policy.uniform(_SATURATED, _HUGE)).max(0)
    lowest = policy.actions(policy.uniform(-_SATURATED, -_HUGE)).min(0)
    slack = 1e-4 * (high - low)
    reach = (
        f"a′ spans {np.round(lowest, 3)} to {np.round(highest, 3)}; the actor "
        f"spans {np.round(low, 3)} to {np.round(high, 3)}"
    )
    if (highest > high + slack).any() or (lowest < low - slack).any():
        return [(reach, "This matches not clipping a′ to the action bounds.")]
    if (highest < high - slack).any() or (lowest > low + slack).any():
        return [(reach, "This matches clipping a′ to other bounds than each dimension's own.")]
    return []


def _size_and_limit(
    policy: PolicyPass, noise: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The noise's deviation and its clip for each dimension, in half ranges."""
    if policy.noises:
        size = (policy.actions(policy.uniform(0, 1e-3)) - policy.actions(policy.uniform(0)))[0] / 1e-3
        limits = [
            np.abs(
                policy.actions(policy.uniform(-side * _SATURATED, side * _HUGE))
                - policy.actions(policy.uniform(-side * _SATURATED))
            )[0]
            for side in (-1, 1)
        ]
        return np.abs(size) / half, np.maximum(*limits) / half
    largest = np.abs(noise).max(0)
    size = np.median(np.abs(noise), axis=0) / 0.6745
    if ((np.abs(noise) > largest - 1e-5).sum(0) > 1).any():
        return size, largest
    # The usual clip lies at 2.5 deviations; far beyond that, there is none.
    return size, np.full_like(half, np.inf) if (largest > 3.2 * size).all() and (
        largest > 0.55
    ).all() else None
