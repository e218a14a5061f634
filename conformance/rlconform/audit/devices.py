"""Keeps audited code on the CPU, and its networks in float32, whatever it asks for.

Accelerators are first hidden, which costs nothing. Code that insists on one has its requests redirected.
"""

import re
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from rlconform.audit.patches import Patches
from rlconform.audit.redirect import HALVES, Redirect
from rlconform.audit.stage import Stage
from rlconform.evidence.torch_internals import import_compiler

_ABOUT_A_DEVICE = re.compile(r"cuda|\bmps\b|gpu|xpu|accelerator", re.IGNORECASE)
_LEGACY_TYPES = ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool")
_NAME = "CPU"
_PROPERTIES = SimpleNamespace(name=_NAME, major=8, minor=0, total_memory=2**34, multi_processor_count=1)
# What `torch.cuda` and `torch.mps` answer to redirected code.
_ANSWERS = {
    **dict.fromkeys(("synchronize", "set_device", "init", "empty_cache", "manual_seed", "set_rng_state")),
    **dict.fromkeys(("reset_peak_memory_stats", "set_per_process_memory_fraction")),
    **dict.fromkeys(("current_device", "current_allocated_memory"), 0),
    "get_device_name": _NAME,
    "get_device_properties": _PROPERTIES,
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "mem_get_info": (_PROPERTIES.total_memory,) * 2,
    "is_bf16_supported": True,
    "get_rng_state": torch.zeros(16, dtype=torch.uint8),
}


