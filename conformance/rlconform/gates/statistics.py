"""Summaries of seeds' scores that assume nothing about their distribution. None, a crash, ranks lowest.

Under 16 seeds the interval around the IQM is their range, with the coverage that a range guarantees. From 16
it is a 95% Bayesian bootstrap, with one extra seed at infinity on either side.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Scores = Sequence[float | None]

CONFIDENCE = 0.95
_DRAWS = 4000
_FEWEST_TO_RESAMPLE = 16  # with fewer, the seed at infinity reaches the middle half in over 1% of draws


class Interval(NamedTuple):
    low: float | None  # None: unbounded
    high: float | None
    confidence: float


def ranked(scores: Scores) -> np.ndarray:
    """In ascending order, with −∞ for each crash."""
    return np.sort([-np.inf if score is None else score for score in scores])


def interquartile_mean(scores: Scores) -> float | None:
    """The mean without the lowest and highest quarters. None if a crash is among what is left."""
    return _finite(stats.trim_mean(ranked(scores), 0.25))


def interquartile_interval(scores: Scores) -> Interval:
    """Bounds on the interquartile mean of all the seeds that could have been run.

    That mean lies between the quartiles, so the range of n seeds holds it with probability at least
    1 − (¾)ⁿ − (¼)ⁿ, and a few seeds can promise no more. From 16 seeds on this is a 95% Bayesian bootstrap,
    made cautious by one more seed at whichever infinity widens it. A plain bootstrap covers far too little.
    """
    values, tail = ranked(scores), (1 - CONFIDENCE) / 2
    if len(values) < _FEWEST_TO_RESAMPLE:
        confidence = min(1 - 0.75 ** len(values) - 0.25 ** len(values), CONFIDENCE)
        return Interval(_finite(values[0]), _finite(values[-1]), math.floor(100 * confidence) / 100)
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), _DRAWS)
    shares = 2 * np.diff(weights.cumsum(1).clip(0.25, 0.75), prepend=0.25)
    low = np.quantile(_weighted(np.append(-np.inf, values), shares), tail, method="lower")
    high = np.quantile(_weighted(np.append(values, np.inf), shares), 1 - tail, method="higher")
    return Interval(_finite(low), _finite(high), CONFIDENCE)


def rate_bounds(successes: int, trials: int) -> tuple[float, float]:
    """Clopper–Pearson's lower and upper bounds, each of which holds with 95% confidence."""
    interval = stats.binomtest(successes, trials).proportion_ci(2 * CONFIDENCE - 1)
    return float(interval.low), float(interval.high)


def chance_of_ranking_so_low(scores: Scores, others: Scores) -> float:
    """The one-sided p-value of a permutation test on ranks, which holds where scores tie at a ceiling."""
    ranks = stats.rankdata(np.concatenate([ranked(scores), ranked(others)]))
    samples = ranks[: len(scores)], ranks[len(scores) :]
    test = stats.permutation_test(
        samples,
        lambda own, _, axis: own.sum(axis),
        alternative="less",
        n_resamples=20_000,
        batch=1000,
        random_state=0,
    )
    return float(test.pvalue)


def _weighted(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        sums = (np.where(shares > 0, values, 0.0) * shares).sum(1)
    return np.where(np.isnan(sums), np.inf, sums)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
