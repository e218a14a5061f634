"""Calls of the C library that Python 3.11 does not offer."""

import ctypes
import functools
import os
from typing import Any

_SET_NO_NEW_PRIVILEGES = 38


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any, returns: Any = ctypes.c_int) -> int:
    """Integers are passed at full width and paths as bytes. A result of −1 raises `OSError`."""
    function = _library()[name]
    function.restype = returns
    result: int = function(*map(_converted, arguments))
    if result == -1:
        raise OSError(code := ctypes.get_errno(), f"{name}: {os.strerror(code)}")
    return result


def give_up_new_privileges() -> None:
    """What Linux asks of a process that confines itself."""
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def _converted(argument: Any) -> Any:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str | os.PathLike) else argument
