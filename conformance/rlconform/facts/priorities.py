"""What a loss's row weights show of a replay's priorities, which are kept outside torch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rlconform.facts.categorical import Categorical
from rlconform.facts.dataflow import gradient_paths
from rlconform.facts.run import RecordedRun, lookup
from rlconform.facts.tolerances import FITTED, ZERO
from rlconform.facts.value_terms import Regression

# An error may be computed anew after the step, so only errors this far apart have a known order.
_CLEAR_FACTOR, _CLEAR_GAP = 1.1, 0.03
_LARGE_ERROR = 0.2  # beside which a priority's ε is nothing
_ERROR_LIMITS = (np.inf, 1.0)  # the PER paper's experiments clip errors to ±1


@dataclass(frozen=True)
class Draw:
    """One batch. What a row had when it was last drawn is NaN for a new row."""

    term: Regression
    steps: np.ndarray
    weight: np.ndarray
    last_error: np.ndarray
    last_weight: np.ndarray
    last_time: np.ndarray

    @property
    def heavier(self) -> np.ndarray:
        """(rows, rows): whether one row's weight exceeds the other's."""
        return np.asarray(self.weight[:, None] > self.weight * (1 + FITTED))


class Priorities:
    """Of the batches from the first on, for as long as none is missing from the tape."""

    def __init__(
        self,
        run: RecordedRun,
        terms: list[Regression],
        categoricals: Mapping[tuple[Regression, int], Categorical],
    ) -> None:
        self.run, self.draws = run, list[Draw]()
        last = np.full((3, len(run.experience.time)), np.nan)
        for term in (term for term in terms if term.backward.time < taped_until(run)):
            taken = term.actions.astype(int).T
            weight, q = (
                np.take_along_axis(table, taken, axis=0)[0]
                for table in (term.minimum.curvature, term.gradient_at.observed)
            )
            if (term, 0) in categoricals:  # a cross-entropy's curvature is more than its weight
                weight = categoricals[term, 0].weight
            rows = (term.steps >= 0) & (weight > 0)
            steps, weight, error = term.steps[rows], weight[rows], (term.targets[0] - q)[rows]
            self.draws.append(Draw(term, steps, weight, *last[:, steps]))
            last[:, steps] = np.broadcast_arrays(error, weight, term.backward.time)
        self.weighted = [draw for draw in self.draws if draw.heavier.any()]

    def order(self, size: Callable[[Draw], np.ndarray] = lambda d: np.abs(d.last_error)) -> tuple[int, int]:
        """Of the pairs of rows that differ in `size`: how often the larger is lighter, and heavier."""
        lighter = heavier = 0
        for draw in self.weighted:
            sizes = size(draw)
            larger = sizes[:, None] > sizes + (_CLEAR_FACTOR - 1) * np.abs(sizes) + _CLEAR_GAP
            lighter += int((larger & draw.heavier.T).sum())
            heavier += int((larger & draw.heavier).sum())
        return lighter, heavier

    @property
    def exponent(self) -> float | None:
        """How fast a row's weight falls with its last error, whole or clipped as fits best: αβ."""
        moments = min(map(self._moments, _ERROR_LIMITS), key=lambda m: m[1, 1] - m[0, 1] ** 2 / m[0, 0])
        return float(-moments[0, 1] / moments[0, 0]) if moments[0, 0] > 1 else None

    def _moments(self, limit: float) -> np.ndarray:
        """Of the logarithms of error and weight, about each batch's means."""
        moments = ZERO * np.eye(2)
        for draw in self.weighted:
            if (large := np.abs(draw.last_error) > _LARGE_ERROR).any():
                logs = np.log([np.minimum(np.abs(draw.last_error[large]), limit), draw.weight[large]])
                moments += large.sum() * np.cov(logs, bias=True)
        return moments

    @property
    def unequal_twins(self) -> int:
        """Batches that hold one step twice, with two weights."""
        return sum(((d.steps[:, None] == d.steps) & d.heavier).any() for d in self.weighted)

    def new_rows(self) -> Iterator[tuple[Draw, int, bool]]:
        """How many are heavier than a row whose priority was set before they came; whether all are alike."""
        for draw in self.weighted:
            new, came = np.isnan(draw.last_time), lookup(self.run.experience.time, draw.steps)
            behind = new[:, None] & (came[:, None] > draw.last_time) & draw.heavier
            yield draw, int(behind.any(1).sum()), not draw.heavier[new][:, new].any()

    @property
    def averaged(self) -> Regression | None:
        """A loss that multiplies unequal weights in, so that every row gets their mean."""
        for draw in [] if self.weighted else self.draws[1:][-2:]:
            rows = len(draw.term.steps)
            for node in (node for node in gradient_paths(draw.term.backward) if node.name == "mul"):
                factors = [ref.value for ref in node.inputs if not ref.carries_gradient]
                learned = [ref.value.size for ref in node.inputs if ref.carries_gradient]
                unequal = any(f.size == rows and f.min() > 0 and np.ptp(f) > FITTED for f in factors)
                if unequal and (learned == [1] or node.value.size == rows**2):
                    return draw.term
        return None


def taped_until(run: RecordedRun) -> float:
    """The first update of a network with wide outputs goes to finding them, and is not on tape."""
    start, steps = run.recording.backwards[0].time, run.recording.optimiser_steps
    return next((step.time for step in steps if not step.taped and step.time > start), np.inf)
