"""Presents mlp.c to autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rlreference.fast.native.calls import Call, launch

PAD = 16  # as in mlp.c


def padded(width: int) -> int:
    return -(-width // PAD) * PAD


class Networks:
    """Runs weights `(copies, seeds, size)` on inputs `(seeds, rows, inputs)`."""

    def __init__(self, widths: Sequence[int], weights: torch.Size) -> None:
        self._copies, self._seeds, self._size = weights
        self._inputs, self._outputs, self._layers = widths[0], widths[-1], len(widths) - 1
        self._hidden, self._widest = sum(widths[1:-1]), padded(max(widths))
        self._widths = torch.tensor(widths, dtype=torch.int64)
        self._scratch: dict[int, Tensor] = {}

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        # The C code trusts these sizes.
        if x.shape[::2] != (self._seeds, self._inputs) or x.dim() != 3 or x.dtype != torch.float32:
            wanted = f"({self._seeds}, rows, {self._inputs})"
            raise ValueError(f"expected float32 inputs {wanted}, got {x.dtype} {tuple(x.shape)}")
        if torch.is_grad_enabled() and (weights.requires_grad or x.requires_grad):
            return _Differentiable.apply(self, weights, x.contiguous())
        return self.forward(weights, x.contiguous(), keep=False)[0]

    def forward(self, weights: Tensor, x: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
        """The outputs, and the hidden activations if they are to be kept."""
        rows = x.shape[1]
        hidden = x.new_empty((self._copies * self._seeds if keep else 1) * rows * self._hidden)
        y = x.new_empty(self._copies, self._seeds, rows, self._outputs)
        launch(Call("forward", *self._shape(rows), weights, x, hidden, y, keep))
        return y, hidden

    def backward(self, *tensors: Tensor | None, rows: int) -> None:
        launch(Call("backward", *self._shape(rows), *tensors))

    def _shape(self, rows: int) -> tuple[int | Tensor, ...]:
        """The fields of a `shape`."""
        if rows not in self._scratch:
            floats = (2 * rows + self._widest) * self._widest + rows
            self._scratch[rows] = torch.empty(floats, dtype=torch.float32)
        counts = self._copies * self._seeds, self._seeds, rows, self._layers
        return *counts, self._size, self._hidden, self._widest, self._widths, self._scratch[rows]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, networks: Networks, weights: Tensor, x: Tensor) -> Tensor:
        y, hidden = networks.forward(weights, x, keep=True)
        ctx.networks = networks
        ctx.save_for_backward(weights, x, hidden)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        weights, x, hidden = ctx.saved_tensors
        d_weights = torch.empty_like(weights) if ctx.needs_input_grad[1] else None
        d_x = torch.zeros_like(x) if ctx.needs_input_grad[2] else None
        ctx.networks.backward(weights, x, hidden, d_y.contiguous(), d_weights, d_x, rows=x.shape[1])
        return None, d_weights, d_x
