"""The numbers in what a function returned: one, or one for each row, alone or in a dict or a tuple."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

Key = str | int | None  # within the result; None for the result itself
CONTAINERS = (float, int, list, tuple, dict, np.ndarray, np.floating, Tensor)
_MOST_PARTS = 8


def columns_in(result: Any, flags: bool = False) -> dict[Key, list[float]]:
    """With `flags`, True and False count as numbers."""
    if (own := _numbers(result, flags)) is not None and not isinstance(result, tuple):
        return {None: own}
    if not isinstance(result, Mapping | tuple) or len(result) > _MOST_PARTS:
        return {}
    parts = result.items() if isinstance(result, Mapping) else enumerate(result)
    found = {key: _numbers(part, flags) for key, part in parts if not isinstance(part, int)}
    return {key: numbers for key, numbers in found.items() if numbers}


def _numbers(value: Any, flags: bool) -> list[float] | None:
    if isinstance(value, Tensor | np.ndarray):
        floating = (
            value.is_floating_point() and not value.requires_grad
            if isinstance(value, Tensor)
            else value.dtype.kind == "f"
        )
        one_for_each_row = value.ndim <= 1 or value.shape[1:] == (1,)
        return (
            value.reshape(-1).tolist()
            if (floating or flags) and one_for_each_row and math.prod(value.shape)
            else None
        )
    values = value if isinstance(value, list) else [value]
    is_number = (
        isinstance(each, float | int | np.floating) and (flags or not isinstance(each, bool))
        for each in values
        if each is not None
    )
    if any(each is not None for each in values) and all(is_number):
        return [math.nan if each is None else float(each) for each in values]
    return None


def has_floats(result: Any) -> bool:
    return not all(isinstance(each, int) for each in (result if isinstance(result, list) else [result]))


def with_column(result: Any, key: Key, numbers: list[float]) -> Any:
    """The result with these numbers: itself, changed in place, where its type allows."""
    if key is not None:
        part = with_column(result[key], None, numbers)
        if not isinstance(result, tuple):
            result[key] = part
        elif isinstance(key, int) and part is not result[key]:
            parts = [*result[:key], part, *result[key + 1 :]]
            return getattr(result, "_make", tuple)(parts)
    elif isinstance(result, Tensor):
        result.copy_(result.new_tensor(numbers).view(result.shape))
    elif isinstance(result, np.ndarray):
        result[...] = np.reshape(numbers, result.shape)
    elif isinstance(result, list):
        result[:] = [
            each if each is None else type(each)(number) for each, number in zip(result, numbers, strict=True)
        ]
    else:
        return type(result)(numbers[0])
    return result


def is_changeable(result: Any, key: Key) -> bool:
    return isinstance(result, dict | list | np.ndarray | Tensor) or (
        key is not None and isinstance(result[key], list | np.ndarray | Tensor)
    )
