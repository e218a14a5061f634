"""Reruns the subject's own recorded arithmetic in float64, with chosen values replaced."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.graph import Node, Ref, upstream


class Replay:
    """`outputs` as a function of `inputs`. Whatever does not depend on an input keeps its recorded value.

    With `hold_detached`, so does a number that the subject detached.
    """

    def __init__(
        self,
        outputs: Sequence[Ref],
        inputs: Iterable[Node],
        *,
        stop_gradients: bool = True,
        hold_detached: bool = False,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self._dtype = dtype
        self.outputs, self.inputs = outputs, list(inputs)
        self._stop_gradients, self._hold_detached = stop_gradients, hold_detached
        earliest = min((node.time for node in self.inputs), default=0)
        changed = set(self.inputs)
        behind = upstream(
            (ref.node for ref in outputs), stop=lambda node: node.time <= earliest or node in changed
        )
        self._steps = []
        for node in behind:
            if node.function and node not in changed and any(ref.node in changed for ref in node.inputs):
                changed.add(node)
                self._steps.append(node)
        self._constants: dict[Ref, Tensor] = {}
        self._positions: dict[Ref, Tensor] = {}

    def __call__(self, given: Mapping[Node, Any]) -> list[Tensor]:
        values = {node: self._tensor(given.get(node, node.value)) for node in self.inputs}
        for node in self._steps:
            assert node.function is not None
            kwargs = {name: self._resolve(arg, values) for name, arg in (node.kwargs or {}).items()}
            result = node.function(*self._resolve(list(node.args), values), **kwargs)
            values[node] = self._tensor(result if node.result is None else result[node.result])
        return [self._read(ref, values) for ref in self.outputs]

    def values(self, given: Mapping[Node, Any]) -> list[np.ndarray]:
        with torch.no_grad():
            return [output.numpy(force=True) for output in self(given)]

    def gradients(
        self, given: Mapping[Node, Any], seeds: Sequence[np.ndarray | float] | None = None
    ) -> dict[Node, np.ndarray]:
        """The gradient at each input of the outputs' sum, weighted by `seeds`."""
        leaves = {
            node: self._tensor(given.get(node, node.value)).clone().requires_grad_() for node in self.inputs
        }
        with torch.enable_grad():
            outputs = zip(self(leaves), seeds or [1.0] * len(self.outputs), strict=True)
            total = sum((output * self._tensor(seed)).sum() for output, seed in outputs)
        if isinstance(total, Tensor) and total.requires_grad:
            total.backward()
        return {
            node: np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy()
            for node, leaf in leaves.items()
        }

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor

    def _resolve(self, arg: Any, values: Mapping[Node, Tensor]) -> Any:
        if isinstance(arg, Ref):
            held = self._hold_detached and not arg.carries_gradient and arg.node.value.dtype.kind == "f"
            value = self._read(arg, {} if held else values)
            return value.detach() if self._stop_gradients and not arg.carries_gradient else value
        if isinstance(arg, list):
            return [self._resolve(part, values) for part in arg]
        if isinstance(arg, torch.dtype) and arg.is_floating_point:
            return self._dtype
        return torch.device("cpu") if isinstance(arg, torch.device) else arg

    def _read(self, ref: Ref, values: Mapping[Node, Tensor]) -> Tensor:
        if ref.node not in values:
            if ref not in self._constants:
                self._constants[ref] = self._tensor(ref.value)
            return self._constants[ref]
        if ref.layout == ref.node.layout:
            return values[ref.node]
        if ref not in self._positions:
            self._positions[ref] = torch.from_numpy(ref.positions())
        return values[ref.node].take(self._positions[ref])
