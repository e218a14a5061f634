"""Carries each row's observation from where a tensor is recognised, through any network, to its outputs.

A storage is a run of equal blocks with one serial each, so views need no care.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence import operators
from rlconform.evidence.catalogue import EMPTY, FOREIGN, SILENT, WHOLE, Catalogue, Found
from rlconform.evidence.torch_internals import ByStorage, Operator, Traits, has_storage


class Trail(NamedTuple):
    serials: np.ndarray
    block: int  # elements
    part: int
    columns: slice | None = None  # those that are the observation, where others were joined to it


class Rows(NamedTuple):
    """A trail as one tensor shows it. An axis of length 1 stands for any."""

    serials: np.ndarray
    part: int
    columns: slice | None = None


class Provenance:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._trails: ByStorage[Trail] = ByStorage()

    def forget(self) -> None:
        self._trails.clear()

    def drop(self, tensor: Tensor) -> None:
        self._trails.pop(tensor.untyped_storage(), None)

    def copy(self, source: Tensor, out: Tensor) -> None:
        """Each of the two fills its storage, in the same order."""
        if trail := self._trails.get(source.untyped_storage()):
            self._trails[out.untyped_storage()] = trail

    def rows(self, tensor: Tensor, *, look_up: bool) -> Rows | None:
        """`look_up` a tensor that is plain data, by its values."""
        if not has_storage(tensor) or not tensor.numel():
            return None
        if trail := self._trails.get(tensor.untyped_storage()):
            serials = _seen_through(tensor, trail)
            whole_rows = tensor.shape[-1:] == (trail.block,)
            return (
                None if serials is None else Rows(serials, trail.part, trail.columns if whole_rows else None)
            )
        return _rows(self._catalogue.find(tensor)) if look_up else None

    def entering(self, tensor: Tensor, rows: Rows | None) -> Rows | None:
        """What a network is given. A row of zeros or of blank pictures is no observation."""
        rows = rows or _rows(self._catalogue.find_states(tensor, entering=True))
        rows = rows or _rows(self._catalogue.find_excerpt(tensor) or self._catalogue.number(tensor))
        form = self._catalogue.form
        pictures = form and any(part.kind == "picture" for part in form.parts)
        if rows and pictures and tensor.ndim > 3 and rows.serials.shape[-3] > 1:
            newest = rows.serials.max(-3, keepdims=True)
            return rows._replace(serials=np.where(newest == SILENT, EMPTY, newest))
        if rows and tensor.ndim < 4 and rows.serials.shape[-1:] == (1,) and (rows.serials == SILENT).any():
            zeros = ~(tensor != 0).any(-1, keepdim=True).numpy(force=True)
            return rows._replace(serials=np.where(zeros & (rows.serials == SILENT), EMPTY, rows.serials))
        return rows

    def joined_to(self, tensor: Tensor) -> Rows | None:
        """One-hot states meet an action before they enter a critic."""
        states = self._catalogue.form and self._catalogue.form.states
        one_hot = states and has_storage(tensor) and tensor.shape[-1:] == (states.n,)
        rows = self.rows(tensor, look_up=True)
        return rows or (_rows(self._catalogue.find_states(tensor, entering=True)) if one_hot else None)

    def picked_from(self, tensor: Tensor) -> Rows | None:
        """Such a tensor may be a whole replay, so its rows are looked up only once they are picked."""
        return self.rows(tensor, look_up=False) or _rows(self._catalogue.find_states(tensor, entering=False))

    def carry(
        self,
        operator: Operator,
        op: Traits,
        args: tuple,
        tensors: Sequence[Tensor],
        given: Sequence[Rows | None],
        out: Tensor,
        *,
        hidden: bool,
    ) -> bool:
        """Give `out` the rows of what it was made from; False if it has none."""
        if not has_storage(out) or not out.numel():
            return False
        if op.name in operators.JOINS:
            rows = _joined(op.name, args, tensors, given, out.ndim)
        elif op.name in operators.PICKS and given[0] and not _picks_columns(op.name, args):
            serials = torch.from_numpy(np.array(given[0].serials.max(-1, keepdims=True)))
            leading = serials.expand(*tensors[0].shape[:-1], 1) if tensors[0].ndim > 1 else None
            whole = torch.from_numpy(np.array(given[0].serials)).expand(tensors[0].shape)
            picked = operator(whole if leading is None else leading, *_on_cpu(args[1:]))
            rows = given[0]._replace(serials=picked.numpy())
        else:
            rows = _passed_on(op, tensors, given, out, hidden)
        return self.note(out, rows, partly=hidden)

    def note(self, out: Tensor, rows: Rows | None, *, partly: bool = False) -> bool:
        """With `partly`, `out` may be a part of a storage that is being filled."""
        storage = out.untyped_storage()
        size = storage.nbytes() // out.element_size()
        if rows is None or (size != out.numel() and not partly):
            self._trails.pop(storage, None)
            return False
        serials, shape = rows.serials, tuple(out.shape)
        if not out.is_contiguous():
            order = sorted(range(out.ndim), key=lambda axis: -out.stride()[axis] * (out.shape[axis] > 1))
            serials, shape = serials.transpose(order), tuple(shape[axis] for axis in order)
        varying = max((axis + 1 for axis, length in enumerate(serials.shape) if length > 1), default=0)
        block = prod(shape[varying:])
        flat = spread(serials.reshape(serials.shape[:varying]), shape[:varying]).ravel()
        if size == out.numel():
            self._trails[storage] = Trail(flat, block, rows.part, rows.columns)
            return True
        width = out.shape[-1] if out.ndim else 1
        if out.ndim and (out.stride(-1) != 1 or size % width):
            self._trails.pop(storage, None)
            return False
        earlier = self._trails.get(storage)
        fits = earlier and earlier.block % width == 0
        filled = (
            earlier.serials.repeat(earlier.block // width)
            if earlier and fits
            else np.full(size // width, SILENT)
        )
        filled[_blocks(out, width, [*out.shape[:-1], 1])] = rows.serials.max(-1, keepdims=True)
        self._trails[storage] = Trail(filled, width, rows.part)
        return True


def spread(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`np.broadcast_to` takes as long as a small layer, even with nothing to do."""
    return values if values.shape == tuple(shape) else np.broadcast_to(values, shape)


