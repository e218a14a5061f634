"""Moves a language model's weights at random, in a run that is thrown away.

At a learning rate of 1e-6 no ratio reaches its clip and the policy stays its reference for hours. After a
jolt the same code meets what it will meet late in training.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from rlconform.evidence.tokens.log import Pass

_NATS = 0.4  # by which a jolt moves a token's log-probability
_NATS_OF_TEXT, _MOST_NATS = 7.0, 1.5  # where a loss sums them, and β·Δ must reach the bend of a sigmoid
_FURTHER = 2.5  # before training, and more each time: CISPO caps its ratio as high as 5
_LEAST_RATE = 1e-5  # a warm-up's first steps would not change a float32


class Jolts:
    """Of the head alone where that is trained, since its effect is exact. Otherwise of all that is."""

    def __init__(self, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)
        self._nats = 0.0
        self._of_any = torch.inf  # the noise on every weight that makes one nat
        self._of_head: tuple[Tensor, Tensor] | None = None  # the weight, and that noise for each column
        self._offsets: dict[int, tuple[Tensor, Tensor | float]] = {}
        self._rates: list[tuple[dict, float]] = []

    def measure(self, found: Pass, head: Tensor | None, gain: float, summed: float | None) -> None:
        """`gain` is a gradient's norm at the weights over that at the hidden states.

        `head` is the head's weight, unless it is the embedding too. `summed` is the texts' length, unless
        they were sampled.
        """
        if not 0 < gain < torch.inf:
            return
        self._nats = min(_NATS_OF_TEXT / summed**0.5, _MOST_NATS) if summed else _NATS
        rows = found.head.weight[:: 1 + len(found.head.weight) // 1024]
        # Rows that pull against each other lower the gain, so the greatest seen is the truest.
        self._of_any = min(self._of_any, 1 / (gain * float((rows - rows.mean(0)).norm(dim=1).median())))
        if head is not None and head.requires_grad:
            sizes = found.hidden.flatten(0, 1).square().mean(0).sqrt()
            self._of_head = head, 1 / (sizes.clamp(min=0.1 * float(sizes.mean())) * len(sizes) ** 0.5)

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
        self._jolt(stepped, self._nats)

    def before_training(self, round: int) -> None:
        further = _FURTHER + min(round, 5) // 2
        self._jolt([weight for weight, _ in self._offsets.values()], further * self._nats)

    def _jolt(self, weights: Iterable[Tensor], nats: float) -> None:
        """Each takes the place of the last, so that the model does not wander off and cease to stop."""
        for weight in weights if nats else ():
            if self._of_head is None or weight is self._of_head[0]:
                size = self._of_head[1] if self._of_head else self._of_any
                offset = (nats * size * torch.randn(weight.shape, generator=self._random, device="cpu")).to(
                    weight
                )
                weight.data.add_(offset - self._offsets.get(id(weight), (weight, 0.0))[1])
                self._offsets[id(weight)] = weight, offset


def is_jolted(round: int) -> bool:
    """Between its sampling and its training, so that code which trains on it once meets its clip too."""
    return round % 2 == 1
