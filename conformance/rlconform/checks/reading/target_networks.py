"""Pairs each target network with the online one that it should follow, and traces its movement."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rlconform.checks.reading.fitting import columns, exact_fit
from rlconform.checks.reading.run import Run
from rlconform.evidence.graph import Call
from rlconform.evidence.weights import Weight


@dataclass(frozen=True)
class Gap:
    """The time between two optimiser steps, when targets are updated. Arrays are samples of weights."""

    time: int
    target: np.ndarray
    online: np.ndarray
    new_target: np.ndarray
    new_online: np.ndarray

    @property
    def moved(self) -> bool:
        return not np.array_equal(self.target, self.new_target)

    @property
    def rate(self) -> float:
        distance = self.online - self.target
        return float((self.new_target - self.target) @ distance / max(distance @ distance, 1e-30))

    @property
    def is_partial(self) -> bool:
        """Whether the elements that moved all follow one rate."""
        moved = self.new_target != self.target
        part = Gap(
            self.time, *(v[moved] for v in (self.target, self.online, self.new_target, self.new_online))
        )
        return not moved.all() and bool(part.follows(part.rate).all())

    def reversed(self) -> Gap:
        """As if the online network were the one that follows."""
        return Gap(self.time, self.online, self.target, self.new_online, self.new_target)

    def follows(self, tau: float) -> np.ndarray:
        """For each element, whether it moved as θ′ ← (1 − τ)θ′ + τθ, to within float32's rounding."""
        expected = tau * (self.online - self.target)
        rounding = 3e-7 * (np.abs(self.target) + tau * np.abs(self.online))
        return np.asarray(
            np.abs(self.new_target - self.target - expected) <= rounding + 2e-3 * np.abs(expected)
        )


@dataclass(eq=False)
class Pair:
    run: Run
    role: str  # "critic" or "actor"
    target: Call
    online: Call

    def matched(self, *, statistics: bool = False) -> list[tuple[Weight, Weight]]:
        pairs = zip(self.target.weights, self.online.weights, strict=True)
        return [(target, online) for target, online in pairs if target.statistic == statistics]

    @cached_property
    def shared(self) -> list[Weight]:
        return [
            target for target, online in self.matched() if target is online or target.shares_memory(online)
        ]

    def gaps(self, pairs: list[tuple[Weight, Weight]]) -> list[Gap]:
        steps = [
            s
            for s in self.run.recording.optimiser_steps
            if all(w in s.before for pair in pairs for w in pair)
        ]
        gaps = []
        for step, following in pairwise(steps if pairs else []):
            parts = [
                np.concatenate([values[pair[side]] for pair in pairs])
                for values in (step.after, following.before)
                for side in (0, 1)
            ]
            gaps.append(Gap(step.time, *parts))
        return gaps

    @cached_property
    def weight_gaps(self) -> list[Gap]:
        """Those in which the online network had moved away, so that following it could be seen."""
        gaps = self.gaps([pair for pair in self.matched() if pair[0] not in self.shared])
        return [gap for gap in gaps if np.abs(gap.online - gap.target).max() > 1e-6 or gap.rate > 0.5]

    @cached_property
    def initial_difference(self) -> float:
        """The largest difference before training, when first used or at the first optimiser step."""
        start = self.run.recording.optimiser_steps[0].before
        first_use = max(np.abs(t.first_value - o.first_value).max() for t, o in self.matched())
        first_step = max(
            np.abs(start.get(t, t.first_value) - start.get(o, o.first_value)).max() for t, o in self.matched()
        )
        return float(min(first_use, first_step))

    @property
    def mismatch(self) -> float:
        if self.initial_difference == 0:
            return 0.0
        moves = [gap for gap in self.weight_gaps if gap.moved][:3]
        return (
            self.initial_difference
            + 10
            - 9 * float(np.mean([gap.follows(gap.rate).mean() for gap in moves] or [0]))
        )


def scaling_drift(run: Run, network: Call) -> float | None:
    """How far the scale and shift between observations and a network's input moved while it trained.

    None unless both ends are exactly that, as when a batch is standardised after it is sampled.
    """
    batches = [c for c in run.calls if c.network == network.network and (run.obs(c) >= 0).sum() >= 16]
    maps = []
    for call in (batches[0], batches[-1]) if batches else ():
        rows = run.rows(call)
        assert rows is not None
        raw, seen = run.experience.observations[rows.obs[rows.obs >= 0]], rows.seen.value[rows.obs >= 0]
        fits = [exact_fit(columns(x, 1), y, 1e-5) for x, y in zip(raw.T, seen.T, strict=True)]
        if not all(fits):
            return None
        maps.append([fit.coefficients for fit in fits if fit])
    return float(np.ptp(maps, axis=0).max()) if maps else None


def _shapes(call: Call) -> list[tuple]:
    return [(weight.tensor.shape, weight.statistic) for weight in call.weights]


def pair_up(run: Run, role: str, targets: list[Call], online: list[Call]) -> list[Pair]:
    """Each target with the online network of its shape that it resembles most."""
    options = [Pair(run, role, t, o) for t in targets for o in online if _shapes(t) == _shapes(o)]
    pairs: list[Pair] = []
    for option in sorted(options, key=lambda pair: pair.mismatch):
        if not any(option.target is pair.target or option.online is pair.online for pair in pairs):
            pairs.append(option)
    return pairs
