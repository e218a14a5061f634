"""Each token's weight in the loss, from the gradient at its hidden state: g = w·∂ℓ/∂h, and an entropy's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch

from rlconform.facts.fitting import lowest_point
from rlconform.facts.tokens.logits import Reading, Scored, Spot
from rlconform.facts.tokens.uses import Row, Use

_ROUNDING = 4e-6  # of a gradient in float32, beside what it would be for an unlikely token
_EXPLAINED = 3e-4  # of a gradient's length
_WEIGHT = 5e-4  # of a row's greatest weight: a ratio compounds the roundings of two passes
_FAINT = 0.02  # a row whose weights are below this share of the greatest is judged beside that
_UNREADABLE = 0.05  # the error of w, for a token so certain that its ℓ hardly moves
_SAMPLE = 24  # positions, for the search
_SHIFTS = (1, 0, 2, *(shift for size in range(1, 64) for shift in (-size, size + 2)))


@dataclass(frozen=True)
class Objective:
    """The log-probability that the loss differentiates."""

    shift: int  # position t scores token t + shift
    temperature: float
    banned: tuple[int, ...]
    entropy: bool


def _project(
    gradient: np.ndarray, reading: Reading, entropy: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each position's weight, what is left over beside what may be, and the weight's relative error."""
    along, other = reading.of_log_prob, reading.of_entropy
    if entropy:
        unit = other / np.linalg.norm(other, axis=1, keepdims=True).clip(1e-30)
        along, rest = (each - unit * (each * unit).sum(1, keepdims=True) for each in (along, gradient))
    else:
        rest = gradient
    length = np.linalg.norm(along, axis=1).clip(1e-30)
    weight = (rest * along).sum(1) / length**2
    error = _ROUNDING * reading.reach / length
    allowed = (_EXPLAINED + error) * np.linalg.norm(gradient, axis=1) + 1e-30
    return weight, np.linalg.norm(rest - weight[:, None] * along, axis=1) / allowed, error


def objective_of(
    rows: Sequence[Row], likely: Sequence[float], unsampled: tuple[int, ...]
) -> Objective | None:
    """`likely` are temperatures to try first. `unsampled` tokens may be barred in training too."""
    for shift, banned, entropy in product(_SHIFTS, dict.fromkeys([(), unsampled]), (False, True)):
        chosen = list(_sample(rows, shift))
        if len(chosen) < 2:
            continue
        scored, gradient = (
            Scored([spot for spot, _ in chosen], banned),
            np.array([each for _, each in chosen]),
        )

        def misfit(
            temperature: float,
            scored: Scored = scored,
            gradient: np.ndarray = gradient,
            entropy: bool = entropy,
        ) -> float:
            return float(np.quantile(_project(gradient, scored.at(temperature), entropy)[1], 0.75))

        temperature = min(likely, key=misfit)
        if misfit(temperature) > 1 and 0 <= shift <= 2:
            temperature = round(float(np.exp(lowest_point(lambda x: misfit(np.exp(x)), -3, 2))), 5)
        if misfit(temperature) <= 1:
            return Objective(shift, temperature, banned, entropy)
    return None


def _sample(rows: Sequence[Row], shift: int) -> Iterator[tuple[Spot, np.ndarray]]:
    known = [
        (row, position)
        for row in rows[:: 1 + len(rows) // (4 * _SAMPLE)]
        for position in row.moved[:: 1 + len(row.moved) // 4]
        if 0 <= position + shift < len(row.tokens)
    ]
    for row, position in known[:: 1 + len(known) // _SAMPLE]:
        at = np.array([position])
        yield row.spot(at, (row.tokens[position + shift],)), row.gradient(at)[0].double().numpy()


class TokenWeights:
    """The tokens of all uses, end to end."""

    def __init__(self, uses: Sequence[Use], objective: Objective) -> None:
        self.uses, self.objective = uses, objective
        lengths = [len(use.labels) for use in uses]
        self.of = np.repeat(np.arange(len(uses)), lengths)
        self.place = np.concatenate([np.arange(length) for length in lengths])  # in its completion
        self.labels = np.concatenate([use.labels for use in uses])
        self.scored = Scored([use.spot for use in uses], objective.banned)
        reading = self.scored.at(objective.temperature)
        self.log_prob, self.entropy = reading.log_prob, reading.entropy
        gradient = torch.cat([use.gradient for use in uses]).double().numpy()
        self.weight, misfit, self._error = _project(gradient, reading, entropy=False)
        self.has_entropy = bool(((misfit > 1) & (self._error < _UNREADABLE)).any())
        if self.has_entropy:
            self.weight, misfit, self._error = _project(gradient, reading, entropy=True)
        self.readable = self._error < _UNREADABLE
        self.unexplained = (misfit > 1) & self.readable

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each use."""
        return np.bincount(self.of, values, len(self.uses))

    def greatest_of(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, np.flatnonzero(self.place == 0))

    @cached_property
    def greatest(self) -> np.ndarray:
        """Of each use's weights."""
        return self.greatest_of(np.abs(self.weight) * self.readable)

    @cached_property
    def tolerance(self) -> np.ndarray:
        moved = self.greatest[self.greatest > 0]
        scale = self.greatest.clip(_FAINT * np.quantile(moved, 0.9) if moved.size else 1.0)[self.of]
        return scale * (_WEIGHT + self._error)

    @cached_property
    def silent(self) -> np.ndarray:
        return self.readable & (
            np.abs(self.weight) <= (1e-6 + self.has_entropy * self._error) * self.greatest[self.of]
        )
