"""Finds a language model's passes among tensor operations: from an embedding to the product with a head.

The head is the last layer with a row for each token. It may be fused into the loss, so the gradient is read
at the hidden states that enter it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.source import Place, place_of_outer_call
from rlconform.evidence.tokens.log import Head, Pass
from rlconform.evidence.torch_internals import base_of
from rlconform.evidence.weights import Weight, Weights

_INPUT_ONLY = 3  # tokens that a model may read and never write


@dataclass
class _Open:
    """The pass under way."""

    place: Place
    tables: list[tuple[np.ndarray, int]] = field(default_factory=list)  # each lookup, and its table's length
    network: set[Weight] = field(default_factory=set)
    states: deque[Tensor] = field(
        default_factory=lambda: deque(maxlen=3)
    )  # the latest that were cut or viewed
    multiplied: bool = False
    dropout: bool = False
    valued: bool = False  # it ends in a trainable layer with one output
    head: Weight | None = None
    logits: tuple[int, Tensor] | None = None  # how many the head gave, and the state that the first is of
    found: Pass | None = None


class Passes:
    def __init__(
        self, weights: Weights, clock: Iterator[int], on_gradient: Callable[[Pass, Tensor], None]
    ) -> None:
        self._weights, self._clock, self._on_gradient = weights, clock, on_gradient
        self._open: _Open | None = None
        self._copies: dict[Weight, tuple[np.ndarray, Tensor]] = {}
        self._models: set[Weight] = set()  # every weight of the networks that have a head
        self._tables: set[Weight | None] = set()
        self.updates = 0
        self.has_values = False

    @property
    def latest(self) -> Pass | None:
        return self._open.found if self._open else None

    @property
    def is_headless(self) -> bool:
        return self._open is not None and self._open.found is None

    def is_of_model(self, table: Tensor) -> bool:
        return self._weights.find(table) in self._models

    def own_head(self, found: Pass) -> Tensor | None:
        """Its weight, unless that is the embedding too."""
        heads = (weight for weight, (_, copy) in self._copies.items() if copy is found.head.weight)
        return next((weight.tensor for weight in heads if weight not in self._tables), None)

    def begins_with(self, table: Tensor) -> bool:
        """Rather than being a further lookup, such as that of positions."""
        current = self._open
        return (
            not current or bool(current.found) or (current.multiplied and len(table) == current.tables[0][1])
        )

    def close(self) -> Pass | None:
        self.has_values |= bool(self._open and self._open.valued)
        found, self._open = self.latest, None
        return found

    def embedded(self, table: Tensor, tokens: Tensor) -> None:
        self._open = self._open or _Open(place_of_outer_call())
        self._tables.add(self._weights.find(table))
        rows = np.atleast_2d(tokens.numpy(force=True).astype(np.int64))
        self._open.tables.append((rows.reshape(-1, rows.shape[-1]), len(table)))

    def dropped_out(self) -> None:
        if self._open:
            self._open.dropout = True

    def used(self, parameter: Tensor) -> None:
        weight, current = self._weights.add(parameter), self._open
        if current:
            current.network.add(weight)
        if current and current.found and parameter.shape == current.found.head.weight.shape[:1]:
            current.found.head.bias = self._copy_of(weight)

    def viewed(self, tensor: Tensor) -> None:
        current = self._open
        if current and tensor.ndim == 3 and any(tensor.shape[:2] == rows.shape for rows, _ in current.tables):
            current.states.append(tensor)

    def bent(self, given: Tensor) -> None:
        """tanh, which straight after a head is a soft cap on its logits."""
        current = self._open
        if current and current.found and current.logits and given.numel() == current.logits[0]:
            head, state, current.logits = current.found.head, current.logits[1], None
            head.cap = float(head.logits(state, slice(1))) / float(given.flatten()[0])

    def multiplied(self, left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor) -> None:
        current, weight = self._open, self._weights.find(right)
        if not current or not weight or weight.tensor.ndim != 2 or weight is current.head or not left.numel():
            return
        current.multiplied = True
        current.network.add(weight)
        outputs, width = weight.tensor.shape
        current.valued |= outputs == 1 and weight.tensor.requires_grad and torch.is_grad_enabled()
        tokens = _tokens_of(current, outputs) if width == left.shape[-1] else None
        hidden = None if tokens is None else _hidden_states(left, tokens.shape, current.states)
        if tokens is None or hidden is None:
            return
        current.head, current.valued = weight, False
        self._models |= current.network
        current.logits = result.numel(), _by_row(left.reshape(-1, width)[:1], 1)[0]
        current.found = found = Pass(
            time=next(self._clock),
            place=current.place,
            tokens=tokens,
            hidden=_by_row(hidden, len(tokens)),
            head=Head(self._copy_of(weight)),
            network=frozenset(current.network),
            state=hash(frozenset(w.note_value().tobytes() for w in current.network if w.tensor.ndim > 1)),
            updates=self.updates,
            dropout=current.dropout,
            differentiable=hidden.requires_grad,
        )
        if bias is not None and isinstance(base_of(bias), torch.nn.Parameter):
            self.used(base_of(bias))
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: self._on_gradient(found, _by_row(gradient, len(tokens))))

    def _copy_of(self, weight: Weight) -> Tensor:
        value = weight.note_value()
        if weight not in self._copies or self._copies[weight][0] is not value:
            self._copies[weight] = value, weight.tensor.detach().to("cpu", torch.float32, copy=True)
        return self._copies[weight][1]


def _by_row(states: Tensor, rows: int) -> Tensor:
    with torch.inference_mode(False):
        return states.detach().reshape(rows, -1, states.shape[-1]).to("cpu", torch.float32, copy=True)


def _tokens_of(current: _Open, outputs: int) -> np.ndarray | None:
    """Those looked up in a table with as many rows. Positions, which only ever rise, come last."""
    fitting = [
        rows for rows, length in current.tables if 0 <= length - outputs <= _INPUT_ONLY and outputs > 1
    ]
    return max(fitting, key=lambda rows: ((np.diff(rows) < 0).any(), len(rows)), default=None)


def _hidden_states(given: Tensor, shape: tuple[int, ...], states: deque[Tensor]) -> Tensor | None:
    """The tensor, with every position or only the last, that a head's input was taken from."""
    width = given.shape[-1]
    rows = given.numel() // width
    if rows == shape[0] * shape[1]:
        return given
    first = given.reshape(-1, width)[0]
    for whole in reversed(states):
        if whole.shape == (*shape, width) and (whole == first).all(-1).any():
            return whole
    return given if rows == shape[0] else None
