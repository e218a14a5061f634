"""The tensors that networks are made of, found by use rather than by name."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from rlconform.evidence.source import Place
from rlconform.evidence.torch_internals import ByStorage, base_of

_SAMPLE = 256


def sample(tensor: torch.Tensor) -> np.ndarray:
    """The same few elements of a tensor each time, so that following a large network stays cheap."""
    flat = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).reshape(-1)
    return flat[:: 1 + len(flat) // _SAMPLE].astype(float)


@dataclass(eq=False)
class Weight:
    tensor: torch.Tensor
    first_value: np.ndarray  # a sample
    statistic: bool = False  # a normalisation layer's running mean or variance
    in_network: bool = False
    feeds: bool = False  # its layer's result goes on into another layer
    written_at: Place | None = None
    _latest: np.ndarray | None = None

    @property
    def lasting(self) -> bool:
        """A real parameter, where a plain tensor in a layer may be a passing constant."""
        return isinstance(self.tensor, torch.nn.Parameter) or self.written_at is not None

    def note_value(self) -> np.ndarray:
        """A sample of the present value: the very same array for as long as the value stays."""
        now = sample(self.tensor)
        if self._latest is None or now.tobytes() != self._latest.tobytes():
            self._latest = now
        return self._latest

    def __repr__(self) -> str:
        return f"<weight {tuple(self.tensor.shape)} {id(self) % 0xFFFF:x}>"

    def shares_memory(self, other: Weight) -> bool:
        return self.tensor.data_ptr() == other.tensor.data_ptr()


class Weights:
    """A register of weights. A view, a slice or a detached alias of a weight counts as that weight."""

    def __init__(self) -> None:
        self.all: list[Weight] = []
        self._by_identity: dict[int, Weight] = {}
        self._by_storage: ByStorage[list[Weight]] = ByStorage()

    def find(self, tensor: torch.Tensor) -> Weight | None:
        base = base_of(tensor)
        if isinstance(tensor, torch.nn.Parameter) or isinstance(base, torch.nn.Parameter):
            return self.add(tensor if isinstance(tensor, torch.nn.Parameter) else base)
        for weight in self._by_storage.get(tensor.untyped_storage(), ()):
            if 0 <= tensor.data_ptr() - weight.tensor.data_ptr() < weight.tensor.nbytes:
                return weight
        return self._by_identity.get(id(base))

    def add(self, tensor: torch.Tensor) -> Weight:
        weight = self._by_identity.get(id(tensor))
        if weight is None:
            with np.errstate(invalid="ignore"):  # a layer that is being built holds any bytes
                weight = self._by_identity[id(tensor)] = Weight(tensor, sample(tensor))
            self.all.append(weight)
        # `parameter.data = ...` moves a weight to new storage.
        storage = tensor.untyped_storage()
        if weight not in (sharing := self._by_storage.get(storage, [])):
            self._by_storage[storage] = [*sharing, weight]
        return weight
