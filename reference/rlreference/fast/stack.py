"""One ReLU network per seed, stored and run as a single tensor."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rlreference.fast import native
from rlreference.fast.native import padded


class Stack:
    """Maps `(seeds, rows, inputs)` to `(copies, seeds, rows, outputs)`; `weights` is `(copies, seeds, size)`.

    Twin critics are two copies. One flat tensor makes Adam and the target update one operation each. Layers
    are padded with units whose weights are zero; they get no gradient, so they stay zero.
    """

    def __init__(self, widths: Sequence[int], weights: Tensor, use_native: bool) -> None:
        self.widths = tuple(widths)
        self.weights = weights
        self._use_native = use_native
        self._stored = _stored_widths(widths)
        in_c = use_native and weights.is_cpu and native.library()
        self._native = native.Networks(self._stored, weights.shape) if in_c else None

    @classmethod
    def zeros(
        cls, widths: Sequence[int], copies: int, seeds: int, device: torch.device, use_native: bool
    ) -> "Stack":
        size = sum((inputs + 1) * padded(outputs) for inputs, outputs in pairwise(_stored_widths(widths)))
        return cls(widths, torch.zeros(copies, seeds, size, device=device, requires_grad=True), use_native)

    def __call__(self, x: Tensor) -> Tensor:
        return self._run(self.weights, x)

    def frozen(self, x: Tensor) -> Tensor:
        """Gradient reaches `x`, and none is computed for the weights."""
        return self._run(self.weights.detach(), x)

    def target(self) -> "Stack":
        return Stack(self.widths, self.weights.detach().clone(), self._use_native)

    def on_cpu(self) -> "Stack":
        return (
            self if self.weights.is_cpu else Stack(self.widths, self.weights.detach().cpu(), use_native=True)
        )

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Unpadded views of each weight and bias, as `nn.Linear` holds them, after `(copies, seeds)`."""
        return [
            (layer[..., :inputs, :outputs].mT, layer[..., -1, :outputs])
            for layer, (inputs, outputs) in zip(
                self._split(self.weights.detach()), pairwise(self.widths), strict=True
            )
        ]

    def _split(self, weights: Tensor) -> list[Tensor]:
        """Each layer as `(..., inputs + 1, outputs)`; the last row is the bias."""
        shapes = [(inputs + 1, padded(outputs)) for inputs, outputs in pairwise(self._stored)]
        pieces = weights.split([rows * columns for rows, columns in shapes], -1)
        return [piece.unflatten(-1, shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def _run(self, weights: Tensor, x: Tensor) -> Tensor:
        if self._native:
            return self._native(weights, x)
        copies, seeds, _ = weights.shape
        x = x.expand(copies, *x.shape).flatten(0, 1)
        for depth, layer in enumerate(self._split(weights.flatten(0, 1))):
            matrix, bias = layer.split([layer.shape[1] - 1, 1], 1)
            x = torch.baddbmm(bias, x.relu() if depth else x, matrix)
        return x[..., : self.widths[-1]].unflatten(0, (copies, seeds))


def _stored_widths(widths: Sequence[int]) -> tuple[int, ...]:
    return (widths[0], *map(padded, widths[1:-1]), widths[-1])


def initialise_uniform(stack: Stack, generators: Sequence[np.random.Generator]) -> None:
    """`nn.Linear`'s default, U(±1/√inputs), with each seed's numbers from its own generator."""
    for weight, bias in stack.layers():
        bound = weight.shape[-1] ** -0.5
        for tensor in weight, bias:
            drawn = [generator.uniform(-bound, bound, tensor[:, 0].shape) for generator in generators]
            tensor.copy_(torch.from_numpy(np.stack(drawn, 1)))


def initialise_orthogonal(stack: Stack, generators: Sequence[np.random.Generator], last_gain: float) -> None:
    """Orthogonal weights with gain √2, `last_gain` in the output layer, and zero biases."""
    layers = stack.layers()
    for depth, (weight, _) in enumerate(layers, 1):
        drawn = np.stack([generator.standard_normal(weight[:, 0].shape) for generator in generators], 1)
        left, _, right = np.linalg.svd(drawn, full_matrices=False)
        weight.copy_(torch.from_numpy(left @ right) * (last_gain if depth == len(layers) else 2**0.5))
