"""Finds the formula w = c·(−A·s + β·k) that gives every token's weight, with the fewest faulty parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from rlconform.facts.tokens.fitting import Sums
from rlconform.facts.tokens.rewards import Advantage
from rlconform.facts.tokens.scorings import Scoring
from rlconform.facts.tokens.shares import Share
from rlconform.facts.tokens.slopes import Penalty, Slope, Source, penalties, ratios, slopes
from rlconform.facts.tokens.weights import TokenWeights
from rlconform.facts.tolerances import SETTING, close

_FEWEST_ROWS = 6  # beside two unknowns, and the choice among the forms


@dataclass(frozen=True, eq=False)
class Terms:
    """The part of a formula that varies within a completion."""

    slope: Slope
    penalty: Penalty
    faults: float


@dataclass(frozen=True, eq=False)
class Formula:
    terms: Terms
    advantage: Advantage
    share: Share
    kl_share: Share
    scale: float  # of the whole loss
    kl_coef: float

    @property
    def size_is_rewards(self) -> bool:
        """Without a deviation, a weight on the reward and one on the loss look alike."""
        return self.advantage.scale == "none" and self.share.form != "constant" and not close(self.scale, 1)

    @property
    def faults(self) -> float:
        """With fractions for what is only less likely, so that the plainest reading wins."""
        if close(self.scale, 1):
            odd_size = 0.0
        elif self.share.form == "constant":
            odd_size = 0.1 if close(1 / self.scale, round(1 / self.scale), SETTING / 2) else 0.2
        else:
            odd_size = 0.3 if self.size_is_rewards else 1.2
        return (
            self.terms.faults + self.advantage.faults + bool(self.share.fault) + odd_size + (self.kl_coef < 0)
        )


class Search:
    def __init__(
        self,
        weights: TokenWeights,
        kept: np.ndarray,
        scorings: Sequence[Scoring],
        temperatures: Sequence[float],
        limits: list[float],
    ) -> None:
        self._weights, self._kept, self._limits = weights, kept, limits
        self._sources = [Source(*each) for each in product(scorings, temperatures)]
        self._plain = Slope("none", "token", np.ones(len(kept)))

    def _is_off(self, source: Source) -> bool:
        return not close(source.temperature, self._weights.objective.temperature)

    @cached_property
    def _slopes(self) -> list[tuple[Slope, float]]:
        found, seen = [(self._plain, 0.0)], set()
        for old in sorted(self._sources, key=lambda each: self._is_off(each) + each.scoring.outdated.any()):
            if (key := old.log_prob.round(4).tobytes()) not in seen:
                seen.add(key)
                faults = self._is_off(old) + float(old.scoring.outdated.any())
                levels = ratios(self._weights, self._kept, old)
                found += [
                    (each, faults + bool(each.fault))
                    for each in slopes(levels, old, self._limits, self._weights.log_prob)
                ]
        return found

    @cached_property
    def _penalties(self) -> list[tuple[Penalty, float]]:
        found = [(Penalty("none", lambda slope: np.zeros(len(slope.ratio))), 0.0)]
        for source in self._sources:
            faults = self._is_off(source) + float(source.scoring.moves == 1)
            found += [
                (each, faults + bool(each.fault)) for each in penalties(self._weights, self._kept, source)
            ]
        return found

    def terms(self, rows: np.ndarray) -> Iterator[tuple[Terms, Sums]]:
        """Those that each of these completions obeys by itself, the least faulty first."""
        among = rows[self._weights.of] & self._kept & self._weights.readable
        pairs = [
            Terms(slope, penalty, one + other)
            for (slope, one), (penalty, other) in product(self._slopes, self._penalties)
            if one + other <= 1
        ]
        tried = set()
        for terms in sorted(pairs, key=lambda each: each.faults):
            slope, penalty = terms.slope.by_sign, terms.penalty.gradient(terms.slope)
            if (
                key := hash((slope[:, among].round(4).tobytes(), (penalty[among].round(4) + 0.0).tobytes()))
            ) not in tried:
                tried.add(key)
                # Before the policy has left its reference, k is rounding alone.
                sums = Sums.of(
                    self._weights, among & ~terms.slope.doubtful, slope, penalty * (np.abs(penalty) > 1e-5)
                )
                if sums.free()[0]:
                    yield terms, sums

    def best(
        self, rows: np.ndarray, advantages: Sequence[Advantage], shares: Sequence[Share]
    ) -> Formula | None:
        found: Formula | None = None
        for terms, sums in self.terms(rows) if advantages else ():
            if found and found.faults <= terms.faults + 0.3:
                break
            fitting = _formulas(terms, sums, advantages, shares, None)
            if not (fitting or found or terms.faults) and terms.penalty.reference:
                listed = [share for share in shares if not share.fault or share.advisory]
                fitting = [each for own in listed for each in _formulas(terms, sums, advantages, listed, own)]
            found = min([*filter(None, [found]), *fitting], key=lambda each: each.faults, default=None)
        return found


def _formulas(
    terms: Terms, sums: Sums, advantages: Sequence[Advantage], shares: Sequence[Share], kl_share: Share | None
) -> list[Formula]:
    of_shares = np.array([each.values for each in shares])
    of_kl = of_shares if kl_share is None else np.broadcast_to(kl_share.values, of_shares.shape)
    informed = (sums.tokens > 0) & (sums.ww > 0)
    found: list[Formula] = []
    # Groups of equal rewards are left out at need, since they have a clause of their own.
    for of_even in (0.0, np.nan):
        tried = [each for each in advantages if of_even == 0 or (each.even.any() and not each.faults)]
        of_rows = np.array([np.where(each.even, of_even, each.values) for each in tried])
        for fit in sums.fits(of_rows, of_shares, of_kl) if tried and not found else ():
            advantage, share = tried[fit.advantage], shares[fit.share]
            known = informed & np.isfinite(advantage.values)
            enough = (
                known.sum() >= _FEWEST_ROWS
                and 2 * (known | informed & advantage.even).sum() >= informed.sum()
            )
            sized = not share.exact or (close(fit.x, 1) and advantage.scale != "none")
            if enough and sized and (fit.y or terms.penalty.reference is None):
                found.append(Formula(terms, advantage, share, kl_share or share, fit.x, fit.y / fit.x))
    return found