def kept_axes(rows: Rows, before: Sequence[int], after: Sequence[int]) -> Rows | None:
    """After an operation that keeps the leading axes. Of stacked frames, the newest names the row."""
    kept = next((n for n, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
    kept = min(len(before), len(after)) if kept is None else kept
    if kept == 0 and rows.serials.size > 1 and len(before) != 3:  # three axes may be one picture's
        return None
    if kept == len(before) - 1 == len(after) - 1 and rows.serials.shape[-1] == 1:
        return Rows(rows.serials, rows.part)
    serials = rows.serials.max(tuple(range(kept, len(before))))
    return Rows(np.reshape(serials, (*serials.shape, *[1] * (len(after) - kept))), rows.part)


def _rows(found: Found | None) -> Rows | None:
    return Rows(*found) if found else None


def _blocks(tensor: Tensor, block: int, shape: Sequence[int]) -> np.ndarray:
    blocks = np.full([1] * len(shape), tensor.storage_offset() // block)
    for axis, stride in zip(np.indices(shape, sparse=True), tensor.stride(), strict=True):
        blocks = blocks + axis * (stride // block)
    return blocks


def _seen_through(tensor: Tensor, trail: Trail) -> np.ndarray | None:
    shape, block = tensor.shape, trail.block
    if shape[:1] == trail.serials.shape and tensor.numel() == block * shape[0] and tensor.stride(0) == block:
        return trail.serials.reshape(-1, *[1] * (len(shape) - 1))
    if len(trail.serials) == 1 and tensor.numel() <= block:
        return trail.serials.reshape([1] * len(shape))
    serials, offset = trail.serials, int(tensor.storage_offset())
    strides = [stride * (length > 1) for length, stride in zip(shape, tensor.stride(), strict=True)]

    def reach() -> int:
        """How many blocks the axes within a block run over."""
        inner = ((n - 1) * stride for n, stride in zip(shape, strides, strict=True) if stride < block)
        return (offset % block + sum(inner)) // block + 1

    if reach() > 1 or any(stride % block for stride in strides if stride > block):
        finer = gcd(block, *strides[:-1], strides[-1] * (strides[-1] > block))
        serials, block = serials.repeat(block // finer), finer
    lengths = [length if stride >= block else 1 for length, stride in zip(shape, strides, strict=True)]
    blocks = _blocks(tensor, block, lengths)[..., None] + np.arange(reach())
    # Planes that were flattened into one row are named by the newest.
    return serials[blocks].max(-1) if blocks.max() < len(serials) else None


def _merged(parts: Sequence[Rows]) -> Rows:
    """Of one part, the newest prevails, as in a stack or a memory. Different parts must be of one step."""
    serials, part = parts[0].serials, parts[0].part
    for other in parts[1:]:
        newest = np.maximum(serials, other.serials)
        if other.part != part:
            differ = (serials != other.serials) & (np.minimum(serials, other.serials) >= 0)
            newest, part = np.where(differ, FOREIGN, newest), WHOLE
        serials = newest
    return Rows(serials, part)


def _passed_on(
    op: Traits, tensors: Sequence[Tensor], given: Sequence[Rows | None], out: Tensor, hidden: bool
) -> Rows | None:
    known = [(tensor, rows) for tensor, rows in zip(tensors, given, strict=True) if rows]
    if op.name == "copy":
        known = [(tensor, rows) for tensor, rows in zip(tensors[1:], given[1:], strict=True) if rows]
    elif op.in_place and not op.pointwise and (given[0] or not hidden):
        return given[0] if hidden else None  # as when a row is put into a replay's storage
    alike = [rows for tensor, rows in known if tensor.shape == out.shape]
    if not alike or not (op.pointwise or op.name in operators.COPIES or op.name == "copy"):
        first = next(iter(known), None)
        return first and kept_axes(first[1], first[0].shape, out.shape)
    # What is subtracted or divided by may be a running statistic, which has just taken in another row.
    if len(alike) == 1 or (op.name in ("sub", "div") and not hidden):
        return alike[0]
    # A blend of two observations is looked up anew: it may have picked one of them for each row.
    blend = not hidden and any((rows.serials != alike[0].serials).any() for rows in alike[1:])
    return None if blend else _merged(alike)


def _joined(
    name: str, args: tuple, tensors: Sequence[Tensor], given: Sequence[Rows | None], axes: int
) -> Rows | None:
    axis = (args[1] if len(args) > 1 else 0) % axes
    pairs = [(tensor, rows) for tensor, rows in zip(tensors, given, strict=True) if tensor.numel()]
    known = [rows for _, rows in pairs if rows]
    if not known:
        return None
    if axis == axes - 1 and name == "cat":
        edges = np.cumsum([0, *(tensor.shape[-1] for tensor, _ in pairs)]).tolist()
        own = [n for n, (_, rows) in enumerate(pairs) if rows]
        columns = slice(edges[own[0]], edges[own[-1] + 1]) if len(own) < len(pairs) else None
        return _merged([r._replace(serials=r.serials.max(-1, keepdims=True)) for r in known])._replace(
            columns=columns
        )
    pieces = list(_pieces(pairs))
    if name == "stack":
        return known[0]._replace(serials=np.stack(pieces, axis))
    return known[0]._replace(serials=np.concatenate(pieces, axis))


def _pieces(pairs: Sequence[tuple[Tensor, Rows | None]]) -> Iterator[np.ndarray]:
    for tensor, rows in pairs:
        serials = (
            rows.serials.max(-1, keepdims=True) if rows and tensor.ndim else rows.serials if rows else SILENT
        )
        yield spread(np.asarray(serials), (*tensor.shape[:-1], 1)[: tensor.ndim])


def _picks_columns(name: str, args: tuple) -> bool:
    axes = args[0].ndim
    if name == "index":
        used = sum(part.ndim if part is not None and part.dtype == torch.bool else 1 for part in args[1])
        return used == axes > 1
    if name == "repeat":
        return bool(args[1][-1] != 1)
    return axes > 1 and axes - 1 in np.mod(args[1], axes).reshape(-1)


def _on_cpu(args: Any) -> list[Any]:
    return [
        arg.cpu() if isinstance(arg, Tensor) else _on_cpu(arg) if isinstance(arg, list) else arg
        for arg in args
    ]
