"""Moves a language model's weights at random, in a run that is thrown away.

At a learning rate of 1e-6 no ratio reaches its clip and the policy stays its reference for hours. After a
jolt the same code meets what it will meet late in training.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from rlconform.evidence.tokens.log import Head

_NATS = 0.4  # by which a jolt moves a token's log-probability
_NATS_OF_TEXT, _MOST_NATS = 7.0, 1.5  # where a loss sums them, and β·Δ must reach the bend of a sigmoid
_FURTHER = 3.0  # before training, and more each time: CISPO caps its ratio as high as 5
_LEAST_RATE = 1e-5  # a warm-up's first steps would not change a float32


class Jolts:
    def __init__(self, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)
        self._size = 0.0
        self._offsets: dict[int, tuple[Tensor, Tensor | float]] = {}
        self._rates: list[tuple[dict, float]] = []

    def measure(self, at_weights: float, at_hidden: float, head: Head, summed: float | None) -> None:
        """From the norms of one gradient. Their ratio is how far a weight moves a hidden state.

        `summed` is the length of the texts, unless they were sampled.
        """
        nats = min(_NATS_OF_TEXT / summed**0.5, _MOST_NATS) if summed else _NATS
        rows = head.weight[:: 1 + len(head.weight) // 1024]
        to_logit = float((rows - rows.mean(0)).norm(dim=1).median())
        if 0 < at_weights < torch.inf and 0 < at_hidden < torch.inf and to_logit:
            self._size = nats * at_hidden / (at_weights * to_logit)

    def before_step(self, optimiser: torch.optim.Optimizer) -> None:
        self._rates = [
            (group, group["lr"]) for group in optimiser.param_groups if 0 < group.get("lr", 0) < _LEAST_RATE
        ]
        for group, _ in self._rates:
            group["lr"] = _LEAST_RATE

    def after_step(self, stepped: Iterable[Tensor]) -> None:
        for group, rate in self._rates:
            group["lr"] = rate
        self._rates = []
        self._jolt(stepped, self._size)

    def before_training(self, round: int) -> None:
        self._jolt(
            [weight for weight, _ in self._offsets.values()], (_FURTHER + min(round, 5) // 2 * 2) * self._size
        )

    def _jolt(self, weights: Iterable[Tensor], size: float) -> None:
        """Each takes the place of the last, so that the model does not wander off and cease to stop."""
        for weight in weights if size else ():
            offset = size * torch.randn(weight.shape, generator=self._random, device="cpu").to(weight)
            weight.data.add_(offset - self._offsets.get(id(weight), (weight, 0.0))[1])
            self._offsets[id(weight)] = weight, offset


def is_jolted(round: int) -> bool:
    """Between its sampling and its training, so that code which trains on it once meets its clip too."""
    return round % 2 == 1
