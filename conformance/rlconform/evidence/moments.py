"""For how long optimisers remember each weight: Adam's moments, or any other state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

import torch

from rlconform.evidence.source import Place
from rlconform.evidence.weights import Weight

_RARE = 1000  # steps between resets; Adam's second moment forgets as fast by itself
_OUTLASTING = 32  # steps, and twice any earlier life, show that a reset was no habit
_MOST_STEPS = 10_000  # of one optimiser, while waiting for that
_OFFLINE = {0}  # the rounds of a life that saw no environment step


@dataclass
class Life:
    """The steps of one weight from a blank state on."""

    optimiser: int
    place: Place
    began: int
    ended: int
    rounds: set[int]  # the count of environment steps at each of them
    steps: int = 1


@dataclass(frozen=True)
class History:
    """The lives of one weight's state that were cut short, and the one that goes on."""

    lost: list[Life]
    present: Life

    @property
    def _brief(self) -> list[Life]:
        return [
            life
            for life in self.lost
            if life.steps < _RARE or (len(life.rounds) == 1 and life.rounds != _OFFLINE)
        ]

    @property
    def kept(self) -> bool:
        present = self.present
        return all(
            present.steps >= max(_OUTLASTING, 2 * life.steps)
            and (len(present.rounds) > len(life.rounds) or present.rounds == _OFFLINE)
            for life in self._brief
        )

    @property
    def keeps_being_lost(self) -> bool:
        brief, present = self._brief, self.present
        return len(brief) > 1 and present.steps <= 2 * max(life.steps for life in brief) and not self.kept


class Moments:
    def __init__(self) -> None:
        self._lives: dict[Weight, list[Life]] = defaultdict(list)
        self._serials: WeakKeyDictionary[torch.optim.Optimizer, int] = WeakKeyDictionary()
        self._numbers = count()
        self._blank: set[Weight] = set()

    def before_step(self, optimiser: torch.optim.Optimizer, weights: Iterable[Weight]) -> None:
        self._blank = {weight for weight in weights if _is_blank(optimiser, weight)}

    def after_step(
        self, optimiser: torch.optim.Optimizer, weights: Iterable[Weight], time: int, steps: int, place: Place
    ) -> None:
        serial = self._serials.setdefault(optimiser, next(self._numbers))
        for weight in weights:
            if weight in self._blank and _is_blank(optimiser, weight):
                continue
            lives = self._lives[weight]
            if weight in self._blank or not lives:
                lives.append(Life(serial, place, time, time, {steps}))
                continue
            # A new optimiser may have been given the state of the last.
            life = next((life for life in reversed(lives) if life.optimiser == serial), lives[-1])
            life.ended, life.steps = time, life.steps + 1
            life.rounds.add(steps)

    @property
    def histories(self) -> dict[Weight, History]:
        """Optimisers that take turns on one weight have lives that overlap, and lose nothing."""
        return {
            weight: History([life for life in lives if life.ended < lives[-1].began], lives[-1])
            for weight, lives in self._lives.items()
        }

    @property
    def in_doubt(self) -> bool:
        """A state was lost, and only more steps can tell whether that is rare."""
        histories = self.histories.values()
        if any(each.present.steps >= _MOST_STEPS for each in histories):
            return False
        return not any(each.keeps_being_lost for each in histories) and not all(
            each.kept for each in histories
        )


def _is_blank(optimiser: torch.optim.Optimizer, weight: Weight) -> bool:
    """A count of steps beside moments that were zeroed is no memory."""
    state = optimiser.state.get(weight.tensor, {})
    tensors = [value for value in state.values() if isinstance(value, torch.Tensor)]
    moments = [tensor for tensor in tensors if tensor.shape == weight.tensor.shape] or tensors
    return not any(tensor.any() for tensor in moments)
