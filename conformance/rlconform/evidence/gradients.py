"""Asks autograd what a backward pass is about to do, without altering the pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.graph import Call, Input, Node, Ref
from rlconform.evidence.recording import Accumulation
from rlconform.evidence.weights import Weight, Weights, sample


def at_origins(
    losses: Sequence[Tensor], seeds: Sequence[Any], refs: Sequence[Ref], live: Mapping[Call | Input, Any]
) -> dict[Node, np.ndarray]:
    """The loss's gradient at each head and small weight behind it. Fills in the calls' Jacobians too."""
    origins = set().union(*(ref.node.origins for ref in refs))
    for origin in list(origins):
        for entry in origin.call.inputs if origin.call else ():
            origins |= entry.ref.node.origins
    edges = {
        origin: live.get(origin.call) if origin.call else origin.weight.tensor if origin.weight else None
        for origin in sorted(origins, key=lambda origin: origin.time)
    }
    found = _gradients(losses, seeds, edges)
    for head in found:
        if head.call and head.call.atoms and head.call.spread:
            of_atoms = head.call.atoms.slopes(head.call.spread.value)[0]
            found[head] = (found[head].reshape(of_atoms.shape) * of_atoms).sum(head.call.atoms.axis)
        if head.call is not None and not head.call.jacobians:
            _fill_jacobians(head.call, live)
    return found


def _gradients(
    outputs: Sequence[Any], seeds: Sequence[Any], edges: Mapping[Any, Any]
) -> dict[Any, np.ndarray]:
    reachable = {
        key: edge for key, edge in edges.items() if edge is not None and getattr(edge, "requires_grad", True)
    }
    if not reachable:
        return {}
    try:
        found = torch.autograd.grad(
            outputs, list(reachable.values()), seeds, retain_graph=True, allow_unused=True
        )
    except RuntimeError:
        return {}  # the subject's own backward pass is about to raise this, with the subject's traceback
    pairs = zip(reachable, found, strict=True)
    return {
        key: gradient.double().numpy(force=True).copy() for key, gradient in pairs if gradient is not None
    }


def _fill_jacobians(call: Call, live: Mapping[Call | Input, Any]) -> None:
    """How each member's output moves with the inputs that an earlier network produced."""
    edges = {entry: live[entry] for entry in call.inputs if entry in live and entry.ref.node.origins}
    if not edges or not call.from_layer:
        return
    device = call.weights[0].tensor.device
    selectors = np.stack([call.from_members(row) for row in _member_selectors(call)])
    if call.atoms and call.spread:
        shares = np.expand_dims(selectors, call.atoms.axis) * call.atoms.slopes(call.spread.value)[1]
        selectors = shares.reshape(*shares.shape[:-2], -1).astype(np.float32)
    members = [_gradients([live[call]], [torch.tensor(one, device=device)], edges) for one in selectors]
    call.jacobians = {entry: np.stack([member[entry] for member in members]) for entry in members[0]}


def _member_selectors(call: Call) -> Iterator[np.ndarray]:
    members, rows = call.members(call.head.value).shape
    for member in np.eye(members, dtype=call.head.value.dtype):
        yield np.repeat(member[:, None], rows, axis=1)


@contextmanager
def accumulating(
    tensors: Iterable[Tensor], weights: Weights, into: dict[Weight, Accumulation]
) -> Iterator[None]:
    """Note what the enclosed backward pass adds to each `.grad`."""
    before = {weights.add(leaf): _gradient_sample(leaf) for leaf in tensors}
    yield
    for weight, earlier in before.items():
        gradient = weight.tensor.grad
        norm = 0.0 if gradient is None else float(gradient.double().norm())
        into[weight] = Accumulation(earlier, _gradient_sample(weight.tensor), norm)


def _gradient_sample(leaf: Tensor) -> np.ndarray:
    return sample(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)


def leaves(losses: Sequence[Tensor]) -> Iterator[Tensor]:
    return (function.variable for function in graph_of(losses) if hasattr(function, "variable"))


def graph_of(losses: Sequence[Tensor]) -> Iterator[Any]:
    seen: set[Any] = {None}
    waiting: list[Any] = [loss.grad_fn for loss in losses]
    while waiting:
        function = waiting.pop()
        if function not in seen:
            seen.add(function)
            waiting.extend(earlier for earlier, _ in function.next_functions)
            yield function
