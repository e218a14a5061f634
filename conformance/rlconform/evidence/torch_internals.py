"""Every private torch API that the recorder needs. Each has a test that pins its behaviour."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode, _push_mode

Operator = Any  # torch._ops.OpOverload
_Value = TypeVar("_Value")
# Before torch 2.3 there is only CUDA's, which turns itself off on a CPU.
GradScaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

_WITHOUT_VALUES = torch.autograd.graph.saved_tensors_hooks(
    lambda tensor: tensor.detach().new_empty(()).expand(tensor.shape), lambda packed: packed
)


class OperatorListener(TorchDispatchMode):
    """Calls `heard(operator, args, kwargs)` in place of every tensor operation of this thread, while on."""

    def __init__(self, heard: Callable[[Operator, tuple, dict], Any]) -> None:
        super().__init__()
        self._heard = heard
        self.on = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default goes through the compiler's wrapper at every operation.
        return False

    def __torch_dispatch__(self, func: Operator, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return self._heard(func, args, kwargs or {})

    @property
    def is_current(self) -> bool:
        """False while it is off, and from inside `heard`."""
        return _get_current_dispatch_mode() is self

    def switch(self, on: bool) -> None:
        if on and not self.on:
            _push_mode(self)
        elif self.on and not on:
            _pop_mode()
        self.on = on

    def decomposed(self, operator: Operator, args: tuple, kwargs: dict) -> Any:
        """Run a composite operator from inside `heard`, hearing each of its parts."""
        _push_mode(self)
        try:
            return operator.decompose(*args, **kwargs)
        finally:
            _pop_mode()


@dataclass(frozen=True)
class Traits:
    name: str  # "add" for aten.add_.Tensor
    view: bool
    composite: bool  # such an operator is heard whole only in inference mode
    random: bool
    pointwise: bool
    in_place: bool  # writes its first argument
    writes_out: bool


@cache
def traits(operator: Operator) -> Traits:
    written = [part for part in operator._schema.arguments if part.alias_info and part.alias_info.is_write]
    name = operator.overloadpacket.__name__
    return Traits(
        name=name.removesuffix("_"),
        view=operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view",
        composite=operator.namespace == "aten"
        and operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd),
        random=torch.Tag.nondeterministic_seeded in operator.tags,
        pointwise=torch.Tag.pointwise in operator.tags,
        in_place=bool(written) and written[0].name == operator._schema.arguments[0].name,
        writes_out=any(part.kwarg_only for part in written),
    )


def beneath_vmap(tensor: torch.Tensor) -> tuple[torch.Tensor, int | None]:
    """The plain tensor inside one that `torch.vmap` made, and the axis that it maps over."""
    axis = None
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        if torch._C._functorch.is_batchedtensor(tensor):
            axis = torch._C._functorch.maybe_get_bdim(tensor)
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor, axis


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A stand-in for `autograd.grad`: this version of a tensor, whatever is later done to it in place.

    Autograd builds one whenever it unpacks a saved tensor. Beneath autograd a new result has no history yet,
    and inside `torch.func.grad` nothing can be packed, so there the tensor stands for itself.
    """
    autograd: Any = torch._C._autograd
    if tensor.grad_fn is None or not autograd._saved_tensors_hooks_is_enabled():
        return tensor
    with torch._C._DisableFuncTorch(), torch.inference_mode(False), _WITHOUT_VALUES:
        saving: Any = tensor.abs().grad_fn
        return saving._saved_self


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that a view was taken from."""
    return tensor if tensor._base is None else tensor._base


def has_storage(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(tensor) and not tensor.is_meta


class ByStorage(MutableMapping[torch.UntypedStorage, _Value]):
    """A mapping that keeps no storage alive. Its length may still count some that have died.

    Python's weak references will not do: before torch 2.2 a storage is a new object each time.
    """

    def __init__(self) -> None:
        # While the reference lives, no other storage can get this address.
        self._entries: dict[int, tuple[StorageWeakRef, _Value]] = {}
        self._sweep_at = 0

    def get(self, storage: torch.UntypedStorage, default: Any = None) -> Any:
        entry = self._entries.get(storage._cdata)
        return entry[1] if entry else default

    def pop(self, storage: torch.UntypedStorage, default: Any = None) -> Any:
        entry = self._entries.pop(storage._cdata, None)
        return entry[1] if entry else default

    def clear(self) -> None:
        self._entries.clear()

    def __getitem__(self, storage: torch.UntypedStorage) -> _Value:
        return self._entries[storage._cdata][1]

    def __setitem__(self, storage: torch.UntypedStorage, value: _Value) -> None:
        if len(self._entries) >= self._sweep_at:
            self._sweep()
        self._entries[storage._cdata] = StorageWeakRef(storage), value

    def __delitem__(self, storage: torch.UntypedStorage) -> None:
        del self._entries[storage._cdata]

    def __iter__(self) -> Iterator[torch.UntypedStorage]:
        self._sweep()
        revived = [torch.UntypedStorage._new_with_weak_ptr(ref.cdata) for ref, _ in self._entries.values()]
        return (storage for storage in revived if storage is not None)

    def __len__(self) -> int:
        return len(self._entries)

    def _sweep(self) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if not entry[0].expired()}
        self._sweep_at = 2 * len(self._entries) + 64


def script_as(function: Callable[..., Any], name: str) -> None:
    """Let TorchScript take this for torch's own operator, and not try to compile it."""
    torch.jit._builtins._register_builtin(function, f"aten::{name}")


def import_compiler() -> None:
    """The first optimiser does so, in seconds. Processes that are forked afterwards need not."""
    import torch._dynamo  # noqa: F401


def without_function_modes() -> AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()  # type: ignore[no-any-return]
