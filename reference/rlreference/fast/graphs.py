"""Replays an update as one CUDA graph, in place of launching its two hundred small kernels from Python."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class Graphed:
    """`step`, which works in place, with one graph for each set of input shapes and flags."""

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._calls: dict[tuple, int] = {}
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._stream = torch.cuda.Stream(device)

    def __call__(self, *inputs: Tensor, **flags: bool) -> None:
        # Capture, replay and `current_stream` all go by the current device, which need not be the tensors'.
        with torch.cuda.device(self._device):
            self._run(inputs, flags)

    def _run(self, inputs: tuple[Tensor, ...], flags: dict[str, bool]) -> None:
        key = (*(tensor.shape for tensor in inputs), *flags.items())
        if key not in self._graphs:
            self._calls[key] = self._calls.get(key, 0) + 1
            if self._calls[key] <= _WARM_UP_CALLS:
                self._warm_up(inputs, flags)
                return
            graph, slots = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            # This records the step and does not run it.
            with _no_collection(), torch.cuda.graph(graph, stream=self._stream):
                self._step(*slots, **flags)
            self._graphs[key] = graph, slots
        graph, slots = self._graphs[key]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()

    def _warm_up(self, inputs: tuple[Tensor, ...], flags: dict[str, bool]) -> None:
        """A real step on the capturing stream, so that compilation and workspaces are done with."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(*inputs, **flags)
        torch.cuda.current_stream().wait_stream(self._stream)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an earlier population's graph during a capture would spoil the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
