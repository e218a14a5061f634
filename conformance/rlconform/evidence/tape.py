"""Turns a stream of tensor operations into the graph of `graph.py`.

Only what derives from a network's output, a small weight or noise is followed. What happens to observations
and inside networks is left to `provenance.py` and `passes.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence import operators
from rlconform.evidence.catalogue import Catalogue
from rlconform.evidence.graph import Call, Node, Ref, calls_behind, with_refs
from rlconform.evidence.known import Hidden, Known, What, layout_of, tensors_in
from rlconform.evidence.passes import Passes
from rlconform.evidence.provenance import Rows
from rlconform.evidence.rote import Rote, signature
from rlconform.evidence.source import current_place
from rlconform.evidence.torch_internals import (
    Operator,
    OperatorListener,
    Traits,
    beneath_vmap,
    has_storage,
    traits,
)
from rlconform.evidence.weights import Weight, Weights
from rlconform.own_errors import Guard, theirs

_LARGEST_VALUE = 1 << 24  # elements
_LARGEST_PARTLY_WRITTEN = 1 << 12  # a rollout filled row by row would be copied once per row
_LAYERS = operators.PRODUCTS | operators.HIDDEN_LAYERS | operators.NORMALISATIONS


class Tape:
    def __init__(
        self, weights: Weights, catalogue: Catalogue, on_call: Callable[[Call], None], guard: Guard
    ) -> None:
        self.listener = OperatorListener(guard(self._hear))
        self.known = Known(weights)
        self.passes = Passes(self.known, catalogue, on_call)
        self.rote = Rote(self.known, self.passes, catalogue)
        self.clock = self.known.clock
        self.used = False  # since it last forgot
        self._provenance = self.passes.provenance

    def forget(self) -> None:
        self.used = False
        self.passes.stepped()
        self.known.forget()

    def ref(self, tensor: Tensor) -> Ref:
        return self.known.ref(tensor, self.known.of(tensor))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Note a linear layer that ran while the listener was off."""
        self.used, rote, calls = True, self.rote, self.passes.calls
        if not (rote.follows() and type(weight) is torch.nn.Parameter and has_storage(out)):
            rote.interrupt()
            self._linear(x, weight, bias, out)
        elif rote.expects(key := (id(weight), id(bias), x.shape, out.requires_grad)):
            rote.recite(x, out)
        else:
            self._linear(x, weight, bias, out)
            rote.learn(key, x, out, self.passes.calls - calls)

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
        width = out.shape[-1] if out.ndim else 1
        (x, input_axis), (out, member_axis) = beneath_vmap(x), beneath_vmap(out)
        parts = [beneath_vmap(part)[0] for part in (weight, bias) if part is not None]
        if beneath_vmap(weight)[1] is None:
            input_axis = member_axis = None  # one network, mapped over more rows
        if has_storage(out):
            self.passes.linear(x, parts, out, width, (input_axis, member_axis))

    def _hear(self, operator: Operator, args: tuple, kwargs: dict) -> Any:
        self.used, op, rote = True, traits(operator), self.rote
        if op.composite:
            return theirs(self.listener.decomposed, operator, args, kwargs)
        if not rote.follows():
            return self._taped(operator, op, args, kwargs)
        if rote.expects(key := (id(operator), signature(args))):
            result = theirs(operator, *args, **kwargs)
            rote.recite(None, result)
            return result
        calls = self.passes.calls
        result = self._taped(operator, op, args, kwargs)
        rote.learn(key, None, result, self.passes.calls - calls)
        return result

    def _taped(self, operator: Operator, op: Traits, args: tuple, kwargs: dict) -> Any:
        if op.view:
            if isinstance(args[0], torch.nn.Parameter) and has_storage(args[0]):
                self.known.weights.add(args[0])
            view = theirs(operator, *args, **kwargs)
            self.passes.viewed(args[0], view)
            return view
        if op.name in operators.IGNORED:
            return theirs(operator, *args, **kwargs)
        tensors = list(tensors_in(args))
        known = [self.known.of(tensor) for tensor in tensors]
        if op.in_place and isinstance(known[0], Weight):
            for weight in known[: len(args[0]) if isinstance(args[0], list) else 1]:
                if isinstance(weight, Weight) and weight.in_network and weight.written_at is None:
                    weight.written_at = current_place()
            return theirs(operator, *args, **kwargs)

        elementwise = op.pointwise and len(known) == 1 and not (op.random or op.writes_out)
        if elementwise and self.passes.is_activated(known[0], args[0]):
            result = theirs(operator, *args, **kwargs)
            self.passes.activation(known[0], args[0], result)
            return result

        given = self._rows(op, tensors, known)
        inside = self._is_inside(op, tensors, known, given)
        followed = (op.random or any(known)) and not (
            inside
            or op.writes_out
            or _wipes(op, args)
            or _alters_observations(known, given)
            or Hidden in map(type, known)
        )
        # An in-place operation destroys its input, so inputs are read first.
        refs = self._refs(tensors, known) if followed and not op.name.startswith("_foreach") else None
        result = theirs(operator, *args, **kwargs)
        if self._layer(op, args, tensors, known, result):
            return result
        outs = list(tensors_in([args[0] if op.in_place else result]))
        if inside:
            self.passes.inside(op, tensors, known, given, outs)
        elif refs is not None:
            self._operation(operator, op, with_refs(args, iter(refs), Tensor), kwargs, refs, result)
        elif op.in_place or op.writes_out:
            for out in outs:
                self.known.remember(out, None)
        if any(_is_lost(what) and not rows for what, rows in zip(known, given, strict=True)):
            given = [None] * len(given)
        for out in outs if any(given) or op.in_place else ():
            self._provenance.carry(operator, op, args, tensors, given, out, hidden=inside)
        return result

    def _rows(self, op: Traits, tensors: list[Tensor], known: list[What]) -> list[Rows | None]:
        """The observations in each operand. What is picked from, or written into, may be a whole replay."""
        if op.name in _LAYERS - operators.PRODUCTS or op.name.startswith("_foreach"):
            return [None] * len(tensors)
        passive = op.name in operators.PICKS or (op.in_place and not op.pointwise) or op.name == "copy"
        return [
            self._provenance.picked_from(tensor)
            if n == 0 and what is None and op.name in operators.PICKS
            else self._provenance.joined_to(tensor)
            if what is None and op.name == "cat"
            else self._provenance.rows(tensor, look_up=what is None and not (passive and n == 0))
            for n, (tensor, what) in enumerate(zip(tensors, known, strict=True))
        ]

    def _is_inside(
        self, op: Traits, tensors: list[Tensor], known: list[What], given: list[Rows | None]
    ) -> bool:
        """A network begins at its first layer, or at arithmetic on an observation joined to its action."""
        if op.name == "index_put" and not (known[0] or tensors[-1].requires_grad):
            return False  # a state is put back into its buffer
        if any(rows and rows.columns for rows in given) and op.name not in operators.MOVES | _LAYERS:
            return True
        if any(given) and not any(type(what) is Hidden and what.inputs for what in known):
            return False
        return any(self.passes.hidden(what) for what in known)

    def _layer(self, op: Traits, args: tuple, tensors: list[Tensor], known: list[What], result: Any) -> bool:
        if op.name in operators.PRODUCTS:
            return self.passes.product(args, result)
        if op.name in operators.NORMALISATIONS:
            self.passes.normalisation(op.name, args, result[0])
        elif op.name in operators.HIDDEN_LAYERS and not _is_filter(op, tensors, known):
            self.passes.hidden_layer(op.name, args, result)
        elif op.name == "add" and len(known) == 2 and _takes_bias(known[0], tensors[1], known[1]):
            assert isinstance(known[0], Node)
            self.passes.add_bias(known[0], tensors[1], result)
        else:
            return False
        return True

    def _refs(self, tensors: list[Tensor], known: list[What]) -> tuple[Ref, ...] | None:
        if any(tensor.numel() > _LARGEST_VALUE or not has_storage(tensor) for tensor in tensors):
            return None
        return tuple(self.known.ref(tensor, what) for tensor, what in zip(tensors, known, strict=True))

    def _operation(
        self, operator: Operator, op: Traits, args: tuple, kwargs: dict, refs: tuple[Ref, ...], result: Any
    ) -> None:
        several = isinstance(result, tuple | list)
        for position, out in enumerate(result if several else [result]):
            if not isinstance(out, Tensor) or not has_storage(out) or out.numel() > _LARGEST_VALUE:
                continue
            if op.random and not out.is_floating_point() and not any(ref.node.origins for ref in refs):
                self.known.remember(out, None)  # such as the rows of a batch: data, not a policy's noise
                continue
            if op.random:
                node = self._noise(op, args, refs, out)
            else:
                function = partial(operators.on_copy, operator) if op.in_place else operator
                node = self.known.operation(op.name, function, args, refs, out)
                node.kwargs, node.result = kwargs, position if several else None
            self.known.remember(out, self._written(node, out, refs) if op.in_place else node)

    def _noise(self, op: Traits, args: tuple, refs: tuple[Ref, ...], out: Tensor) -> Node:
        if op.name != "normal":
            parents = refs if op.name in operators.DRAWS_FROM_INPUT and not op.in_place else ()
            return self.known.origin("noise", out, name=op.name, inputs=parents)
        # Mean and deviation are kept apart from the draw, so that each can be varied alone.
        start = 1 if op.in_place else 0
        mean, std = [*args[start:], *(0.0, 1.0)[len(args) - start :]][:2]
        real_mean, real_std = (part.value if isinstance(part, Ref) else part for part in (mean, std))
        noise = self.known.origin("noise", out, name="randn")
        with np.errstate(all="ignore"):
            noise.value = np.nan_to_num(
                (noise.value.astype(float) - real_mean) / real_std, posinf=0, neginf=0
            )
        parts = (mean, std, noise.ref)
        inputs = tuple(part for part in parts if isinstance(part, Ref))
        return self.known.operation("normal", operators.shifted_and_scaled, parts, inputs, out)

    def _written(self, node: Node, view: Tensor, refs: tuple[Ref, ...]) -> Node | None:
        """The whole storage's node after `node` was written into a view of it."""
        size = view.untyped_storage().nbytes() // view.element_size()
        if size == view.numel():
            return node
        if size > _LARGEST_PARTLY_WRITTEN and not view.requires_grad:
            return None
        whole = view.as_strided((size,), (1,), 0)
        before = self.known.data(whole) if refs[0].node.kind == "data" else refs[0].node
        parts = (Ref(before, layout_of(whole), True), node.ref)
        function = partial(operators.overwritten, node.layout.addresses())
        return self.known.operation("write", function, parts, parts, whole)


