"""Follows each pass through a network, from what enters it to its outputs. Nothing between them is kept.

An output is the result of a linear layer that goes into no other layer, unless as an action. Until a layer
has been seen to do either, it is taken for an output if it is as wide as a value or a policy's output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence import operators
from rlconform.evidence.atoms import Atoms
from rlconform.evidence.catalogue import Catalogue
from rlconform.evidence.graph import Call, Input, Node, calls_behind, data_node, upstream
from rlconform.evidence.known import Hidden, Known, What, tensors_in
from rlconform.evidence.memory import Memory
from rlconform.evidence.provenance import Provenance, Rows, kept_axes, spread
from rlconform.evidence.torch_internals import Traits, base_of, pinned
from rlconform.evidence.weights import Weight

_SAMPLE = 64  # numbers kept of each picture


class Passes:
    def __init__(self, known: Known, catalogue: Catalogue, on_call: Callable[[Call], None]) -> None:
        self.provenance = Provenance(catalogue)
        self.head_widths = {1, 2}
        self.action_widths: set[int] = set()
        self.choices = 0
        self.steps = self.calls = 0
        self.work = 0  # multiplications
        self.precision = torch.float32
        self._known, self._catalogue, self._on_call = known, catalogue, on_call
        self._memory = Memory()
        self._unread: dict[Call, frozenset[Weight]] = {}  # the layers behind each reduction of hidden values
        # By a layer's shape, since its target may reach the loss off the tape.
        self._wide_outputs: set[torch.Size] = set()
        self._atoms: dict[torch.Size, Atoms] = defaultdict(Atoms)
        # Of the hidden values in each storage, by its address: the width, and the pieces that make it up.
        self._widths: dict[int, tuple[int, int]] = {}

    def stepped(self) -> None:
        for storage, hidden in self._known.hidden_values():
            if hidden.inputs and hidden.weights and (width := self._widths.get(storage.data_ptr())):
                self._memory.keep(storage, *width, hidden)
        self._widths.clear()
        self._unread.clear()
        self.provenance.forget()

    def learn_outputs(self, loss: Node) -> list[Call]:
        """Note the layers behind a loss that were not taken for outputs. Returns their passes."""
        unread = [call for call in calls_behind(loss) if call in self._unread]
        new = {layer.tensor.shape for call in unread for layer in self._unread[call] if not layer.feeds}
        self._wide_outputs |= new
        return unread if new else []

    def hidden(self, what: What) -> Hidden | None:
        if type(what) is Weight and (what.in_network or what.tensor.numel() > max(self.head_widths)):
            return Hidden(weights=(what,))
        return what if isinstance(what, Hidden) else None

    def viewed(self, tensor: Tensor, view: Any) -> None:
        """Where a layer's result is unfolded into actions and atoms, note which axis is which."""
        unfolds = isinstance(view, Tensor) and view.ndim == 3 > tensor.ndim and min(view.shape[1:]) > 1
        if unfolds and self.choices in view.shape[1:] and view.numel() == tensor.numel():
            hidden = self._known.of(tensor)
            for layer in hidden.last if isinstance(hidden, Hidden) else ():
                self._atoms[layer.tensor.shape].axis = (
                    -2 if view.shape[-1] == self.choices != view.shape[-2] else -1
                )

    # What enters

    def entering(self, tensor: Tensor, rows: Rows | None, member_axis: int | None = None) -> Hidden:
        what = self._known.of(tensor)
        if (hidden := self.hidden(what)) is not None:
            return hidden
        form, serials = self._catalogue.form, None
        if rows is None:
            entry = Input(self._known.ref(tensor, what), member_axis)
            entry.remembered = None if what else self._memory.recall(tensor)
        elif (
            not (what or rows.columns)
            and form
            and (form.states or (rows.part >= 0 and form.parts[rows.part].kind == "picture"))
        ):
            entry = _sample_of(tensor, rows, next(self._known.clock))
        else:
            serials = spread(rows.serials.max(-1), tensor.shape[:-1])
            serials = serials.take(0, member_axis) if member_axis is not None and serials.ndim else serials
            entry = Input(self._known.ref(tensor, what), member_axis, serials.ravel(), rows.columns)
            if not torch.is_grad_enabled() and member_axis is None and rows.serials.shape[-1] == 1:
                self._catalogue.learn(entry.ref.value.reshape(serials.size, -1), serials.ravel(), rows.part)
        if tensor.requires_grad:
            self._known.live[entry] = pinned(tensor)
        return Hidden(inputs=(entry,))

    def _rows(self, tensor: Tensor) -> Rows | None:
        what = self._known.of(tensor)
        rows = self.provenance.rows(tensor, look_up=what is None)
        is_state = not (what or rows) and self._memory.recall(tensor)
        return rows if what or is_state else self.provenance.entering(tensor, rows)

    # Layers

    def linear(
        self, x: Tensor, parts: list[Tensor], out: Tensor, width: int, axes: Sequence[int | None]
    ) -> None:
        """`axes` are those of `x` and of `out` that run over an ensemble."""
        rows = self._rows(x)
        matrix = self._weights_in(parts[0])
        hidden = self._through(self.entering(x, rows, axes[0]), [matrix, *map(self._weights_in, parts[1:])])
        self.work += out.numel() * (x.shape[-1] if x.ndim else 1)
        if rows and out.ndim == x.ndim + 1 and axes[1] is not None:  # every member got the same rows
            rows, x = rows._replace(serials=np.expand_dims(rows.serials, axes[1])), x.unsqueeze(axes[1])
        rows = rows and kept_axes(rows, (*out.shape[: x.ndim - 1], -1), out.shape)
        layer = matrix.weights[-1] if matrix.weights else None
        if layer and layer.tensor.shape in self._wide_outputs and not layer.feeds:
            self._distribution(hidden, out, int(parts[0].storage_offset()), layer, axes[1], rows)
        elif width in self.head_widths and not (layer and layer.feeds):
            self._head(hidden, out, int(parts[0].storage_offset()), width, axes[1], rows)
        else:
            self._keep(out, Hidden.joined([hidden], frozenset([layer] if layer else []), softmax=False))
            self.provenance.note(out, rows)

    def product(self, args: tuple, out: Tensor) -> bool:
        """Note a layer written as a bare matrix product; False if this product is no layer."""
        *bias, x, matrix = tensors_in(args)
        what, base = self._known.of(matrix), base_of(matrix)
        if isinstance(what, Hidden) and what.inputs:
            return False  # of two hidden values, as in attention
        left = self._known.of(x)
        over_atoms = isinstance(left, Hidden) and left.softmax and left.last
        if what is None and (over_atoms or (matrix.ndim == 1 and not base.requires_grad)):
            return False  # an expectation
        trainable = base.requires_grad and base.is_leaf
        frozen = what is None and (
            isinstance(self._known.of(x), Hidden) or matrix.shape[-1] > max(self.head_widths)
        )
        if not (isinstance(what, Weight) or self.hidden(what) or trainable or (frozen and x.shape[-1] > 1)):
            return False
        member_axis = 0 if out.ndim == 3 else None
        self.linear(x, [matrix, *bias], out, out.shape[-1] if matrix.ndim > 1 else 1, [member_axis] * 2)
        if isinstance(latest := self._known.of(out), Node) and latest.call and not bias:
            latest.name = "product"
        return True

    def add_bias(self, product: Node, bias: Tensor, out: Tensor) -> None:
        call = product.call
        assert call is not None
        call.from_layer = False
        hidden = Hidden.behind(call) | self._weights_in(bias)
        self._head(hidden, out, call.address, call.width, call.member_axis, None).serials = call.serials

    def hidden_layer(self, name: str, args: tuple, result: Any) -> None:
        """A convolution, an embedding or a recurrent layer."""
        first, second, *others = tensors_in(args)
        x, parts = (second, [first]) if "embedding" in name else (first, [second, *others])
        states = parts[-2:] if name in operators.RECURRENT_LAYERS else []
        states = [each for each in states if not isinstance(self._known.of(each), Weight)]
        rows = self._rows(x)
        hidden = self.entering(x, rows)
        for state in states:
            hidden |= self.entering(state, None)
        weights = [part for part in parts if self._known.of(part) or not states]
        weights = [part for part in weights if not any(part is each for each in states)]
        hidden = self._through(hidden, list(map(self._weights_in, weights)))
        outs = list(tensors_in([result]))[:3]
        self.work += outs[0].numel() * (parts[0].numel() // len(parts[0])) * ("embedding" not in name)
        for out in outs:
            self._keep(out, hidden)
            if rows and states and out is not outs[0]:  # a state is that of the last step
                last = np.broadcast_to(rows.serials.max(-1, keepdims=True)[-1], (*out.shape[:-1], 1))
                self.provenance.note(out, Rows(last, rows.part))
            else:
                leading = x.shape[: 1 if "convolution" in name and x.ndim > 3 else None]
                self.provenance.note(
                    out, rows and kept_axes(rows, (*leading, *[-1] * 3)[: x.ndim], out.shape)
                )

    def normalisation(self, name: str, args: tuple, out: Tensor) -> None:
        rows = self._rows(args[0])
        hidden = self.entering(args[0], rows)
        for position, part in enumerate(args[1:5], start=1):
            if isinstance(part, Tensor):
                hidden |= self._weights_in(part)
                if position > 2 and "batch_norm" in name:
                    hidden.weights[-1].statistic = True
        if "batch_norm" in name and args[5] is True:
            hidden = replace(hidden, batch_statistics=True)
        self._keep(out, hidden)
        self.provenance.note(out, rows and rows._replace(columns=None))

    @staticmethod
    def is_activated(what: What, x: Any) -> bool:
        """Whether a function of each element of `x` may take the short way of `activation`."""
        whole = type(x) is Tensor and x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()
        return type(what) is Hidden and bool(what.inputs) and whole

    def activation(self, hidden: Any, x: Tensor, result: Any) -> None:
        """What `inside` does, for the operation that networks make most."""
        for out in tensors_in([result]):
            self._keep(out, hidden)
            self.provenance.copy(x, out)

    def inside(
        self,
        op: Traits,
        tensors: list[Tensor],
        known: list[What],
        given: list[Rows | None],
        outs: list[Tensor],
    ) -> None:
        """Any other operation on a hidden value or a network's weight."""
        noisy = any(type(what) is Node and any(o.kind == "noise" for o in what.origins) for what in known)
        hidden = Hidden(random=op.random or (noisy and op.name != "cat"))
        of_rows = any(type(what) is Hidden and what.inputs for what in known) or any(given)
        for tensor, what, rows in zip(tensors, known, given, strict=True):
            if op.name == "cat" or (rows and type(what) is not Hidden):
                hidden |= self.entering(tensor, rows)
            elif type(what) is Weight and of_rows:
                hidden |= self._weights_in(tensor)  # a bias or a gain, applied by hand
            elif not of_rows and (parts := _made_of(what)):
                hidden |= Hidden(weights=parts)
            elif what is None and of_rows and (remembered := self._memory.recall(tensor)):
                hidden |= Hidden(inputs=(Input(self._known.ref(tensor, None), remembered=remembered),))
            else:
                hidden |= self.hidden(what) or Hidden()
        self._notice_support(hidden, tensors, known)
        hidden = replace(hidden, softmax=True) if op.name in operators.SOFTMAXES else hidden
        for out in outs:
            reduces = op.name in operators.REDUCTIONS and not op.in_place
            if op.name in operators.COPIES and not hidden.inputs and not op.in_place:
                self._known.remember(out, None)  # a copy of a weight is a new weight
            elif reduces and (out.numel() == 1 or not hidden.inputs):
                call = self._head(hidden, out, 0, None, None, None)
                self._unread[call] = hidden.last
            elif op.name in operators.STATISTICS and out.ndim and _reduces_rows(tensors[0], out):
                self._keep(out, Hidden(batch_statistics=True))  # a running mean of it outlives this pass
            else:
                alike = op.name == "cat" and {len(tensors) * t.shape[-1] for t in tensors} == {out.shape[-1]}
                self._keep(out, hidden, len(tensors) if alike else 1)

    def _notice_support(self, hidden: Hidden, tensors: list[Tensor], known: list[What]) -> None:
        for layer in hidden.last if hidden.softmax else ():
            for tensor in (t for t, what in zip(tensors, known, strict=True) if what is None):
                self._atoms[layer.tensor.shape].notice(tensor, layer.tensor.numel())

    def _keep(self, out: Tensor, hidden: Hidden, pieces: int = 1) -> None:
        self._known.remember(out, hidden)
        if out.ndim and not out.is_meta:
            self._widths[out.untyped_storage().data_ptr()] = out.shape[-1], pieces

    def _through(self, hidden: Hidden, parts: Sequence[Hidden]) -> Hidden:
        for layer in hidden.last:
            layer.feeds = True
        return Hidden.joined([hidden, *parts], frozenset(), softmax=False)

    def _weights_in(self, tensor: Tensor) -> Hidden:
        what, trainable = self._known.of(tensor), tensor.requires_grad and torch.is_grad_enabled()
        if isinstance(what, Hidden) and not (tensor.requires_grad and base_of(tensor).is_leaf):
            hidden = what  # computed on the spot, as by weight normalisation
        elif parts := _made_of(what):
            hidden = Hidden(weights=parts, trainable=trainable)  # the same of small weights: a noisy bias
        else:
            weight = what if isinstance(what, Weight) else self._known.weights.add(base_of(tensor))
            hidden = Hidden(weights=(weight,), trainable=trainable)
        for weight in hidden.weights:
            if not weight.in_network:
                self._known.remember(weight.tensor, None)
                weight.in_network = True
                weight.first_value = weight.note_value()
        return hidden

    # Outputs

    def _head(
        self,
        hidden: Hidden,
        out: Tensor,
        address: int,
        width: int | None,
        member_axis: int | None,
        rows: Rows | None,
        value: Tensor | None = None,
    ) -> Call:
        if out.is_floating_point() and out.dtype.itemsize < self.precision.itemsize:
            self.precision = out.dtype
        hidden, serials = self._with_narrow_layers(hidden) if width else (hidden, None)
        head = self._known.origin("head", out if value is None else value, descendants=[])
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
            serials=serials,
        )
        if rows:
            each = (
                rows.serials if head.value.size == rows.serials.size else rows.serials.max(-1, keepdims=True)
            )
            call.serials = call.table(spread(each, head.value.shape))[0, :, 0].copy()
        self._known.remember(out, head)
        self.provenance.drop(out)
        if torch.is_grad_enabled():
            self._known.live[call] = pinned(out)
        self.calls += 1
        self._on_call(call)
        return call

    def repeat(self, like: Call, entry: Input, out: Tensor) -> None:
        """Note a pass that went the same way as an earlier one. What becomes of its output is not taped."""
        head = self._known.data(out)
        head.kind, head.line, head.origins, head.since = "head", like.head.line, frozenset([head]), head.time
        head.call = call = replace(like, head=head, inputs=(entry,), steps_before=self.steps)
        call.serials, call.jacobians, call.by_rote = None, {}, True
        self._on_call(call)

    def _distribution(
        self,
        hidden: Hidden,
        out: Tensor,
        address: int,
        layer: Weight,
        member_axis: int | None,
        rows: Rows | None,
    ) -> None:
        """A wide output is kept as one value, or one for each action, and the rest."""
        per_action = self.choices and out.shape[-1] % self.choices == 0 and len(hidden.inputs) == 1
        width, atoms = self.choices if per_action else 1, self._atoms[layer.tensor.shape]
        value, rest = atoms.split(atoms.unfolded(out.detach().double(), width))
        call = self._head(hidden, out, address, width, member_axis, rows, value=value)
        call.atoms, call.spread = replace(atoms), self._known.data(rest)
        parts = (call.head.ref, call.spread.ref)
        function = partial(call.atoms.joined, tuple(out.shape))
        self._known.remember(out, self._known.operation("atoms", function, parts, parts, out))

    def _with_narrow_layers(self, hidden: Hidden) -> tuple[Hidden, np.ndarray | None]:
        """Take in the passes whose outputs turn out to be hidden values of this one, and give their rows."""
        merged, serials = Hidden(), None
        for entry in hidden.inputs:
            earlier = [call for call in calls_behind(entry.ref.node) if call.inputs]
            if not earlier or self._may_be_action(entry, alone=len(hidden.inputs) == 1):
                merged |= Hidden(inputs=(entry,))
                continue
            for call in earlier:
                merged |= Hidden.behind(call)
                serials = call.serials
                if call.from_layer:
                    call.from_layer, call.head.descendants = False, None
                    next(w for w in reversed(call.weights) if w.tensor.ndim > 1).feeds = True
        return merged | replace(hidden, inputs=()), serials

    def _may_be_action(self, entry: Input, *, alone: bool) -> bool:
        learned = upstream([entry.ref.node], stop=lambda node: not any(calls_behind(node)))
        joined = any(
            node.name == "cat" and any(not any(calls_behind(ref.node)) for ref in node.inputs)
            for node in learned
        )
        return joined or (not alone and entry.ref.layout.shape[-1:] in [(n,) for n in self.action_widths])