class Devices:
    """`give_up` ends a run that cannot go on without being redirected."""

    def __init__(self, patches: Patches, stage: Stage, give_up: Callable[[], None]) -> None:
        self._patches, self._sightings, self._give_up = patches, stage.sightings, give_up
        conditions = stage.conditions
        wish = conditions.devices
        if wish == "redirected" and torch.cuda.is_initialized():
            wish = "kept"
            self._sightings.note("CUDA was already in use, so the code kept the devices that it asked for.")
        # MPS has no start-up at which it could be refused.
        to_cpu = wish in ("redirected", "feigned") or (wish == "hidden" and torch.backends.mps.is_available())
        self._mode = Redirect(self._requested, to_cpu=to_cpu, to_float32=False)
        self._redirecting = to_cpu or conditions.float32 or not conditions.may_rerun
        if conditions.float32:
            self._to_float32()
        if wish in ("hidden", "feigned"):
            self._answer_for_accelerators(feigned=wish == "feigned")
        if wish != "kept" and hasattr(torch.amp, "GradScaler"):
            patches.wrap(torch.amp.GradScaler, "__init__", self._construct_scaler)
        if to_cpu:
            self._redirect_the_rest()
        self._watch_casts()
        if self._redirecting:
            patches.wrap(threading.Thread, "start", self._start_thread)
            patches.enter_context(self._mode)

    def note_failure(self, words: str) -> None:
        self._sightings.refused_a_device |= bool(_ABOUT_A_DEVICE.search(words))

    def _requested(self, kind: str) -> None:
        self._sightings.note(f"The code asked for {kind}, and ran on the CPU.")

    def _answer_for_accelerators(self, feigned: bool) -> None:
        def answer(original: Callable[..., Any], *args: Any, **kwargs: Any) -> int:
            # torch itself must never believe in a device that is not there.
            if _caller().partition(".")[0] == "torch":
                return False
            self._sightings.looked_for_a_device = True
            if not feigned and original(*args, **kwargs):
                self._sightings.note("This machine's GPU was hidden, and the code ran on the CPU.")
            return feigned

        xpu, accelerator = getattr(torch, "xpu", None), getattr(torch, "accelerator", None)
        for owner in (torch.cuda, torch.mps, torch.backends.mps, xpu):
            self._patches.wrap(owner, "is_available", answer)
        self._patches.wrap(torch.cuda, "device_count", lambda count: int(answer(count)))
        self._patches.wrap(accelerator, "is_available", lambda _: False)
        self._patches.wrap(accelerator, "current_accelerator", lambda *_, **__: None)
        for owner in (torch.cuda, xpu):
            self._patches.wrap(owner, "_lazy_init", _refuse)

    def _redirect_the_rest(self) -> None:
        """What does not pass through a function mode."""
        import_compiler()  # which would otherwise keep what it finds here, and ask for devices itself
        patches, place = self._patches, self._mode.place
        for owner in (torch.cuda, torch.mps):
            for name, value in _ANSWERS.items():
                patches.wrap(owner, name, partial(_constant, value))
        for name in ("stream", "current_stream", "default_stream"):
            patches.wrap(torch.cuda, name, partial(_constant, _Idle()))
        for name in ("Stream", "Event", "device"):
            _divert_class(patches, torch.cuda, name, partial(_constant, _Idle()))
        for kind in _LEGACY_TYPES:
            patches.set(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
        _divert_class(patches, torch, "Generator", lambda real, device="cpu": real(place(device)))
        patches.wrap(torch, "load", _load_on_cpu)
        patches.wrap(torch, "set_default_device", lambda set_default, device: set_default(place(device)))
        patches.wrap(torch.optim.Optimizer, "add_param_group", _add_uncaptured)

    def _construct_scaler(
        self, construct: Callable[..., None], scaler: Any, device: Any = "", *args: Any, **kwargs: Any
    ) -> None:
        """Without its device a scaler would turn itself off, and faults in its use would go unseen."""
        construct(scaler, "cpu", *args, **kwargs)

    def _start_thread(self, start: Callable[..., None], thread: threading.Thread) -> None:
        """A function mode holds for one thread."""
        run = thread.run

        def redirected() -> None:
            with self._mode:
                run()

        vars(thread)["run"] = redirected
        start(thread)

    def _watch_casts(self) -> None:
        def cast(method: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            module = method(module, *args, **kwargs)
            if any(parameter.dtype in HALVES for parameter in module.parameters()):
                self._to_float32()
                module.float()
            return module

        def register(_: nn.Module, __: str, parameter: Any) -> None:
            if parameter is not None and parameter.dtype in HALVES:
                self._to_float32()
                parameter.data = parameter.data.float()

        def set_default(original: Callable[..., None], dtype: torch.dtype) -> None:
            if dtype in HALVES:
                self._to_float32()
            original(torch.float32 if dtype in HALVES else dtype)

        def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            """A file's bytes must be read in the precision that they were saved in."""
            widening, self._mode.to_float32 = self._mode.to_float32, False
            try:
                return original(*args, **kwargs)
            finally:
                self._mode.to_float32 |= widening

        self._patches.wrap(torch, "load", load)
        for name in ("to", "type", "half", "bfloat16"):
            self._patches.wrap(nn.Module, name, cast)
        self._patches.wrap(torch, "set_default_dtype", set_default)
        self._patches.enter_context(register_module_parameter_registration_hook(register))

    def _to_float32(self) -> None:
        self._mode.to_float32 = self._sightings.half_precision = True
        self._sightings.note(
            "Networks in half precision ran in float32: the verdicts are not on its rounding."
        )
        if not self._redirecting:
            self._give_up()


class _Idle:
    """A stream or an event, where everything has already happened."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_constant, 1.0)  # true to `query`, and a time that can be divided by

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...


def _caller() -> str:
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith("rlconform.audit"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _constant(value: Any, *_: Any, **__: Any) -> Any:
    return value


def _refuse(_: object) -> None:
    raise RuntimeError("An audit hides the GPU. If a simulator needs it, pass --keep-device.")


def _divert_class(patches: Patches, owner: Any, name: str, build: Callable[..., Any]) -> None:
    """Like `Patches.wrap`, for a name that must stay a class."""
    real = getattr(owner, name)

    class Diverted(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not diverted:
                return super().__call__(*args, **kwargs)
            return build(real, *args, **kwargs) if patches.active else real(*args, **kwargs)

    diverted = Diverted(name, (real,), {})
    patches.set(owner, name, diverted)


def _load_on_cpu(
    load: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    return load(f, "cpu", *args, **kwargs)


def _add_uncaptured(add: Callable[..., None], optimiser: Any, param_group: dict[str, Any]) -> None:
    add(optimiser, param_group)
    if optimiser.param_groups[-1].get("capturable"):
        optimiser.param_groups[-1]["capturable"] = False
