"""A cross-entropy on a fixed support: each row's target distribution, beside projections of the next one."""

from functools import cached_property

import numpy as np
import torch

from rlconform.evidence.replay import Replay
from rlconform.facts.oracle import expected
from rlconform.facts.outputs import atoms_of, covers_actions
from rlconform.facts.run import lookup
from rlconform.facts.spans import Span
from rlconform.facts.tolerances import BATCHED, ZERO
from rlconform.facts.value_terms import Regression
from rlreference.distributional import projection

_BISECTIONS = 40
_NEAR = 0.1  # of the gap between two atoms
_ROWS_FOR_DISCOUNT = 12


class Categorical:
    def __init__(self, term: Regression, critic: int, span: Span) -> None:
        assert term.call.atoms and term.call.atoms.support is not None and term.bootstrap
        self.term, self.support, self._critic = term, term.call.atoms.support, critic
        self._found, self._span = term.targets[critic], span
        tables = [atoms_of(call, {}) for call in term.bootstrap.calls]
        self._is_one_table = len({table.shape[1:] for table in tables}) == 1
        logits = np.concatenate(tables if self._is_one_table else tables[:1]).swapaxes(0, 1)
        self._next = expected(torch.softmax, logits.reshape(len(logits), -1, len(self.support)), -1)

    @property
    def readable(self) -> bool:
        return self._is_one_table and len(self._next) == len(self.means) and self.discount is not None

    @cached_property
    def means(self) -> np.ndarray:
        """Of each row's target. The search for a minimum tilts the logits, which only comes near it."""
        exact = self.seen @ self.support
        return np.where(np.abs(exact - self._found) < _NEAR * np.diff(self.support)[0], exact, self._found)

    @property
    def seen(self) -> np.ndarray:
        """(rows, atoms); NaN for a row without mass."""
        return self._fitted[1]

    @property
    def weight(self) -> np.ndarray:
        return self._fitted[0]

    @cached_property
    def _fitted(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's w and target, where the gradient at the logits is w·(softmax − target)."""
        term, spreads = self.term, [call.spread for call in self.term.predictions if call.spread]
        joined = [
            next(n for n in call.head.descendants or () if n.name == "atoms") for call in term.predictions
        ]
        taken = term.actions[:, 0].astype(int) if covers_actions(term.run, term.call) else 0
        replay, found = Replay(term.backward.losses, joined), []
        for size in (0.0, 1.0):
            logits = {node: term.run.random.normal(0, size, node.value.shape) for node in joined}
            for values in (logits, replay.gradients(logits, term.backward.seeds)):
                given = {s: values[n].reshape(s.value.shape) for s, n in zip(spreads, joined, strict=True)}
                table = np.concatenate([atoms_of(call, given) for call in term.predictions])
                found.append(table[self._critic, np.arange(len(self._found)), taken])
        flat, bent = (expected(torch.softmax, logits, -1) for logits in found[::2])
        weight = ((found[3] - found[1]) * (bent - flat)).sum(1) / np.square(bent - flat).sum(1)
        return weight, flat - found[1] / np.where(np.abs(weight) > ZERO, weight, np.nan)[:, None]

    @cached_property
    def discount(self) -> float | None:
        """From rows that were paid nothing, whose atoms only shrink towards zero."""
        experience, steps = self.term.run.experience, self.term.steps
        unpaid = lookup(experience.ordinary, self._span.last, False) & ~self._span.rewards.any(1)
        unpaid &= np.isfinite(self.means) & (self._share == 1)
        if len(self._next) != len(steps) or not len(rows := np.flatnonzero(unpaid)[:_ROWS_FOR_DISCOUNT]):
            return None
        discounts = np.nan_to_num(self.means[rows, None] / (self._next[rows] @ self.support))
        misfit = self._misfit(rows, discounts[..., None] * self.support)
        return float(np.median(discounts[np.arange(len(rows)), misfit.argmin(1)]))

    @property
    def _share(self) -> np.ndarray:
        """Of n steps, that each row spans."""
        return np.asarray(self._span.length / self._span.rewards.shape[1])

    def _misfit(self, rows: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """(rows, next distributions), as a share of the greatest probability."""
        due = expected(projection, self._next[rows], moved, self.support)
        seen = self.seen[rows, None]
        return np.asarray(np.nan_to_num(np.abs(due - seen).max(-1) / seen.max(-1), nan=np.inf))

    def _shifts(self, rows: np.ndarray, discount: np.ndarray) -> np.ndarray:
        """The reward with which each next distribution, clamped, would have the mean that was seen."""
        ends, shrunk = self.support[[0, -1]], discount[..., None] * self.support
        low, high = (np.full(self._next[rows].shape[:2], side * np.ptp(ends)) for side in (-1.0, 1.0))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            under = (self._next[rows] * (middle[..., None] + shrunk).clip(*ends)).sum(-1) < self.means[
                rows, None
            ]
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        return low

    def _best(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each row is from any projection, and the mean that the nearest had before its clamp."""
        assert self.discount is not None
        # A shorter row's discount is another clause's, so a projection by either will do.
        powers = [np.ones((len(rows), 1)), self._share[rows, None]][: 1 + (self._share < 1).any()]
        misfits, frees = [], []
        for discount in (abs(self.discount) ** power * np.sign(self.discount) for power in powers):
            shifts = self._shifts(rows, discount)
            misfits.append(self._misfit(rows, shifts[..., None] + discount[..., None] * self.support))
            frees.append(shifts + discount * (self._next[rows] @ self.support))
        misfit = np.hstack(misfits)
        ended = self._misfit(rows, self.means[rows, None, None] + np.zeros((1, 1, len(self.support))))[:, 0]
        free = np.hstack(frees)[np.arange(len(rows)), misfit.argmin(1)]
        return np.minimum(misfit.min(1), ended), np.where(ended < misfit.min(1), self.means[rows], free)

    @cached_property
    def wrong(self) -> np.ndarray:
        """The rows whose target is no projection, of a next distribution or of a reward alone."""
        rows, wrong = np.flatnonzero(np.isfinite(self.means)), np.isnan(self.means) & (self.term.steps >= 0)
        wrong[rows] = self._best(rows)[0] > 10 * BATCHED
        return np.asarray(
            wrong
            & ~(np.isnan(self.means) & lookup(self.term.run.experience.truncated, self.term.steps, False))
        )

    @cached_property
    def unclamped(self) -> np.ndarray:
        """Each row's mean target, had the support no edges. NaN where one holds all of the mass."""
        if not self.readable or self.discount is None:
            return self.means
        (low, high), means = self.support[[0, -1]], self.means.copy()
        shifts = means[:, None] - self.discount * self._next @ self.support
        past = (shifts + self.discount * high > high) | (shifts + self.discount * low < low)
        if len(rows := np.flatnonzero(past.any(1) | ((self._share < 1) & np.isfinite(means)))):
            means[rows] = self._best(rows)[1]
        return np.where(np.nan_to_num(self.seen[:, [0, -1]]).max(1) > 1 - BATCHED, np.nan, means)