def _made_of(what: What) -> tuple[Weight, ...]:
    """The weights in a value that owes nothing to a network's output, in the order of the operands."""
    if not isinstance(what, Node) or any(calls_behind(what)) or not any(o.weight for o in what.origins):
        return ()
    parts = [what.weight] if what.weight else (weight for ref in what.inputs for weight in _made_of(ref.node))
    return tuple(dict.fromkeys(parts))


def _sample_of(tensor: Tensor, rows: Rows, time: int) -> Input:
    axes = max((axis + 1 for axis, length in enumerate(rows.serials.shape) if length > 1), default=0)
    axes = min(axes, tensor.ndim - 3) if tensor.ndim > 3 else axes
    serials = np.broadcast_to(rows.serials.max(tuple(range(axes, tensor.ndim))), tensor.shape[:axes]).ravel()
    flat = tensor.detach().reshape(len(serials), -1)
    sample = flat[:, :: (flat.shape[1] // _SAMPLE) | 1].to(torch.float32).numpy(force=True).copy()
    return Input(data_node(time, sample).ref, serials=serials, sampled=True)


def _reduces_rows(tensor: Tensor, out: Tensor) -> bool:
    return tensor.ndim == 2 and len(tensor) > 1 and out.numel() == tensor.shape[1] == out.shape[-1] > 1