def _alters_observations(known: list[What], given: list[Rows | None]) -> bool:
    """As a normaliser or an augmentation does. The result is data, whatever weights or noise it took."""
    return any(given) and not any(type(what) is Node and any(calls_behind(what)) for what in known)


def _is_filter(op: Traits, tensors: list[Tensor], known: list[What]) -> bool:
    """A convolution of networks' outputs with a constant kernel is arithmetic, such as a discounted sum."""
    if "convolution" not in op.name or known[1] or isinstance(tensors[1], torch.nn.Parameter):
        return False
    return type(known[0]) is Node and any(calls_behind(known[0])) and not tensors[1].requires_grad


def _wipes(op: Traits, args: tuple) -> bool:
    """A buffer that is cleared for each update must not chain it to all those before."""
    if not op.in_place:
        return False
    zeroes = op.name == "zero" or (op.name == "mul" and isinstance(args[1], int | float) and args[1] == 0)
    return zeroes and not args[0].requires_grad and args[0].nbytes == args[0].untyped_storage().nbytes()


def _is_lost(what: What) -> bool:
    """Asked of a value without rows. Whatever it goes into must not pass for the other operands' rows."""
    return type(what) is Hidden and any(entry.serials is not None for entry in what.inputs)


def _takes_bias(product: What, bias: Tensor, what: What) -> bool:
    plain = what is None and bias.shape[-2:-1] in ((), (1,)) and bias.ndim > 0
    return isinstance(product, Node) and product.name == "product" and (isinstance(what, Weight) or plain)
