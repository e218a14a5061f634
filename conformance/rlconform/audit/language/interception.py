"""Changes what a function returns, under every name that it already has."""

import gc
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from rlconform.audit.patches import Patches

# A function's code can only be replaced by code with as many free variables.
_RELAY = """
def enclosing({cells}):
    def relay(*args, _rlconform_call, **kwargs):
        ({cells})
        return _rlconform_call(args, kwargs)
    return relay
"""

Handler = Callable[[FunctionType, tuple, dict[str, Any]], Any]


def intercept(patches: Patches, code: CodeType, handle: Handler) -> None:
    """From now on `handle(original, args, kwargs)` answers for each function with this code."""
    for function in gc.get_referrers(code):
        if isinstance(function, FunctionType) and function.__code__ is code:
            _relay(patches, function, handle)


def _relay(patches: Patches, function: FunctionType, handle: Handler) -> None:
    code = function.__code__
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__
    cells, scope = "".join(f"cell{number}, " for number in range(len(code.co_freevars))), {}  # type: ignore[var-annotated]
    exec(compile(_RELAY.format(cells=cells), __file__, "exec"), scope)
    relay = scope["enclosing"](*code.co_freevars)
    call = {"_rlconform_call": lambda args, kwargs: handle(original, args, kwargs)}
    for name, value in (("__code__", relay.__code__), ("__defaults__", None), ("__kwdefaults__", call)):
        patches.callback(setattr, function, name, getattr(function, name))
        setattr(function, name, value)
    patches.set(function, "__wrapped__", original)  # for `inspect.signature`
