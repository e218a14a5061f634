"""Rewrites the devices and dtypes that tensor operations are asked for."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

HALVES = (torch.float16, torch.bfloat16)

_ACCELERATOR = re.compile(r"(cuda|mps|xpu)(:\d+)?")
_CPU = torch.device("cpu")
# Those that take a device by position. Every other takes it as `device`.
_MOVERS = {Tensor.to, torch.device, torch._C._nn._parse_to}
_READERS_OF_BYTES = {Tensor.view, torch.frombuffer, torch.from_file}


class Redirect(TorchFunctionMode):
    """It costs time on every operation, so it is entered only where it is needed."""

    def __init__(self, on_request: Callable[[str], None], *, to_cpu: bool, to_float32: bool) -> None:
        super().__init__()
        self._on_request, self.to_cpu, self.to_float32 = on_request, to_cpu, to_float32

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.to_cpu:
            if func in (Tensor.cuda, Tensor.pin_memory):
                self._on_request("cuda")
                return args[0]
            if func is torch.device and args and self.place(args[0]) is _CPU:
                return _CPU
            if func in _MOVERS:
                args = (*map(self.place, args[:2]), *args[2:])
            elif func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
                args = (args[0], args[1].replace(".cuda", ""), *args[2:])
            if "device" in kwargs:
                kwargs = {**kwargs, "device": self.place(kwargs["device"])}
            if "pin_memory" in kwargs:
                kwargs = {**kwargs, "pin_memory": False}
        if self.to_float32 and func not in _READERS_OF_BYTES:
            if func in (Tensor.half, Tensor.bfloat16):
                func = Tensor.float
            args, kwargs = tuple(map(_widened, args)), {name: _widened(kwargs[name]) for name in kwargs}
        return func(*args, **kwargs)

    def place(self, device: Any) -> Any:
        """The CPU for an accelerator, and anything else as it is."""
        if type(device) is int:
            device = f"cuda:{device}"
        if isinstance(device, str | torch.device) and (named := _ACCELERATOR.fullmatch(str(device))):
            self._on_request(named[1])
            return _CPU
        return device


def _widened(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value
