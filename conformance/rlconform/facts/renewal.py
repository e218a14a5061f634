"""What advantages and value targets become when they are summed anew: with another λ, or newer values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.oracle import expected
from rlconform.facts.recursion import Recursion, Rollout
from rlconform.facts.rounds import Round
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import ADVANTAGE
from rlreference.returns import gae

_PASSES_BACK = 3  # new values are used within this many backward passes
_EXTREMES = 10  # of n rows in N, the greatest is among the top 10·N/n, but for a chance of e⁻¹⁰
_MOST_EXTREMES = 200
_FEWEST_MATCHED = 8
_ZOOMS = 6  # each finds another decimal of λ

Moved = tuple[np.ndarray, np.ndarray]  # how far each row's V(s) and V(s′) have moved


class Errors:
    """Each row's δ as the subject computed it. `sound` rows obey the spec; of the others nothing follows."""

    def __init__(self, rollout: Rollout, recursion: Recursion, sound: np.ndarray) -> None:
        self.rollout, self.recursion = rollout, recursion
        carried = np.where(rollout.inner, recursion.trace * rollout.after(recursion.advantages), 0.0)
        self.delta = np.where(sound, recursion.advantages - carried, np.nan)
        self._discount = np.where(sound, recursion.gamma * ~rollout.terminated, np.nan)

    def summed(self, terms: np.ndarray, decay: float | np.ndarray) -> np.ndarray:
        """GAE's sum of these terms, taken for δ; a column for each decay, if there are several."""
        rows, decays = self.rollout.episodes, np.reshape(decay, (-1, 1))
        deltas = np.broadcast_to(lookup(terms, rows, 0.0), (len(decays), *rows.shape))
        zeros, cut = np.zeros(deltas.shape), np.broadcast_to(decays[..., None] == 0, deltas.shape)
        sums = expected(gae, deltas, zeros, zeros, zeros > 0, cut, 1.0, decays)
        total = np.empty((len(terms), len(decays)))
        total[rows[rows >= 0]] = sums[:, rows >= 0].T
        return total if np.ndim(decay) else total[:, 0]

    def as_used(self) -> Recursion:
        """The sum of these δ that is nearest to the advantages in the loss, in any minibatch's units."""
        rollout, gamma, centre, reach = self.rollout, self.recursion.gamma, 0.5, 0.5
        for _ in range(_ZOOMS):
            lambdas = np.linspace(centre - reach, centre + reach, 21)
            sums, misfit = self.summed(self.delta, gamma * lambdas), np.zeros(len(lambdas))
            known = np.isfinite(sums[:, -1] + rollout.used)
            for group in np.unique(rollout.group[known]):
                x, y = (each[known & (rollout.group == group)] for each in (sums, rollout.used))
                x, y = x - x.mean(0), y - y.mean()
                misfit += np.nan_to_num(y @ y - (y @ x) ** 2 / (x * x).sum(0))
            centre, reach = float(lambdas[misfit.argmin()]), reach / 10
        return replace(
            self.recursion, trace=gamma * centre, advantages=self.summed(self.delta, gamma * centre)
        )

    def newer_values(self, current: Round, time: int) -> Iterator[Moved]:
        """How far V(s) and V(s′) had moved, as last computed before each of the latest backward passes."""
        rollout = self.rollout
        times = sorted(
            {t.backward.time for t in current.minibatches} | {t.backward.time for t in current.values}
        )
        next_obs = lookup(rollout.run.experience.next_obs, rollout.steps)
        for until in [each for each in times if each <= time][: -_PASSES_BACK - 1 : -1]:
            table = current.values_at(until)
            moved = table[rollout.obs] - rollout.value, lookup(table, next_obs, np.nan) - rollout.next_value
            yield np.nan_to_num(moved[0]), np.nan_to_num(moved[1])

    def change(self, value: np.ndarray, next_value: np.ndarray, decay: float) -> np.ndarray:
        """What these amounts of V(s) and V(s′) add to the sum of δ."""
        return self.summed(self._discount * np.nan_to_num(next_value) - value, decay)

    def rescaled(
        self, rows: np.ndarray, seen: np.ndarray, moved: Moved, decay: float, with_value: bool = False
    ) -> bool:
        """Whether `seen` is the sum under newer values, which a normaliser has also rescaled."""
        rollout, ones = self.rollout, np.ones(len(self.delta))
        of_rewards = self.summed(self.delta, decay) - self.change(rollout.value, rollout.next_value, decay)
        value = rollout.value + moved[0]
        of_values = self.change(value, rollout.next_value + moved[1], decay) + with_value * value
        features = columns(of_rewards, of_values, self.change(ones, ones, decay), 1)[rows]
        known = np.isfinite(features).all(1)
        fit = exact_fit(features[known], seen[known], 4 * ADVANTAGE * np.abs(seen).max())
        return fit is not None and bool((fit.coefficients[:2] > 0).all() and np.any(moved))


def drawn_from(pool: np.ndarray, values: np.ndarray) -> bool:
    """Whether `values` are some of the pool's in another order, under one positive scale and shift."""
    pool, values = np.sort(pool[np.isfinite(pool)]), np.unique(values[np.isfinite(values)])
    if min(len(pool), len(values)) < _FEWEST_MATCHED:
        return False
    count = min(_MOST_EXTREMES, _EXTREMES * len(pool) // len(values))
    least, greatest = (each.ravel() for each in np.meshgrid(pool[:count], pool[-count:]))
    fits = greatest - least > np.ptp(pool) / _EXTREMES
    for share in (values - values[0]) / np.ptp(values):
        least, greatest = least[fits], greatest[fits]
        mapped = least + share * (greatest - least)
        above = np.searchsorted(pool, mapped).clip(1, len(pool) - 1)
        gaps = np.minimum(np.abs(pool[above] - mapped), np.abs(pool[above - 1] - mapped))
        fits = gaps <= ADVANTAGE * np.abs(pool).max()
    return bool(fits.any())
