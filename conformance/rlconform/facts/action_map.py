"""How the actions that a learner works with map onto those that the environment received."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rlconform.facts.fitting import columns, consensus
from rlconform.facts.tolerances import ACTION, REPLAYED, STORED

Bounds = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ActionMap:
    """One positive scale and one shift for each dimension, then clipping to the bounds."""

    scale: np.ndarray
    shift: np.ndarray
    bounds: Bounds | None

    @classmethod
    def fitted(cls, own: np.ndarray, received: np.ndarray, bounds: Bounds | None) -> ActionMap | None:
        size = received.shape[1]
        usual = [cls(np.ones(size), np.zeros(size), bounds)]
        if bounds:
            usual.append(cls((bounds[1] - bounds[0]) / 2, (bounds[1] + bounds[0]) / 2, bounds))
        for candidate in usual:
            if candidate.explains(own, received).sum() * 2 > len(own):
                return candidate
        fits = []
        for x, y in zip(own.T, received.T, strict=True):
            inside = (y > y.min()) & (y < y.max())
            fit = consensus(columns(x, 1)[inside], y[inside], STORED * np.abs(y).max())
            if fit is None or fit.coefficients[0] < REPLAYED:
                return None
            fits.append(fit.coefficients)
        scale, shift = np.transpose(fits)
        return cls(scale, shift, bounds)

    def to_env(self, own: np.ndarray) -> np.ndarray:
        return own * self.scale + self.shift

    def from_env(self, received: np.ndarray) -> np.ndarray:
        return (received - self.shift) / self.scale

    def explains(self, own: np.ndarray, received: np.ndarray) -> np.ndarray:
        mapped = self.to_env(own)
        if self.bounds:
            mapped, received = mapped.clip(*self.bounds), received.clip(*self.bounds)
        return np.asarray((np.abs(mapped - received) <= ACTION * (self.scale + np.abs(received))).all(axis=1))


def rows_explained(
    candidates: Iterable[np.ndarray], received: np.ndarray, bounds: Bounds | None
) -> np.ndarray:
    """Which received actions are a map of the learner's own, by the candidate that accounts for most."""
    maps = ((own, ActionMap.fitted(own, received, bounds)) for own in candidates)
    matches = [mapping.explains(own, received) for own, mapping in maps if mapping]
    return max(matches, key=np.sum, default=np.zeros(len(received), dtype=bool))
