"""Turns a stream of tensor operations into the graph of `graph.py`.

Values are followed by storage, so views, `.detach()` and in-place writes need no special care from the
subject. Only what derives from a network's output, a small weight or noise is followed. Inside a network
nothing is kept but which inputs and weights were involved.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence import operators
from rlconform.evidence.graph import Call, Input, Layout, Node, Ref
from rlconform.evidence.source import current_line, current_place
from rlconform.evidence.torch_internals import (
    Operator,
    OperatorListener,
    Traits,
    base_of,
    beneath_vmap,
    has_storage,
    traits,
)
from rlconform.evidence.weights import Weight, Weights
from rlconform.own_errors import Guard, theirs

_LARGEST_VALUE = 1 << 21  # elements
_LARGEST_PARTLY_WRITTEN = 1 << 12  # a rollout filled row by row would be copied once per row


@dataclass(frozen=True, slots=True)
class Hidden:
    """A value inside a network."""

    inputs: tuple[Input, ...] = ()
    weights: tuple[Weight, ...] = ()
    random: bool = False
    batch_statistics: bool = False
    trainable: bool = False

    def __or__(self, other: Hidden) -> Hidden:
        return Hidden(
            tuple(dict.fromkeys(self.inputs + other.inputs)),
            tuple(dict.fromkeys(self.weights + other.weights)),
            self.random or other.random,
            self.batch_statistics or other.batch_statistics,
            self.trainable or other.trainable,
        )


Known = Node | Hidden | Weight | None


class Tape:
    def __init__(self, weights: Weights, on_call: Callable[[Call], None], guard: Guard) -> None:
        self.listener = OperatorListener(guard(self._hear))
        self.head_widths = {1, 2}
        self.clock = count()
        self.steps = 0
        self.precision = torch.float32
        self.live: dict[Call | Input, Any] = {}  # what autograd calls each head and input that it can reach
        self._weights = weights
        self._on_call = on_call
        self._values: WeakKeyDictionary[torch.UntypedStorage, Node | Hidden] = WeakKeyDictionary()

    def forget(self) -> None:
        """From here on, earlier results count as plain data."""
        self._values.clear()
        self.live.clear()

    def ref(self, tensor: Tensor) -> Ref:
        return self._ref(tensor, self._know(tensor))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Note a linear layer that ran while the listener was off."""
        width = out.shape[-1] if out.ndim else 1
        (x, input_axis), (out, member_axis) = beneath_vmap(x), beneath_vmap(out)
        parts = [beneath_vmap(part)[0] for part in (weight, bias) if part is not None]
        if beneath_vmap(weight)[1] is None:
            input_axis = member_axis = None  # one network, mapped over more rows
        if not has_storage(out):
            return
        self._layer(self._entering(x, input_axis), parts, out, width, member_axis)

    # What is known of a tensor

    def _know(self, tensor: Tensor) -> Known:
        if not has_storage(tensor):
            return None
        if type(tensor) is Tensor and (value := self._values.get(tensor.untyped_storage())):
            return value
        weight = self._weights.find(tensor)
        if weight is not None:
            return weight
        base = base_of(tensor)
        if base.requires_grad and base.is_leaf and base.numel() == 1:
            return self._weights.add(base)
        return self._values.get(tensor.untyped_storage())

    def _hidden(self, known: Known) -> Hidden | None:
        if type(known) is Weight and (known.in_network or known.tensor.numel() > max(self.head_widths)):
            return Hidden(weights=(known,))
        return known if isinstance(known, Hidden) else None

    def _ref(self, tensor: Tensor, known: Known) -> Ref:
        carries_gradient = tensor.requires_grad and torch.is_grad_enabled()
        if isinstance(known, Node):
            return Ref(known, _layout(tensor), carries_gradient)
        if isinstance(known, Weight):
            node = self._origin("weight", known.tensor, weight=known)
        else:
            node = Node("data", next(self.clock), _values(tensor), _layout(tensor))
        return Ref(node, _layout(tensor), carries_gradient)

    def _origin(self, kind: Any, tensor: Tensor, **fields: Any) -> Node:
        node = Node(kind, next(self.clock), _values(tensor), _layout(tensor), line=current_line(), **fields)
        node.origins = frozenset([node]).union(*(ref.node.origins for ref in node.inputs))
        return node

    def _remember(self, tensor: Tensor, value: Node | Hidden | None) -> None:
        if value is not None:
            self._values[tensor.untyped_storage()] = value
        elif has_storage(tensor):
            self._values.pop(tensor.untyped_storage(), None)

    # Networks

    def _entering(self, tensor: Tensor, member_axis: int | None = None) -> Hidden:
        known = self._know(tensor)
        hidden = self._hidden(known)
        if hidden is not None:
            return hidden
        entry = Input(self._ref(tensor, known), member_axis)
        if tensor.requires_grad:
            self.live[entry] = _edge(tensor)
        return Hidden(inputs=(entry,))

    def _layer_weights(self, tensor: Tensor) -> Hidden:
        known = self._know(tensor)
        if isinstance(known, Hidden) and not (tensor.requires_grad and base_of(tensor).is_leaf):
            return known  # computed on the spot, as by weight normalisation
        weight = known if isinstance(known, Weight) else self._weights.add(base_of(tensor))
        if not weight.in_network:
            self._remember(tensor, None)
            weight.in_network = True
            weight.first_value = weight.note_value()
        return Hidden(weights=(weight,), trainable=tensor.requires_grad and torch.is_grad_enabled())

    def _layer(
        self, hidden: Hidden, parts: list[Tensor], out: Tensor, width: int, member_axis: int | None
    ) -> None:
        for part in parts:
            hidden |= self._layer_weights(part)
        if width in self.head_widths:
            self._head(hidden, out, int(parts[0].storage_offset()), width, member_axis)
        else:
            self._remember(out, hidden)

    def _head(
        self, hidden: Hidden, out: Tensor, address: int, width: int | None, member_axis: int | None
    ) -> None:
        if out.is_floating_point() and out.dtype.itemsize < self.precision.itemsize:
            self.precision = out.dtype
        head = self._origin("head", out, descendants=[])
        head.call = call = Call(
            head=head,
            inputs=hidden.inputs,
            weights=hidden.weights,
            address=address,
            width=width or 1,
            from_layer=width is not None,
            member_axis=member_axis,
            random=hidden.random,
            batch_statistics=hidden.batch_statistics,
            trainable=hidden.trainable,
            steps_before=self.steps,
        )
        self._remember(out, head)
        if torch.is_grad_enabled():
            self.live[call] = _edge(out)
        self._on_call(call)

    def _matrix_product(self, args: tuple, out: Tensor) -> bool:
        """Note a layer written as a bare matrix product; False if this product is no layer."""
        *bias, x, matrix = _tensors(args)
        known, base = self._know(matrix), base_of(matrix)
        trainable = base.requires_grad and base.is_leaf
        frozen = known is None and (
            isinstance(self._know(x), Hidden) or matrix.shape[-1] > max(self.head_widths)
        )
        if not (
            isinstance(known, Weight) or self._hidden(known) or trainable or (frozen and x.shape[-1] > 1)
        ):
            return False
        member_axis = 0 if out.ndim == 3 else None
        width = out.shape[-1] if matrix.ndim > 1 else 1
        self._layer(self._entering(x, member_axis), [matrix, *bias], out, width, member_axis)
        latest = self._values.get(out.untyped_storage())
        if isinstance(latest, Node) and not bias:
            latest.name = "product"
        return True

    def _add_bias(self, product: Node, bias: Tensor, out: Tensor) -> None:
        assert product.call is not None
        call = product.call
        call.from_layer = False
        hidden = Hidden(call.inputs, call.weights, call.random, call.batch_statistics, call.trainable)
        hidden |= self._layer_weights(bias)
        self._head(hidden, out, call.address, call.width, call.member_axis)

    def _normalisation(self, name: str, args: tuple, out: Tensor) -> None:
        hidden = self._entering(args[0])
        for position, part in enumerate(args[1:5], start=1):
            if isinstance(part, Tensor):
                hidden |= self._layer_weights(part)
                if position > 2 and "batch_norm" in name:
                    hidden.weights[-1].statistic = True
        if "batch_norm" in name and args[5] is True:
            hidden = replace(hidden, batch_statistics=True)
        self._remember(out, hidden)

    def _inside_network(self, op: Traits, tensors: list[Tensor], known: list[Known], result: Any) -> None:
        noisy = any(type(what) is Node and any(o.kind == "noise" for o in what.origins) for what in known)
        hidden = Hidden(random=op.random or (noisy and op.name != "cat"))
        for tensor, what in zip(tensors, known, strict=True):
            if op.name == "cat":
                hidden |= self._entering(tensor)
            elif type(what) is Weight and any(type(other) is Hidden and other.inputs for other in known):
                hidden |= self._layer_weights(tensor)  # a bias or a gain, applied by hand
            else:
                hidden |= self._hidden(what) or Hidden()
        largest = max(tensor.numel() for tensor in tensors)
        for out in _tensors([tensors[0] if op.in_place else result]):
            if op.name in operators.COPIES and not hidden.inputs and not op.in_place:
                self._remember(out, None)  # a copy of a weight is a new weight
            elif op.name in operators.REDUCTIONS and out.numel() <= largest and not op.in_place:
                self._head(hidden, out, 0, None, None)
            else:
                self._remember(out, hidden)

    # Operations

    def _hear(self, operator: Operator, args: tuple, kwargs: dict) -> Any:
        op = traits(operator)
        if op.composite:
            return theirs(self.listener.decomposed, operator, args, kwargs)
        if op.view:
            if isinstance(args[0], torch.nn.Parameter) and has_storage(args[0]):
                self._weights.add(args[0])
            return theirs(operator, *args, **kwargs)
        if op.name in operators.IGNORED:
            return theirs(operator, *args, **kwargs)
        tensors = list(_tensors(args))
        known = [self._know(tensor) for tensor in tensors]
        if op.in_place and isinstance(known[0], Weight):
            for weight in known[: len(args[0]) if isinstance(args[0], list) else 1]:
                if isinstance(weight, Weight) and weight.in_network and weight.written_at is None:
                    weight.written_at = current_place()
            return theirs(operator, *args, **kwargs)

        inside = any(self._hidden(what) for what in known)
        followed = (op.random or any(known)) and not inside and not op.writes_out
        # An in-place operation destroys its input, so inputs are read first.
        refs = self._refs(tensors, known) if followed and not op.name.startswith("_foreach") else None
        result = theirs(operator, *args, **kwargs)

        if op.name in operators.PRODUCTS and self._matrix_product(args, result):
            return result
        if op.name in operators.NORMALISATIONS:
            self._normalisation(op.name, args, result[0])
        elif op.name == "add" and len(known) == 2 and _takes_bias(known[0], tensors[1], known[1]):
            assert isinstance(known[0], Node)
            self._add_bias(known[0], tensors[1], result)
        elif inside:
            self._inside_network(op, tensors, known, result)
        elif refs is not None:
            self._operation(operator, op, _substitute(args, iter(refs)), kwargs, refs, result)
        elif op.in_place or op.writes_out:
            for tensor in _tensors([args[0] if op.in_place else result]):
                self._remember(tensor, None)
        return result

    def _refs(self, tensors: list[Tensor], known: list[Known]) -> tuple[Ref, ...] | None:
        if any(tensor.numel() > _LARGEST_VALUE or not has_storage(tensor) for tensor in tensors):
            return None
        return tuple(self._ref(tensor, what) for tensor, what in zip(tensors, known, strict=True))

    def _operation(
        self,
        operator: Operator,
        op: Traits,
        args: tuple,
        kwargs: dict,
        refs: tuple[Ref, ...],
        result: Any,
    ) -> None:
        several = isinstance(result, tuple | list)
        for position, out in enumerate(result if several else [result]):
            if not isinstance(out, Tensor) or not has_storage(out) or out.numel() > _LARGEST_VALUE:
                continue
            if op.random and not out.is_floating_point() and not any(ref.node.origins for ref in refs):
                self._remember(out, None)  # such as the rows of a batch: data, not a policy's noise
                continue
            if op.random:
                node = self._noise(op, args, refs, out)
            else:
                function = partial(operators.on_copy, operator) if op.in_place else operator
                node = self._node(op.name, function, args, refs, out)
                node.kwargs, node.result = kwargs, position if several else None
            self._remember(out, self._written(node, out, refs) if op.in_place else node)

    def _node(self, name: str, function: Any, args: tuple, refs: tuple[Ref, ...], out: Tensor) -> Node:
        origins = frozenset().union(*(ref.node.origins for ref in refs))
        node = Node("operation", next(self.clock), _values(out), _layout(out), name, function, args)
        node.inputs, node.origins, node.line = refs, origins, current_line()
        return _adopted(node)

    def _noise(self, op: Traits, args: tuple, refs: tuple[Ref, ...], out: Tensor) -> Node:
        if op.name != "normal":
            parents = refs if op.name in operators.DRAWS_FROM_INPUT and not op.in_place else ()
            return _adopted(self._origin("noise", out, name=op.name, inputs=parents))
        # Mean and deviation are kept apart from the draw, so that each can be varied alone.
        start = 1 if op.in_place else 0
        mean, std = [*args[start:], *(0.0, 1.0)[len(args) - start :]][:2]
        real_mean, real_std = (part.value if isinstance(part, Ref) else part for part in (mean, std))
        noise = self._origin("noise", out, name="randn")
        with np.errstate(all="ignore"):
            noise.value = np.nan_to_num(
                (noise.value.astype(float) - real_mean) / real_std, posinf=0, neginf=0
            )
        parts = (mean, std, noise.ref)
        inputs = tuple(part for part in parts if isinstance(part, Ref))
        return self._node("normal", operators.shifted_and_scaled, parts, inputs, out)

    def _written(self, node: Node, view: Tensor, refs: tuple[Ref, ...]) -> Node | None:
        """The whole storage's node after `node` was written into a view of it."""
        size = view.untyped_storage().nbytes() // view.element_size()
        if size == view.numel():
            return node
        if size > _LARGEST_PARTLY_WRITTEN and not view.requires_grad:
            return None
        before = refs[0].node
        whole = view.as_strided((size,), (1,), 0)
        if before.kind == "data":
            before = Node("data", next(self.clock), _values(whole), _layout(whole))
        parts = (Ref(before, _layout(whole), True), node.ref)
        function = partial(operators.overwritten, node.layout.addresses())
        return self._node("write", function, parts, parts, whole)


def _takes_bias(product: Known, bias: Tensor, known: Known) -> bool:
    plain = known is None and bias.shape[-2:-1] in ((), (1,)) and bias.ndim > 0
    return isinstance(product, Node) and product.name == "product" and (isinstance(known, Weight) or plain)


def _adopted(node: Node) -> Node:
    for origin in node.origins:
        if origin.descendants is not None:
            origin.descendants.append(node)
    return node


def _edge(tensor: Tensor) -> Any:
    """Autograd's name for this version of a tensor. Beneath autograd, a new result has none yet."""
    return tensor if tensor.grad_fn is None else torch.autograd.graph.get_gradient_edge(tensor)


def _layout(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def _values(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True).copy()


def _tensors(args: Any) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, list | tuple):
            yield from _tensors(arg)


def _substitute(args: Any, refs: Iterator[Ref]) -> tuple:
    return tuple(
        next(refs)
        if isinstance(arg, Tensor)
        else list(_substitute(arg, refs))
        if isinstance(arg, list | tuple)
        else arg
        for arg in args
    )
