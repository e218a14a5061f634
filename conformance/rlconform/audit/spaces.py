"""The spaces that a probe is given: gymnasium's form of the task's own, or a wider one."""

from typing import Any

import numpy as np
from gymnasium import spaces

WIDE = 24  # rows this wide can still be told apart after running normalisation


def as_gymnasium(space: Any) -> spaces.Space | None:
    """The same space from gymnasium, gym or a package built on either. None for a kind of its own."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low.astype(space.dtype), space.high.astype(space.dtype), dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Dict" in kinds:
        named: list[Any] = [(key, as_gymnasium(part)) for key, part in space.spaces.items()]
        return None if any(part is None for _, part in named) else spaces.Dict(named)
    if "Tuple" in kinds:
        parts: list[Any] = [as_gymnasium(part) for part in space.spaces]
        return None if any(part is None for part in parts) else spaces.Tuple(parts)
    return None


def widened(space: Any) -> Any:
    if not _is_vector(space) or space.shape[0] >= WIDE:
        return space
    return type(space)(-np.inf, np.inf, (WIDE,), dtype=space.dtype)


def _is_vector(space: Any) -> bool:
    return isinstance(as_gymnasium(space), spaces.Box) and len(space.shape) == 1
