"""Lets training go through the motions, in a run that is thrown away, while it only waits for something."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from rlconform.evidence.gradients import leaves

_ROWS = 8  # that are computed, and repeated for the others; batch statistics need several
_FIRST_PASSES = 8  # of which each trained weight is in some


@lru_cache(maxsize=16)
def _repeated(rows: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.arange(rows, device=device) % _ROWS


class Shortcuts:
    def __init__(self) -> None:
        self._zeros: dict[Tensor, Tensor] = {}
        self._passes = 0

    @staticmethod
    def layer(layer: Callable[..., Tensor], axis: int, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """`axis` runs over the rows, counted from the end."""
        if x.ndim < -axis or x.shape[axis] <= 2 * _ROWS or (args[:1] and args[0].ndim < 2):
            return layer(x, *args, **kwargs)
        out = layer(x.narrow(axis, 0, _ROWS), *args, **kwargs)
        return out.index_select(axis, _repeated(x.shape[axis], x.device))

    def backward(self, losses: list[Tensor]) -> None:
        """Code that reads or clips gradients must still find some."""
        self._passes += 1
        for leaf in leaves(losses) if self._passes <= _FIRST_PASSES else ():
            self._zeros.setdefault(leaf, torch.zeros_like(leaf))
        for leaf, zeros in self._zeros.items():
            if leaf.grad is None:
                leaf.grad = zeros

    def step(self, optimiser: torch.optim.Optimizer) -> None:
        for group in optimiser.param_groups:
            for tensor in group["params"]:
                tensor.grad = None

    def end(self) -> None:
        """A real backward pass would add to the zeros."""
        for leaf, zeros in self._zeros.items():
            if leaf.grad is zeros:
                leaf.grad = None
        self._zeros, self._passes = {}, 0
