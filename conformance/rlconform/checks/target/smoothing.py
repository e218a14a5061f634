"""target.smoothing: the noise on the target action."""

from itertools import combinations, pairwise

import numpy as np

from rlconform.checks.compare import apart, number, span
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, measured, passed
from rlconform.evidence.source import located
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.dataflow import of_each_kind
from rlconform.facts.policy_pass import PolicyPass
from rlconform.facts.tolerances import (
    ACTION,
    MOST,
    NEARLY_ALL,
    REPLAYED,
    SATURATING,
    SETTING,
    SOME,
    STORED,
    SURE,
    close,
)
from rlconform.findings import Finding, Location

_HUGE = 1e4  # a draw that any clip cuts
_WHOLE_RANGE = 1.999  # half ranges
_MEDIAN_OF_NORMAL = 0.6745  # of its size
_SAMPLED_SIZE = 0.15  # the error of a deviation that is measured from draws
_BARE_SHARE, _BARE_ROWS = 0.005, 3  # that may have a draw of nearly zero
_FAR_TAIL, _USUAL_CLIP = 3.2, 0.55  # in deviations and in half ranges; the usual clip lies at 2.5 and 0.5


@check("target.smoothing", after=("data.action-scale", "actor.objective"))
def smoothing(facts: Facts) -> Notes:
    networks, terms = facts.networks, facts.terms.action_values
    if not networks.smoothing or not networks.actor:
        raise NotSeen("the path from the target actor to a′ was not visible")
    low, high = networks.actor.ends
    half, first = (high - low) / 2, networks.smoothing[0][0]
    batches = [noise / half for _, noise in networks.smoothing]
    noise, at = (
        np.concatenate(batches),
        located("Noise drawn", first.noises[0].line) if first.noises else terms[0].target_at,
    )
    if np.abs(noise).max() < facts.run.tolerance(STORED):
        if facts.options.get("target_noise") == 0:
            raise NotApplicable("the smoothing noise was set to 0")
        yield failed(f"a′ is the target actor's action, without noise, on all {len(noise)} rows", at=at)
        return
    actions = np.concatenate([policy.action.value for policy, _ in networks.smoothing])
    policies = networks.next_action_passes(term.bootstrap for term in of_each_kind(terms) if term.bootstrap)
    inside = np.abs(actions - (high + low) / 2) < (1 - ACTION) * half
    failures = [*filter(None, [_missing(noise, inside, at) or _dependence(batches, at)])]
    failures += filter(None, (_bounds(policy, low, high, at) for policy in policies))
    failures = failures or [*filter(None, (_centre(facts, policy, half, at) for policy in policies))]
    yield from failures or (note for policy in policies for note in _size(facts, policy, noise, half, at))


def _missing(noise: np.ndarray, inside: np.ndarray, at: Location) -> Finding | None:
    """At a bound, clipping may have taken the noise away. Elsewhere a draw of nearly zero is rare."""
    bare = (inside & (np.abs(noise) < REPLAYED)).sum(0)
    if (
        bare.max() <= max(_BARE_ROWS, _BARE_SHARE * len(noise))
        or noise.min() > -REPLAYED
        or noise.max() < REPLAYED
    ):
        return None
    where = f" in dimension {bare.argmax()}" if bare.min() < bare.max() / 2 else ""
    return failed(f"a′ has no noise{where} on {bare.max()} of {len(noise)} rows", at=at)


def _dependence(batches: list[np.ndarray], at: Location) -> Finding | None:
    noise = np.concatenate(batches)
    tied = [abs(np.corrcoef(one, other)[0, 1]) > NEARLY_ALL for one, other in combinations(noise.T, 2)]
    repeats = [
        a.shape == b.shape and np.isclose(a, b, atol=STORED).mean() > NEARLY_ALL for a, b in pairwise(batches)
    ]
    biased = np.abs(noise.mean(0)) > max(SOME, SURE / np.sqrt(len(noise))) * noise.std(0)
    if all(np.median(np.abs(batch - np.median(batch, axis=0))) < REPLAYED for batch in batches):
        drawn = np.ptp([np.median(batch) for batch in batches]) > STORED
        return failed(
            "every row of a batch gets the same noise", {"drawing one action's worth of noise": drawn}, at
        )
    if any(tied):
        message = (
            "every action dimension gets the same noise"
            if all(tied)
            else "some action dimensions get the same noise"
        )
        return failed(message, {"drawing noise of shape (B, 1)": all(tied)}, at)
    if any(repeats):
        return failed("consecutive updates get the same noise", {"drawing the noise once": all(repeats)}, at)
    if biased.any():
        quarter, median = np.quantile(noise, (0.25, 0.5))
        uniform = noise.min() > -REPLAYED and median > REPLAYED and close(median, 2 * quarter, 1 - MOST)
        message = f"the noise has mean {number(noise.mean(0)[biased.argmax()])} of half the range"
        return failed(message, {"`rand` in place of `randn`": uniform}, at)
    return None


