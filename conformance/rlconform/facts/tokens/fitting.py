"""Least squares of w = −a·s + b·k, on sums that are taken once for each completion."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlconform.facts.tokens.weights import TokenWeights

_COLLINEAR = 1e-9


class Fit(NamedTuple):
    advantage: int
    share: int
    x: float
    y: float  # 0 if it is lost in the tolerance


class Sums(NamedTuple):
    """Of products of w, s and k, in units of the tolerance. Those of s have a row for each sign of A."""

    tokens: np.ndarray
    ww: np.ndarray
    ws: np.ndarray
    wk: np.ndarray
    ss: np.ndarray
    sk: np.ndarray
    kk: np.ndarray

    @classmethod
    def of(cls, weights: TokenWeights, among: np.ndarray, slope: np.ndarray, penalty: np.ndarray) -> Sums:
        w, s, k = (
            np.where(among, each / weights.tolerance, 0.0) for each in (weights.weight, slope, penalty)
        )
        ws, ss, sk = (np.stack([weights.total(row) for row in s * other]) for other in (w, s, k))
        tokens, ww, wk, kk = map(weights.total, (among, w * w, w * k, k * k))
        return cls(tokens, ww, ws, wk, ss, sk, kk)

    def free(self) -> tuple[bool, np.ndarray]:
        """Whether each completion fits with an a and a b of its own, and that a where it is determined."""
        a, b = solved(self.ss, self.sk, self.kk, self.ws, self.wk)
        misfit = self.ww + a * self.ws - b * self.wk
        sign = misfit.argmin(0), np.arange(len(self.ww))
        determined = (self.ss > 0) & (
            (self.kk == 0) | (self.ss * self.kk - self.sk**2 > 1e-2 * self.ss * self.kk)
        )
        return bool((misfit[sign] <= self.tokens).all()), np.where(determined, a, np.nan)[sign]

    def fits(self, advantages: np.ndarray, shares: np.ndarray, kl_shares: np.ndarray) -> Iterator[Fit]:
        """Each advantage and share with a = x·c·A and b = y·c on every completion whose A is known."""
        known = np.isfinite(advantages) & (self.tokens > 0)
        values, negative = np.where(known, advantages, 0.0), advantages < 0
        ws, ss, sk = (np.where(negative, each[1], each[0]) for each in (self.ws, self.ss, self.sk))
        ww, wk, kk = (known * each for each in (self.ww, self.wk, self.kk))
        all_ws, all_wk = (values * ws) @ shares.T, wk @ kl_shares.T
        all_ss, all_kk = (values**2 * ss) @ (shares**2).T, kk @ (kl_shares**2).T
        x, y = solved(all_ss, (values * sk) @ (shares * kl_shares).T, all_kk, all_ws, all_wk)
        misfit = ww.sum(1, keepdims=True) + x * all_ws - y * all_wk
        in_all = (misfit <= (known * self.tokens).sum(1, keepdims=True)) & (x > 0)
        for row, column in np.argwhere(in_all).tolist():
            a, b = x[row, column] * shares[column] * values[row], y[row, column] * kl_shares[column]
            crossed = a * ws[row] - b * wk[row] - a * b * sk[row]
            if (ww[row] + 2 * crossed + a * a * ss[row] + b * b * kk[row] <= self.tokens).all():
                shows = (b * b * kk[row] > self.tokens).any()
                yield Fit(row, column, float(x[row, column]), float(y[row, column]) * bool(shows))


def solved(
    ss: np.ndarray, sk: np.ndarray, kk: np.ndarray, ws: np.ndarray, wk: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where s and k cannot be told apart, all goes to s."""
    determinant = ss * kk - sk**2
    both = determinant > _COLLINEAR * ss * kk
    a = np.where(both, (wk * sk - ws * kk) / determinant, np.where(ss > 0, -ws / ss, 0.0))
    b = np.where(both, (wk * ss - ws * sk) / determinant, np.where((ss == 0) & (kk > 0), wk / kk, 0.0))
    return a, b
