"""The dataflow between networks' outputs and losses. A network itself is a black box: a `Call`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rlconform.evidence.atoms import Atoms
from rlconform.evidence.source import Line
from rlconform.evidence.weights import Weight


class Layout(NamedTuple):
    """How a tensor lies in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def addresses(self) -> np.ndarray:
        addresses = np.full(self.shape, self.offset)
        for axis, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True):
            addresses += axis * stride
        return addresses


@dataclass(eq=False, slots=True)
class Node:
    """One tensor's values at one moment. Heads, weights and noise are the origins of all the others."""

    kind: Literal["data", "head", "weight", "noise", "operation"]
    time: int
    value: np.ndarray
    layout: Layout
    name: str = ""  # the operator's
    function: Callable[..., Any] | None = None
    args: tuple = ()
    kwargs: dict[str, Any] | None = None
    result: int | None = None  # which of the function's several results
    inputs: tuple[Ref, ...] = ()
    origins: frozenset[Node] = frozenset()
    line: Line | None = None
    call: Call | None = None
    weight: Weight | None = None
    descendants: list[Node] | None = None  # of a head, in order
    since: float = np.inf  # the time of the earliest head among its origins
    form: int | None = None  # a hash of the operations behind it, once the judge has asked

    @property
    def ref(self) -> Ref:
        return Ref(self, self.layout, True)

    @property
    def is_normal_draw(self) -> bool:
        return self.kind == "noise" and self.name.startswith("randn")

    def __repr__(self) -> str:
        return f"<{self.name or self.kind} {self.time} {self.value.shape}>"


class Ref(NamedTuple):
    """A view of a node, as an operation received it."""

    node: Node
    layout: Layout
    carries_gradient: bool

    def positions(self) -> np.ndarray:
        """For each element, its position in the node's flattened value."""
        own, wanted = self.node.layout.addresses().ravel(), self.layout.addresses()
        position_of = np.zeros(max(own.max(initial=0), wanted.max(initial=0)) + 1, dtype=np.int64)
        position_of[own] = np.arange(own.size)
        return np.asarray(position_of[wanted])

    @property
    def value(self) -> np.ndarray:
        if self.layout == self.node.layout:
            return self.node.value
        return np.asarray(self.node.value.ravel()[self.positions()])


class Remembered(NamedTuple):
    """Of a state that earlier passes made."""

    entered: np.ndarray  # for each row, the time of the input that it was made from; −1 for none
    rows: np.ndarray  # and the row of that input
    makers: frozenset[Weight]


@dataclass(eq=False, slots=True)
class Input:
    """A tensor that entered a network."""

    ref: Ref
    member_axis: int | None = None  # under vmap
    serials: np.ndarray | None = None  # of the observation in each row
    columns: slice | None = None  # those that hold it, where others were joined to it
    sampled: bool = False  # it was a picture or a state, and `ref` holds a few numbers of each row
    remembered: Remembered | None = None


def observation_among(inputs: tuple[Input, ...]) -> Input:
    """A recurrent cell may take its state first."""
    return next((entry for entry in inputs if entry.serials is not None), inputs[0])


@dataclass(eq=False, slots=True)
class Call:
    """One output head of one pass through a network."""

    head: Node
    inputs: tuple[Input, ...]
    weights: tuple[Weight, ...]
    address: int  # of the last layer within its weight: slices of one stacked tensor are different networks
    width: int
    from_layer: bool  # False for a reduction of hidden values, such as a weight penalty
    member_axis: int | None  # the axis of `head` that runs over an ensemble
    random: bool  # dropout or other noise was at work inside
    batch_statistics: bool  # a normalisation layer used the batch's own, which mixes the rows
    trainable: bool  # a gradient at the head goes on to the weights
    steps_before: int  # environment steps
    jacobians: dict[Input, np.ndarray] = field(default_factory=dict)  # (members, *input shape)
    serials: np.ndarray | None = None  # of the observation that each row comes from
    atoms: Atoms | None = None  # where `head` is the value of a distribution
    spread: Node | None = None  # and the rest of that distribution
    padding: int = 0  # rows of zeros that went through the network too, and that the loss left out
    joint: bool = False  # its rows went through the network together with others
    by_rote: bool = False  # only its input and output were kept

    @property
    def training_mode(self) -> bool:
        return self.random or self.batch_statistics

    @property
    def network(self) -> tuple[tuple[Weight, ...], int]:
        return self.weights, self.address

    @property
    def outputs(self) -> np.ndarray:
        """(rows, width), of an ensemble's first member."""
        return np.asarray(self.table(self.head.value)[0])

    def table(self, values: np.ndarray) -> np.ndarray:
        """An array shaped like the head, as (ensemble members, rows, width)."""
        values = values[None] if self.member_axis is None else np.moveaxis(values, self.member_axis, 0)
        return values.reshape(len(values), -1, self.width)

    def members(self, values: np.ndarray) -> np.ndarray:
        """The same as (members, rows), where each output column counts as a member."""
        table = self.table(values)
        return table.transpose(0, 2, 1).reshape(-1, table.shape[1])

    def from_members(self, members: np.ndarray) -> np.ndarray:
        shape = self.head.value.shape
        values = np.empty(self.head.value.size, dtype=members.dtype)
        values[self.members(np.arange(values.size).reshape(shape))] = members
        return values.reshape(shape)


def contiguous(shape: tuple[int, ...]) -> Layout:
    return Layout(shape, tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))), 0)


def data_node(time: int, value: np.ndarray) -> Node:
    return Node("data", time, value, contiguous(value.shape))


def adopted(node: Node, since: float = -np.inf) -> Node:
    """Enter a node among the descendants of its heads, those before `since` aside."""
    for origin in node.origins:
        if origin.descendants is not None and origin.time >= since:
            origin.descendants.append(node)
    return node


def with_refs(args: Any, refs: Iterator[Ref], kind: type = Ref) -> tuple:
    """An operation's arguments, with these in place of those of one `kind`."""
    return tuple(
        next(refs)
        if isinstance(arg, kind)
        else list(with_refs(arg, refs, kind))
        if isinstance(arg, list | tuple)
        else arg
        for arg in args
    )


def upstream(nodes: Iterable[Node], *, stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes that these were computed from, themselves included, in order of time."""
    seen: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            if not stop(node):
                waiting.extend(ref.node for ref in node.inputs)
    return sorted(seen, key=lambda node: node.time)


def calls_behind(node: Node) -> Iterator[Call]:
    """The network passes whose outputs a node was computed from, earliest first."""
    for origin in sorted(node.origins, key=lambda origin: origin.time):
        if origin.call is not None:
            yield origin.call
