"""Records the operations that an update makes, and replays them from C: a CUDA graph for the CPU.

The first update runs the plain losses and autograd, so a replay does their arithmetic and no other.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

from rlreference.fast.native.calls import Call, Calls, Step, launch, recording
from rlreference.fast.native.operations import calls_for


class Recorded:
    """`step`, which works in place, with one recording for each set of input shapes and flags.

    A recording holds on to every tensor that `step` used, and Python's own values are constants in it.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._recordings: dict[tuple, tuple[list[Callable[[], None]], list[Tensor]]] = {}

    def __call__(self, *inputs: Tensor, **flags: bool) -> None:
        key = (*(tensor.shape for tensor in inputs), *flags.items())
        if key not in self._recordings:
            slots = [tensor.clone() for tensor in inputs]
            self._recordings[key] = list(_joined(self._record(slots, flags))), slots
            return
        steps, slots = self._recordings[key]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        for step in steps:
            step()

    def _record(self, slots: list[Tensor], flags: dict[str, bool]) -> list[Step]:
        steps: list[Step] = []
        token = recording.set(steps)
        try:
            with _Recorder(steps):
                self._step(*slots, **flags)
        finally:
            recording.reset(token)
        return steps


def _joined(steps: list[Any]) -> Iterator[Callable[[], None]]:
    """The steps, with each run of kernel calls as one."""
    for native, group in groupby(steps, lambda step: isinstance(step, Call)):
        run = list(group)
        yield from [Calls(run)] if native else run


class _Recorder(TorchDispatchMode):
    """Computes each result just as a replay will, so that no run depends on which update was recorded."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__()
        self._steps = steps

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports the compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        in_place = operator._schema.is_mutable
        result = args[0] if in_place else operator(*args, **kwargs)
        if not all(isinstance(each, Tensor | None) for each in tree_flatten(result)[0]):
            raise RuntimeError(f"{operator} reads a tensor into Python, so this update cannot be replayed")
        calls = calls_for(operator, result, args, kwargs)
        if calls is not None:
            for call in calls:
                launch(call)
            return result if operator._schema.returns else None
        if in_place:
            result = operator(*args, **kwargs)
        self._steps.append(_in_torch(operator, *_aliases((result, args, kwargs))))
        return result


def _aliases(tree: Any) -> Any:
    """The same memory, out of autograd's sight."""
    return tree_map(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, tree)


def _in_torch(operator: Any, result: Any, args: tuple, kwargs: dict[str, Any]) -> Callable[[], None]:
    """An operation that has no kernel runs in torch, and its results go where the recorded ones were."""

    def repeat() -> None:
        new = operator(*args, **kwargs)
        if isinstance(result, Tensor):
            result.copy_(new)
        elif result is not None:
            for kept, each in zip(result, new, strict=True):
                if kept is not None:
                    kept.copy_(each)

    return repeat
