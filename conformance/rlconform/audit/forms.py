"""Puts what a probe emits into the types, dtypes, shapes and devices of a real answer."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import torch


def like(example: Any, value: Any) -> Any:
    """`value` in the form of `example`. A fraction is never cut to fit an example that is whole."""
    if type(example) is type(value) is np.ndarray and (example.shape, example.dtype) == (
        value.shape,
        value.dtype,
    ):
        return value.copy()
    if isinstance(value, dict) and isinstance(example, Mapping):
        formed: Any = example.copy() if hasattr(example, "copy") else dict(example)
        for key, part in value.items():
            formed[key] = like(example.get(key, None), part)
        return formed
    if isinstance(example, tuple) and isinstance(value, tuple) and len(example) == len(value):
        return tuple(map(like, example, value))
    if not isinstance(example, torch.Tensor | np.ndarray | np.generic) or isinstance(value, dict | tuple):
        return value
    array = np.asarray(value)
    if array.size == prod(example.shape):
        array = array.reshape(example.shape)
    fraction = array.dtype.kind == "f"
    if isinstance(example, torch.Tensor):
        dtype = torch.float32 if fraction and not example.is_floating_point() else example.dtype
        return torch.tensor(array, dtype=dtype, device=example.device)
    if fraction and example.dtype.kind != "f":
        return value
    array = array.astype(example.dtype)
    return array if isinstance(example, np.ndarray) else array[()]


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: as_arrays(part) for key, part in value.items()}
    return value if isinstance(value, tuple) else as_array(value).copy()


def parts_of_reset(answer: Any) -> tuple[Any, dict[str, Any] | None]:
    """The observation, and the `info` that old gym does not give."""
    if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict):
        return answer
    return answer, None


def leaves(value: Any) -> list[Any]:
    return (
        [leaf for part in value.values() for leaf in leaves(part)] if isinstance(value, Mapping) else [value]
    )


def row_of(batch: Any, row: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    return batch[row]


def stacked(rows: list[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def count_of_rows(batch: Any) -> int:
    """0 unless all its parts are arrays of one length."""
    lengths = {len(leaf) if getattr(leaf, "ndim", 0) else 0 for leaf in leaves(batch)}
    return lengths.pop() if len(lengths) == 1 else 0
