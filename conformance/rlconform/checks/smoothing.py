"""target.smoothing: TD3's noise on the target action."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from rlconform.checks.reading.off_policy import CriticUpdate, OffPolicy
from rlconform.checks.reading.policy_pass import PolicyPass
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.sheet import Sheet, apart, close, matching, number

_CLAUSE = "target.smoothing"
_SATURATED, _HUGE = 40.0, 1e4
_NO_NOISE = 1e-6  # of half the range


def noises(reading: OffPolicy) -> list[tuple[PolicyPass, np.ndarray]]:
    """Each a′ less the action that the actor would make of the target actor's output."""
    if not reading.actor_passes:
        return []
    actor = reading.actor_passes[0]
    return [(p, p.action.value - _noiseless(p, actor)) for p in _choosers(reading, reading.critic_updates)]


def _noiseless(policy: PolicyPass, actor: PolicyPass) -> np.ndarray:
    return actor.greedy(policy.calls[0].table(policy.heads[0].value)[0])


def _choosers(reading: OffPolicy, updates: list[CriticUpdate]) -> list[PolicyPass]:
    width = reading.actor_passes[0].calls[0].width
    policies = (one.policy for u in updates if u.bootstrap for one in u.bootstrap.by_action)
    return list({p.action.value.tobytes(): p for p in policies if p and p.calls[0].width == width}.values())


def check(reading: OffPolicy, sheet: Sheet) -> None:
    found, told = noises(reading), reading.run.told
    if not found:
        sheet.unchecked(_CLAUSE, "the path from the target actor to a′ was not visible")
        return
    at, actor = reading.critic_updates[0].location, reading.actor_passes[0]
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
    actions = np.concatenate([policy.action.value for policy, _ in found])
    inside = np.abs(actions - (high + low) / 2) < (1 - 1e-4) * half
    policies = _choosers(reading, of_each_kind(reading.critic_updates))
    problems = _missing(noise, inside) or _dependence(batches)
    problems += [each for one in policies for each in _bounds(one, low, high)]
    for message, diagnosis in problems or [each for one in policies for each in _centre(one, actor, half)]:
        sheet.failed(_CLAUSE, message, diagnosis, at)
    for policy in [] if sheet.broken(_CLAUSE) else policies:
        _size(policy, noise, half, told, sheet, at)


def _size(
    policy: PolicyPass, noise: np.ndarray, half: np.ndarray, told: Mapping[str, Any], sheet: Sheet, at: str
) -> None:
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
            shown = apart(seen[np.abs(seen - told[name]).argmax()], told[name])[0]
            sheet.failed(_CLAUSE, f"{name} was set to {told[name]}, and a′ shows {shown}", at=at)
    if not told and (limit < size).all():
        message = (
            f"noise of deviation {number(np.median(size))} is clipped at "
            f"{number(np.median(limit))}, so most draws are cut"
        )
        sheet.failed(_CLAUSE, message, "This matches clipping the draw before scaling it.", at, advisory=True)
    sheet.passed(_CLAUSE, "a′ has independent, clipped noise of mean zero and stays inside the bounds")


def _missing(noise: np.ndarray, inside: np.ndarray) -> list[tuple[str, str]]:
    """At a bound, clipping may have taken the noise away. Elsewhere a draw of nearly zero is rare."""
    bare = (inside & (np.abs(noise) < _NO_NOISE)).sum(0)
    worst = int(bare.argmax())
    if bare[worst] <= max(3, 0.005 * len(noise)) or _is_one_sided(noise):
        return []
    where = f" in dimension {worst}" if bare.min() < bare.max() / 2 else ""
    return [(f"a′ has no noise{where} on {bare[worst]} of {len(noise)} rows", "")]


def _is_one_sided(noise: np.ndarray) -> bool:
    return bool(noise.min() > -_NO_NOISE or noise.max() < _NO_NOISE)


def _dependence(batches: list[np.ndarray]) -> list[tuple[str, str]]:
    noise, problems = np.concatenate(batches), []
    tied = [abs(np.corrcoef(one, other)[0, 1]) > 0.9 for one, other in combinations(noise.T, 2)]
    repeats = [a.shape == b.shape and np.isclose(a, b, atol=1e-5).mean() > 0.9 for a, b in pairwise(batches)]
    biased = np.abs(noise.mean(0)) > max(0.3, 6 / np.sqrt(len(noise))) * noise.std(0)
    if all(np.median(np.abs(batch - np.median(batch, axis=0))) < 1e-6 for batch in batches):
        drawn = np.ptp([np.median(batch) for batch in batches]) > 1e-5
        diagnosis = matching({"drawing one action's worth of noise": drawn})
        problems.append(("every row of a batch gets the same noise", diagnosis))
    elif tied and all(tied):
        problems.append(
            ("every action dimension gets the same noise", "This matches drawing noise of shape (B, 1).")
        )
    elif any(tied):
        problems.append(("some action dimensions get the same noise", ""))
    elif any(repeats):
        message = "consecutive updates get the same noise"
        problems.append((message, matching({"drawing the noise once": all(repeats)})))
    elif biased.any():
        uniform = (
            noise.min() > -_NO_NOISE
            and np.median(noise) > _NO_NOISE
            and close(np.median(noise), 2 * np.quantile(noise, 0.25), 0.2)
        )
        mean = noise.mean(0)[biased.argmax()]
        message = f"the noise has mean {number(mean)} of half the range"
        problems.append((message, matching({"`rand` in place of `randn`": uniform})))
    return problems


def _centre(policy: PolicyPass, actor: PolicyPass, half: np.ndarray) -> list[tuple[str, str]]:
    """With Gaussian draws of zero, nothing may be left but the action."""
    if not policy.noises or not all(node.name.startswith("randn") for node in policy.noises):
        return []
    quiet = policy.actions({node: np.zeros(node.value.shape) for node in policy.noises})
    gap = np.abs(quiet - _noiseless(policy, actor))
    message = f"with no noise drawn, a′ is still up to {number(gap.max())} from the target actor's action"
    return [(message, "")] if (gap > 1e-4 * np.abs(half)).any() else []


def _extremes(policy: PolicyPass, head: float) -> np.ndarray:
    """a′ under the largest draws of both signs, since noise may be added or subtracted."""
    return np.concatenate([policy.actions(policy.uniform(head, draw)) for draw in (-_HUGE, _HUGE)])


def _bounds(policy: PolicyPass, low: np.ndarray, high: np.ndarray) -> list[tuple[str, str]]:
    highest = _extremes(policy, _SATURATED).max(0)
    lowest = _extremes(policy, -_SATURATED).min(0)
    slack = 1e-4 * (high - low)
    reach = (
        f"a′ spans {np.round(lowest, 4)} to {np.round(highest, 4)}; the actor "
        f"spans {np.round(low, 4)} to {np.round(high, 4)}"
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
            np.abs(_extremes(policy, head) - policy.actions(policy.uniform(head))[0]).max(0)
            for head in (-_SATURATED, _SATURATED)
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
