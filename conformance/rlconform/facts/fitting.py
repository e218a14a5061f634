"""Exact linear explanations of observed numbers, where some rows may follow another rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlconform.facts.tolerances import ZERO

_SPARE_ROWS = 3  # beyond the unknowns: fewer would fit anything
_DRAWS = 160  # of rows to fit on; a formula that half of the rows obey is missed once in 10⁴
_MOST_ROWS = 256
_LEAST_SHARE = 6  # one row in so many must agree


@dataclass(frozen=True)
class Fit:
    coefficients: np.ndarray
    explained: np.ndarray  # which rows

    @property
    def share(self) -> float:
        return float(self.explained.mean())


def least_squares(features: np.ndarray, values: np.ndarray, tolerance: float) -> Fit:
    coefficients = np.linalg.lstsq(features, values, rcond=ZERO)[0]
    return Fit(coefficients, np.abs(features @ coefficients - values) <= tolerance)


def enough_rows(rows: int, unknowns: int) -> bool:
    return rows >= unknowns + _SPARE_ROWS


def _solvable(features: np.ndarray, values: np.ndarray) -> bool:
    finite = np.isfinite(features).all() and np.isfinite(values).all()
    return bool(finite) and enough_rows(len(np.unique(features, axis=0)), features.shape[1])


def exact_fit(features: np.ndarray, values: np.ndarray, tolerance: float) -> Fit | None:
    """A fit that leaves no row out."""
    fit = least_squares(features, values, tolerance) if _solvable(features, values) else None
    return fit if fit and fit.explained.all() else None


def consensus(features: np.ndarray, values: np.ndarray, tolerance: float) -> Fit | None:
    """The exact fit that most distinct rows agree on. Rows of one repeated value do not count as agreeing."""
    if (fit := exact_fit(features, values, tolerance)) or not _solvable(features, values):
        return fit
    distinct = np.unique(values, return_index=True)[1][:: 1 + len(values) // _MOST_ROWS]
    x, y, unknowns = features[distinct], values[distinct], features.shape[1]
    if len(y) < unknowns + _SPARE_ROWS:
        return None
    draws = np.random.default_rng(0).random((_DRAWS, len(y))).argsort(1)[:, :unknowns]
    candidates = (np.linalg.pinv(x[draws], rcond=ZERO) @ y[draws][..., None])[..., 0]
    agreeing = np.abs(candidates @ x.T - y) <= 2 * tolerance
    best = agreeing[agreeing.sum(1).argmax()]
    if best.sum() < max(unknowns + _SPARE_ROWS, len(y) // _LEAST_SHARE):
        return None
    coefficients = least_squares(x[best], y[best], tolerance).coefficients
    return Fit(coefficients, np.abs(features @ coefficients - values) <= tolerance)


def edge(is_past: Callable[[float], bool], furthest: float) -> float | None:
    """The distance beyond which `is_past` holds, if it does at `furthest`."""
    if not is_past(furthest):
        return None
    near, far = 0.0, furthest
    for _ in range(20):
        middle = (near + far) / 2
        near, far = (near, middle) if is_past(middle) else (middle, far)
    return round(far, 5)


def lowest_point(misfit: Callable[[float], float], low: float, high: float) -> float:
    """On ever finer grids, since a misfit is far from smooth."""
    for points in (41, *[7] * 11):
        grid = np.linspace(low, high, points)
        best = int(np.argmin([misfit(float(each)) for each in grid]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, points - 1)]
    return float(grid[best])


def columns(*parts: np.ndarray | float) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*parts), axis=-1).astype(float)
