"""What the tape knows of each tensor. It goes by storage, so views and `.detach()` need no care."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.graph import Call, Input, Layout, Node, Ref, adopted
from rlconform.evidence.source import current_line
from rlconform.evidence.torch_internals import ByStorage, base_of, has_storage
from rlconform.evidence.weights import Weight, Weights

_WORTH_SHARING = 1 << 19  # bytes


@dataclass(frozen=True, slots=True)
class Hidden:
    """A value inside a network."""

    inputs: tuple[Input, ...] = ()
    weights: tuple[Weight, ...] = ()
    random: bool = False
    batch_statistics: bool = False
    trainable: bool = False
    last: frozenset[Weight] = frozenset()  # the linear layers whose results it is made of
    softmax: bool = False  # was taken of those results

    @classmethod
    def behind(cls, call: Call) -> Hidden:
        return cls(call.inputs, call.weights, call.random, call.batch_statistics, call.trainable)

    @classmethod
    def joined(cls, parts: Sequence[Hidden], last: frozenset[Weight], *, softmax: bool) -> Hidden:
        inputs, weights, random, batch_statistics, trainable = {}, {}, False, False, False
        for part in parts:
            inputs.update(dict.fromkeys(part.inputs))
            weights.update(dict.fromkeys(part.weights))
            random |= part.random
            batch_statistics |= part.batch_statistics
            trainable |= part.trainable
        return cls(tuple(inputs), tuple(weights), random, batch_statistics, trainable, last, softmax)

    def __or__(self, other: Hidden) -> Hidden:
        return self.joined([self, other], self.last | other.last, softmax=self.softmax or other.softmax)


What = Node | Hidden | Weight | None


class Known:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.clock = count()
        self.copied = 0  # bytes
        self._copies: WeakValueDictionary[tuple, np.ndarray] = WeakValueDictionary()
        self.live: dict[Call | Input, Any] = {}  # what autograd calls each head and input that it can reach
        self.step_began = -1
        self._values: ByStorage[Node | Hidden] = ByStorage()
        self._earlier: ByStorage[Node] = ByStorage()
        self._review_at = 0

    def hidden_values(self) -> list[tuple[torch.UntypedStorage, Hidden]]:
        return [(storage, what) for storage, what in self._values.items() if isinstance(what, Hidden)]

    def forget(self) -> None:
        """From here on, earlier results count as plain data, unless a gradient goes back through them."""
        if self.live:
            nodes = ((key, what) for key, what in self._values.items() if isinstance(what, Node))
            self._earlier.update(pair for pair in nodes if self._is_live(pair[1]))
        self._values.clear()
        self.step_began = next(self.clock)
        if len(self.live) >= self._review_at or len(self._earlier) < len(self.live):
            # An edge keeps its whole pass in memory.
            held = {origin.call for node in self._earlier.values() for origin in node.origins}
            self.live = {call: edge for call, edge in self.live.items() if call in held}
            self._review_at = 2 * len(self.live)

    def _is_live(self, node: Node) -> bool:
        return any(origin.call in self.live for origin in node.origins)

    def of(self, tensor: Tensor) -> What:
        if not has_storage(tensor):
            return None
        if type(tensor) is Tensor and (value := self._value(tensor)):
            return value
        weight = self.weights.find(tensor)
        if weight is not None:
            return weight
        base = base_of(tensor)
        if base.requires_grad and base.is_leaf and base.numel() == 1:
            return self.weights.add(base)
        return self._value(tensor)

    def _value(self, tensor: Tensor) -> Node | Hidden | None:
        storage = tensor.untyped_storage()
        value = self._values.get(storage) or (self._earlier.get(storage) if self._earlier else None)
        from_before = type(value) is Node and value.since < self.step_began
        return None if from_before and not (tensor.requires_grad and torch.is_grad_enabled()) else value

    def remember(self, tensor: Tensor, value: Node | Hidden | None) -> None:
        if not has_storage(tensor):
            return
        if self._earlier:
            self._earlier.pop(tensor.untyped_storage(), None)
        if value is None:
            self._values.pop(tensor.untyped_storage(), None)
        else:
            self._values[tensor.untyped_storage()] = value

    def ref(self, tensor: Tensor, what: What) -> Ref:
        carries_gradient = tensor.requires_grad and torch.is_grad_enabled()
        if isinstance(what, Node):
            node = what
        elif isinstance(what, Weight):
            node = self.origin("weight", what.tensor, weight=what)
        else:
            node = self.data(tensor)
        return Ref(node, layout_of(tensor), carries_gradient)

    def data(self, tensor: Tensor) -> Node:
        return Node("data", next(self.clock), self._copy(tensor), layout_of(tensor))

    def origin(self, kind: Any, tensor: Tensor, **fields: Any) -> Node:
        node = Node(
            kind, next(self.clock), self._copy(tensor), layout_of(tensor), line=current_line(), **fields
        )
        node.origins = frozenset([node]).union(*(ref.node.origins for ref in node.inputs))
        node.since = min(
            (ref.node.since for ref in node.inputs), default=node.time if kind == "head" else np.inf
        )
        return adopted(node, self.step_began) if node.inputs else node

    def operation(self, name: str, function: Any, args: tuple, refs: tuple[Ref, ...], out: Tensor) -> Node:
        node = Node("operation", next(self.clock), self._copy(out), layout_of(out), name, function, args)
        node.inputs, node.line = refs, current_line()
        node.origins = frozenset().union(*(ref.node.origins for ref in refs))
        node.since = min((ref.node.since for ref in refs), default=np.inf)
        return adopted(node, self.step_began)

    def _copy(self, tensor: Tensor) -> np.ndarray:
        self.copied += tensor.nbytes
        copy = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
        if copy.nbytes < _WORTH_SHARING:
            return copy
        # Each network is given the same rows, and each epoch the same ones again.
        return self._copies.setdefault((copy.shape, copy.dtype, sha256(copy.data).digest()), copy)


def layout_of(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def tensors_in(args: Any) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, list | tuple):
            yield from tensors_in(arg)
