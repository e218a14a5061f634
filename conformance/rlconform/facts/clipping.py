"""The policy's loss as a function of its ratios."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from rlconform.evidence.graph import Ref
from rlconform.facts.fitting import edge
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.oracle import expected_slope
from rlconform.facts.tolerances import REPLAYED
from rlreference.ppo import policy_loss

WIDEST = 0.95  # of limits
FURTHEST = 0.97  # of the ratios tried, from 1
MARGIN = 1e-4  # beside a limit, which is found to five decimals
NO_CLIP = "no clipping at all"
_RATIOS_TRIED = 128  # in each update, and at least one for each row

Formula = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of ratios and advantages


def wrong_objectives(low: float, high: float) -> dict[str, Formula]:
    return {
        NO_CLIP: lambda r, a: r * a,
        "the maximum in place of the minimum, or a flipped sign": lambda r, a: (r * a).maximum(
            r.clamp(low, high) * a
        ),
        "the clipped term alone, without the minimum": lambda r, a: r.clamp(low, high) * a,
        "clipping from above only": lambda r, a: (r * a).minimum(r.clamp(max=high) * a),
        "clipping from below only": lambda r, a: (r * a).minimum(r.clamp(min=low) * a),
        "taking the minimum before multiplying by the advantage": lambda r, a: r.clamp(max=high) * a,
    }


class Limits(NamedTuple):
    """Distances from 1. None on a side where no row's gradient vanishes."""

    below: float | None
    above: float | None


class Curve(NamedTuple):
    """The loss's slope at each row's ratio. At 1 it is `base`: negative for a positive advantage."""

    slope: Callable[[np.ndarray | float], np.ndarray]
    base: np.ndarray
    random: np.random.Generator

    @classmethod
    def of(cls, term: Likelihood) -> "Curve":
        return cls(term.slope, term.unclipped_slope, term.run.random)

    @classmethod
    def negated(cls, term: Likelihood) -> "Curve":
        """Large rewards can make every advantage positive. The same arithmetic is then asked about others."""
        base = term.unclipped_slope

        def holds_advantages(ref: Ref) -> bool:
            values = ref.value.ravel().astype(float)
            return len(values) == len(base) and np.allclose(
                values * (base @ base), base * (base @ values), atol=0
            )

        factors = (ref for node in term.joins for ref in node.inputs if not ref.carries_gradient)
        negated = {ref.node: -ref.node.value.astype(float) for ref in factors if holds_advantages(ref)}
        return cls(partial(term.slope, fixed=negated), -base, term.run.random)

    def is_flat(self, rows: np.ndarray, ratio: float) -> bool:
        return bool(
            rows.any() and (np.abs(self.slope(ratio)[rows]) < REPLAYED * np.abs(self.base[rows])).all()
        )

    def limits(self) -> Limits:
        return Limits(
            edge(lambda distance: self.is_flat(self.base > 0, 1 - distance), WIDEST),
            edge(lambda distance: self.is_flat(self.base < 0, 1 + distance), WIDEST),
        )

    def obeys(self, limits: Limits) -> bool:
        sides = zip((self.base > 0, self.base < 0), limits, strict=True)
        if any(rows.any() and (limit or 0) <= MARGIN for rows, limit in sides):
            return False
        below, above = (limit or WIDEST / 2 for limit in limits)

        def loss(ratio: torch.Tensor, advantage: torch.Tensor) -> torch.Tensor:
            """A row meets one limit only, by the sign of its advantage."""
            return policy_loss(ratio, advantage.clamp(max=0), below) + policy_loss(
                ratio, advantage.clamp(min=0), above
            )

        return self.is_of(loss, below, above)

    def is_of(self, loss: Formula, below: float, above: float) -> bool:
        """Whether a loss of ratios and advantages has this slope: beside each limit, and far from both."""
        tried = [
            1 + side * distance
            for side, limit in ((-1, below), (1, above))
            for distance in (limit / 2, limit - MARGIN, limit + MARGIN, FURTHEST)
        ]
        base, order = self.base, self.random.permutation(len(self.base))
        turns = range(min(len(tried), 1 + _RATIOS_TRIED // len(base)))
        return all(
            np.allclose(
                self.slope(ratios),
                expected_slope(loss, ratios, -base * len(base)),
                atol=REPLAYED * np.abs(base).max(),
            )
            for ratios in (np.take(tried, order + turn, mode="wrap") for turn in turns)
        )


class Clipping:
    def __init__(self, terms: list[Likelihood]) -> None:
        self.limits: list[Limits] = []  # a schedule changes them
        self.weighted = [term for term in terms if term.unclipped_slope.any()]
        self.disobedient: Likelihood | None = None
        for term in (term for term in self.weighted if term.has_ratio):
            if not (self.limits and Curve.of(term).obeys(self.limits[-1])):
                self.limits.append(Curve.of(term).limits())
                if not Curve.of(term).obeys(self.limits[-1]):
                    self.disobedient = term
                    break
        self.slopes_are_advantages = not self.disobedient and bool(self.weighted or not terms)