def _extremes(policy: PolicyPass, head: float) -> np.ndarray:
    """a′ under the largest draws of both signs, since noise may be added or subtracted."""
    return np.concatenate([policy.actions(policy.uniform(head, draw)) for draw in (-_HUGE, _HUGE)])


def _bounds(policy: PolicyPass, low: np.ndarray, high: np.ndarray, at: Location) -> Finding | None:
    lowest, highest = _extremes(policy, -SATURATING).min(0), _extremes(policy, SATURATING).max(0)
    excess = np.concatenate([highest - high, low - lowest]) / np.tile(high - low, 2)
    faults = {
        "not clipping a′ to the action bounds": excess.max() > ACTION,
        "clipping a′ to other bounds than each dimension's own": True,
    }
    message = f"a′ spans {span(lowest, highest, 4)}; the actor spans {span(low, high, 4)}"
    return failed(message, faults, at) if np.abs(excess).max() > ACTION else None


def _centre(facts: Facts, policy: PolicyPass, half: np.ndarray, at: Location) -> Finding | None:
    """With Gaussian draws of zero, nothing may be left but the action."""
    if not policy.noises or not all(node.is_normal_draw for node in policy.noises):
        return None
    gap = np.abs(
        policy.actions({node: np.zeros(node.value.shape) for node in policy.noises})
        - facts.networks.noiseless(policy)
    )
    message = f"with no noise drawn, a′ is still up to {number(gap.max())} from the target actor's action"
    return failed(message, at=at) if (gap > ACTION * np.abs(half)).any() else None


def _size(facts: Facts, policy: PolicyPass, noise: np.ndarray, half: np.ndarray, at: Location) -> Notes:
    options, (size, limit) = facts.options, _size_and_limit(policy, noise, half)
    yield measured("target_noise", float(np.median(size)))
    if limit is None:
        raise NotSeen("noise drawn outside torch never reached a limit, so its clipping was not seen")
    if (limit > _WHOLE_RANGE).all():
        yield failed("the noise is not clipped: a large draw moves a′ across the whole action range", at=at)
        return
    yield measured("target_noise_clip", float(np.median(limit)))
    # Libraries state the noise in their own action units, which need not be half the range.
    units, tolerance = (
        [np.ones_like(half), half, *(half / one for one in half)],
        SETTING if policy.noises else _SAMPLED_SIZE,
    )
    for name, seen in (("target_noise", size), ("target_noise_clip", limit)):
        if name in options and not any(
            all(close(a, options[name], tolerance) for a in (seen * unit)[seen < _WHOLE_RANGE])
            for unit in units
        ):
            shown = apart(seen[np.abs(seen - options[name]).argmax()], options[name])[0]
            yield failed(f"{name} was set to {options[name]}, and a′ shows {shown}", at=at)
    if not options and (limit < size).all():
        message = (
            f"noise of deviation {number(np.median(size))} is clipped at {number(np.median(limit))}, "
            "so most draws are cut"
        )
        yield failed(message, "clipping the draw before scaling it", at, advisory=True)
    yield passed("a′ has independent, clipped noise of mean zero and stays inside the bounds")


def _size_and_limit(
    policy: PolicyPass, noise: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The noise's deviation and its clip for each dimension, in half ranges."""
    if policy.noises:
        size = (policy.actions(policy.uniform(0, 1 / _HUGE)) - policy.actions(policy.uniform(0)))[0] * _HUGE
        limits = [
            np.abs(_extremes(policy, head) - policy.actions(policy.uniform(head))[0]).max(0)
            for head in (-SATURATING, SATURATING)
        ]
        return np.abs(size) / half, np.maximum(*limits) / half
    largest, size = np.abs(noise).max(0), np.median(np.abs(noise), axis=0) / _MEDIAN_OF_NORMAL
    if ((np.abs(noise) > largest - STORED).sum(0) > 1).any():
        return size, largest
    return size, np.full_like(half, np.inf) if (
        largest > np.maximum(_FAR_TAIL * size, _USUAL_CLIP)
    ).all() else None
