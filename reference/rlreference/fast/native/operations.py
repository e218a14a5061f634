"""The kernel calls that stand for each of torch's operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlreference.fast.native.calls import Call, address

_TYPES = (torch.float32, torch.bool, torch.int64)  # as in tensors.c


class _NoKernel(Exception):
    """The kernels do not cover these arguments."""


def calls_for(operator: Any, out: Any, args: tuple, kwargs: dict[str, Any]) -> list[Call] | None:
    """Calls that compute `out`, which is `args[0]` for work in place. None leaves it to torch."""
    name = operator.overloadpacket.__name__
    translate = _OPERATIONS.get(name) or _OPERATIONS.get(name.removesuffix("_"))
    if translate is None or operator._schema.is_mutable != name.endswith("_"):  # an `out=` variant
        return None
    try:
        return translate(out, *args, **kwargs)
    except _NoKernel:
        return None


def _require(condition: bool) -> None:
    if not condition:
        raise _NoKernel


def _operand(tensor: Tensor) -> tuple[Tensor, int, int, int, Tensor]:
    """The fields of an `operand`, with runs as long as the layout allows."""
    _require(tensor.dtype in _TYPES and tensor.numel() > 0)
    axes = [(size, stride) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    length, stride = axes.pop() if axes else (1, 1)
    while axes and axes[-1][1] == length * stride:
        length *= axes.pop()[0]
    starts = torch.zeros((), dtype=torch.int64)
    for size, step in axes:
        starts = starts.unsqueeze(-1) + step * torch.arange(size)
    return tensor, _TYPES.index(tensor.dtype), length, stride, starts


def _map(formula: str, out: Tensor, *inputs: Tensor | float) -> list[Call]:
    tensors = [x if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float32) for x in inputs]
    # Formulas work in float32, as torch does with integers only when the result is a float.
    _require(out.dtype == torch.float32 or all(each.dtype != torch.int64 for each in (out, *tensors)))
    fields = [field for tensor in (out, *tensors) for field in _operand(tensor.expand(out.shape))]
    return [Call("map", address(f"formula_{formula}"), out.numel(), len(tensors), *fields)]


def _reduce(how: str, out: Tensor, x: Tensor, dims: Sequence[int] | None = None, *_: Any) -> list[Call]:
    _require(
        x.dim() > 0 and x.numel() > 0 and (x.dtype == torch.bool or x.dtype == out.dtype == torch.float32)
    )
    reduced = sorted(dim % x.dim() for dim in dims or range(x.dim()))
    grouped = x.permute(*(dim for dim in range(x.dim()) if dim not in reduced), *reduced)
    group = x.numel() // out.numel()
    scale = 1 / group if how == "mean" else 1.0
    return [Call("reduce", x.numel(), group, how == "amin", scale, *_operand(out), *_operand(grouped))]


def _cat(out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> list[Call]:
    _require(all(tensor.numel() for tensor in tensors))
    pieces = out.split([tensor.shape[dim] for tensor in tensors], dim)
    return [call for pair in zip(pieces, tensors, strict=True) for call in _map("copy", *pair)]


def _div(out: Tensor, a: Tensor, b: Tensor | float, rounding_mode: str | None = None) -> list[Call]:
    _require(rounding_mode is None)
    return _map("div", out, a, b)


def _pow(out: Tensor, base: Tensor | float, exponent: Tensor | float) -> list[Call]:
    _require(not isinstance(exponent, Tensor) and exponent in (1, 2))
    return _map("mul", out, base, base if exponent == 2 else 1)


def _clamp(out: Tensor, x: Tensor, low: float | None = None, high: float | None = None) -> list[Call]:
    _require(not isinstance(low, Tensor) and not isinstance(high, Tensor))
    return _map("clamp", out, x, -math.inf if low is None else low, math.inf if high is None else high)


def _softplus(formula: str, out: Tensor, *inputs: Tensor, shape: Sequence[float]) -> list[Call]:
    _require(tuple(shape) == (1, 20)[: len(shape)])  # the default β and threshold
    return _map(formula, out, *inputs)


def _add_to_each(_: Any, tensors: Sequence[Tensor], other: Any, **options: Any) -> list[Call]:
    _require(isinstance(other, int | float) and not options)
    return [call for tensor in tensors for call in _map("add", tensor, tensor, other, 1)]


def _adam(_: Any, *lists: Sequence[Tensor], **options: Any) -> list[Call]:
    weights, gradients, means, squares, _maxima, steps = lists
    rates = [float(options.pop(name)) for name in ("lr", "beta1", "beta2", "eps")]
    _require(not any(options.values()))
    _require(all(each.dtype == torch.float32 and each.is_contiguous() for part in lists for each in part))
    return [
        Call("adam", tensors[0].numel(), *tensors, *rates)
        for tensors in zip(weights, means, squares, gradients, steps, strict=True)
    ]


def _filled(value: float) -> Callable[..., list[Call]]:
    return lambda out, *_, **__: _map("copy", out, value)


def _direct(formula: str) -> Callable[..., list[Call]]:
    return lambda out, *inputs: _map(formula, out, *inputs)


def _swapped(formula: str) -> Callable[..., list[Call]]:
    return lambda out, a, b: _map(formula, out, b, a)


def _reduction(how: str) -> Callable[..., list[Call]]:
    return lambda out, *args, dtype=None: _reduce(how, out, *args)


# Each takes the result, then the operator's own arguments.
_OPERATIONS: dict[str, Callable[..., list[Call]]] = {
    **dict.fromkeys(["empty", "empty_like", "new_empty"], lambda *_, **__: []),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros"], _filled(0)),
    "ones_like": _filled(1),
    **dict.fromkeys(["clone", "_to_copy", "scalar_tensor"], lambda out, x, **_: _map("copy", out, x)),
    **{name: _direct(name) for name in ("mul", "lerp", "where", "eq", "ge", "gt", "exp", "tanh")},
    "le": _swapped("ge"),
    "lt": _swapped("gt"),
    "logical_and": _direct("and"),
    "masked_fill": lambda out, x, condition, value: _map("where", out, condition, value, x),
    "add": lambda out, a, b, alpha=1: _map("add", out, a, b, alpha),
    "sub": lambda out, a, b, alpha=1: _map("add", out, a, b, -alpha),
    "rsub": lambda out, a, b, alpha=1: _map("add", out, b, a, -alpha),
    "neg": lambda out, x: _map("mul", out, x, -1),
    "div": _div,
    "pow": _pow,
    "clamp": _clamp,
    "tanh_backward": _direct("tanh_backward"),
    "softplus": lambda out, x, *shape: _softplus("softplus", out, x, shape=shape),
    "softplus_backward": lambda out, d_y, x, *shape: _softplus("softplus_backward", out, d_y, x, shape=shape),
    **{how: _reduction(how) for how in ("sum", "mean", "amin")},
    "cat": _cat,
    "stack": lambda out, tensors, dim=0: _cat(out, [tensor.unsqueeze(dim) for tensor in tensors], dim),
    "_foreach_add_": _add_to_each,
    "_fused_adam_": _adam,
}
