"""What the listed and the faulty objectives, and KL terms, would add to each token's weight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from rlconform.facts.clipping import NO_CLIP, Formula, wrong_objectives
from rlconform.facts.oracle import expected_slope
from rlconform.facts.tokens.scorings import Scoring
from rlconform.facts.tokens.weights import TokenWeights
from rlreference import grpo

_USUAL_LIMITS = ((0.8, 1.2), (0.8, 1.28))  # for a clip that is written without a clamp
_AT_LIMIT = 2e-5  # a ratio so near may be rounded to either side
_MOST_PAIRS = 8


@dataclass(frozen=True, eq=False)
class Source:
    """Another log-probability of every token."""

    scoring: Scoring
    temperature: float

    @property
    def log_prob(self) -> np.ndarray:
        return self.scoring.log_prob(self.temperature)


@dataclass(eq=False)
class Slope:
    """s: the objective's gradient at ℓ, for each unit of advantage."""

    form: str
    level: str
    ratio: np.ndarray
    objective: Formula | None = None
    old: Source | None = None
    limits: tuple[float, ...] = ()
    fault: str = ""

    @cached_property
    def by_sign(self) -> np.ndarray:
        """For a positive advantage, and for a negative one."""
        if self.objective is None:
            return np.ones((2, len(self.ratio)))
        sign = np.array([[1.0], [-1.0]]).repeat(len(self.ratio), 1)
        ratio = np.stack([self.ratio] * 2)
        return expected_slope(self.objective, ratio, sign) * ratio * sign

    @cached_property
    def doubtful(self) -> np.ndarray:
        return (np.abs(self.ratio[:, None] / np.array(self.limits) - 1) < _AT_LIMIT).any(1)


@dataclass(frozen=True, eq=False)
class Penalty:
    """k: the KL term's gradient at ℓ."""

    form: str
    gradient: Callable[[Slope], np.ndarray]
    reference: Source | None = None
    fault: str = ""


def ratios(weights: TokenWeights, kept: np.ndarray, old: Source) -> dict[str, np.ndarray]:
    gap = (weights.log_prob - old.log_prob) * kept
    total = weights.total(gap)[weights.of]
    mean = total / weights.total(kept).clip(1)[weights.of]
    return {
        level: np.exp(each.clip(-60, 60))
        for level, each in (("token", gap), ("sequence", mean), ("product", total))
    }


def _pairs(seen: Iterable[float]) -> list[tuple[float, float]]:
    """Of the numbers that something was clamped at: ratios, their distances from 1, or their logarithms."""
    small = [each for each in seen if -1 < each < 0]
    lows, highs = ([each for each in seen if low < each < high] for low, high in ((0, 1), (1, 20)))
    pairs = list(product(lows, highs))
    pairs += [
        (convert(low), convert(high))
        for low in small
        for high in lows
        for convert in (lambda x: 1 + x, math.exp)
    ]
    pairs = [*pairs[:_MOST_PAIRS], *((0.0, high) for high in highs), *((low, math.inf) for low in lows[:1])]
    return list(dict.fromkeys([*pairs, *_USUAL_LIMITS]))


def slopes(
    levels: dict[str, np.ndarray], old: Source, seen: list[float], log_prob: np.ndarray
) -> Iterator[Slope]:
    for (level, ratio), (low, high) in product(levels.items(), _pairs(seen)):
        slope = partial(Slope, level=level, ratio=ratio, old=old, limits=(low, high))
        bounds = {"low": low, "high": high}
        if low > 0 and high < math.inf:
            yield slope("clip", objective=partial(grpo.clipped_objective, **bounds))
            for cap in (each for each in seen if high < each < 20):
                yield slope(
                    "dual-clip",
                    objective=partial(grpo.dual_clipped_objective, **bounds, cap=cap),
                    limits=(low, high, cap),
                )
        # CISPO holds the clipped ratio constant, and weights ℓ by it.
        yield slope("cispo", objective=partial(grpo.cispo_objective, **bounds))
        for fault, objective in wrong_objectives(low, high).items():
            yield slope(
                "clip", objective=objective, fault=fault, limits=() if fault == NO_CLIP else (low, high)
            )
        if level == "token":
            own = ratio.clip(low, high) + ratio * log_prob * ((low < ratio) & (ratio < high))
            yield _given(slope("cispo", fault="a CISPO weight that is not held constant"), own)
    inverse = 1 / levels["token"]
    for low, high in _pairs(seen)[:1]:
        objective = partial(grpo.clipped_objective, low=low, high=high)
        inverted = Slope(
            "clip", "token", inverse, objective, old, (low, high), "a ratio of the old policy to the new"
        )
        yield _given(inverted, -inverted.by_sign)


def _given(slope: Slope, values: np.ndarray) -> Slope:
    slope.by_sign = np.broadcast_to(values, (2, len(slope.ratio)))
    return slope


def penalties(weights: TokenWeights, kept: np.ndarray, reference: Source) -> Iterator[Penalty]:
    log_prob, other = weights.log_prob, reference.log_prob
    other = np.where(kept, other, log_prob)
    of_k3, of_k2 = (expected_slope(form, log_prob, other) for form in (grpo.k3, grpo.k2))
    k3 = of_k2 - of_k3
    of_row = (weights.total(k3) / weights.total(kept).clip(1))[weights.of]

    def by_token(slope: Slope) -> np.ndarray:
        return ratios(weights, kept, slope.old)["token"] if slope.old else slope.ratio

    yield Penalty("k3", lambda _: of_k3, reference)
    yield Penalty("k2", lambda _: of_k2, reference)
    yield Penalty("ratio-k3", lambda slope: by_token(slope) * of_k2, reference)
    yield Penalty("k3", lambda _: of_k3 * (k3 < 10), reference)  # clamped, as in verl
    faults: dict[str, Callable[[Slope], np.ndarray]] = {
        "ℓ − ℓ_ref itself in the loss, whose gradient is 0 on average": lambda _: np.ones(len(log_prob)),
        "k3 with the policy and the reference swapped": lambda _: np.expm1(of_k2),
        "each token's KL multiplied by its whole row's ratio": lambda slope: slope.ratio * (of_k3 + of_row),
        "k3 with the wrong sign on its linear term": lambda _: of_k3 - 2,
    }
    yield from (Penalty("other", gradient, reference, fault) for fault, gradient in faults.items())
