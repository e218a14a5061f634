"""Asks the reference, whose formulas are in torch, about measurements, which are in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(float if value.dtype.kind == "f" else value.dtype))


def expected(formula: Callable[..., torch.Tensor], *arguments: Any) -> np.ndarray:
    """`formula` of `rlreference`, in float64. It gets copies, so it may work in place."""
    return formula(*map(_tensor, arguments)).numpy()


def expected_slope(loss: Callable[..., torch.Tensor], at: np.ndarray, *arguments: Any) -> np.ndarray:
    """The gradient of a loss in its first argument."""
    first = _tensor(at).requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(loss(first, *map(_tensor, arguments)).sum(), first)[0].numpy()
