"""How the weights of each minibatch were made of the rollout's advantages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlconform.facts.fitting import columns, least_squares
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.renewal import Errors, Moved, drawn_from
from rlconform.facts.rounds import Round
from rlconform.facts.tolerances import ADVANTAGE, FITTED, REPLAYED

_ANY_FIT = 2  # rows, which some scale and shift always explain


@dataclass(frozen=True)
class Weighting:
    term: Likelihood
    scale: float
    shift: float
    renewed: bool  # from newer values than the rollout's


class Alignment:
    def __init__(self, errors: Errors, *, right_targets: bool = True) -> None:
        """Of `right_targets`, what the present V leaves is an advantage too."""
        self._right_targets, self.errors, self.rollout = right_targets, errors, errors.rollout
        self.weightings: dict[Round, list[Weighting]] = {}
        self.stray: tuple[Round, Likelihood] | None = None  # the first that is weighted by something else
        self.compared = 0
        self._rescaled: list[Moved] = []  # behind the latest update whose values were also rescaled
        for current in self.rollout.rounds:
            self.weightings[current], raw = [], errors.recursion.advantages
            for term in current.minibatches:
                if (found := self._follow(current, term, raw)) is None:
                    self.stray = current, term
                    return
                raw = found

    def rows(self, current: Round, term: Likelihood) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rollout.rows_of(current, term.obs)
        known = (rows >= 0) & np.isfinite(term.weights)
        return rows[known], term.weights[known]

    def _follow(self, current: Round, term: Likelihood, latest: np.ndarray) -> np.ndarray | None:
        """The advantages that this minibatch uses: the `latest` that were seen, or recomputed ones."""
        errors, (rows, used) = self.errors, self.rows(current, term)
        for raw in self._candidates(current, term, latest):
            if (fitted := affine(raw[rows], used)) is not None and fitted[0] > 0:
                if (spare := int(np.isfinite(raw[rows]).sum()) - _ANY_FIT) > 0:
                    self.compared += spare
                    self.weightings[current].append(
                        Weighting(term, *fitted, raw is not errors.recursion.advantages)
                    )
                return raw
        for moved in (*self._rescaled, *errors.newer_values(current, term.backward.time)):
            if errors.rescaled(rows, used, moved, errors.recursion.trace):
                self._rescaled = [moved]
                return latest
        return None

    def _candidates(self, current: Round, term: Likelihood, latest: np.ndarray) -> Iterator[np.ndarray]:
        errors, rollout = self.errors, self.rollout
        yield latest
        for value, next_value in errors.newer_values(current, term.backward.time):
            if self._right_targets and np.isfinite(rollout.targets).any():
                yield rollout.residuals - value
            yield errors.recursion.advantages + errors.change(value, next_value, errors.recursion.trace)

    @property
    def renewed(self) -> bool:
        return bool(self._rescaled) or any(
            each.renewed for found in self.weightings.values() for each in found
        )

    @property
    def when(self) -> str:
        return (
            "after the first epoch, " if self.stray and self.stray[1] not in self.stray[0].first_epoch else ""
        )

    @cached_property
    def flaw(self) -> str:
        """What the stray minibatch is weighted by; empty if there is none."""
        if not self.stray:
            return ""
        errors, recursion, (rows, used) = self.errors, self.errors.recursion, self.rows(*self.stray)
        if np.ptp(used) <= REPLAYED * max(1, np.abs(used).max()):
            return "one advantage"
        if affine(recursion.advantages[rows], used) is not None:
            return "negated"
        # Value targets may say nothing of λ, so every round value of it is tried too.
        lambdas = np.append(np.linspace(0, 1, 101), self.rollout.run.options.get("gae_lambda", 1.0))
        pools = [recursion.advantages, *errors.summed(errors.delta, recursion.gamma * lambdas).T]
        own = self.rollout.rows_of(self.stray[0], self.rollout.obs) == np.arange(len(self.rollout.obs))
        return (
            "other rows" if any(drawn_from(pool[own], self.stray[1].weights) for pool in pools) else "unknown"
        )


def affine(raw: np.ndarray, used: np.ndarray) -> tuple[float, float] | None:
    """The scale and shift that make `used` of `raw`, on every row where that is known."""
    known = np.isfinite(raw)
    if known.sum() < _ANY_FIT:
        return 1.0, 0.0
    fit = least_squares(columns(raw[known], 1), used[known], 4 * ADVANTAGE * np.abs(used).max())
    alike = np.ptp(used[known]) < FITTED * np.abs(used).max() and known.sum() > _ANY_FIT
    return (
        (float(fit.coefficients[0]), float(fit.coefficients[1]))
        if fit.explained.all() and not alike
        else None
    )
