"""Locks between processes that need no file in /dev/shm, which Landlock can only open or close as a whole."""

import _multiprocessing
import ctypes
import mmap
from typing import Any

from rlconform.audit.patches import Patches
from rlconform.audit.protection import libc


def keep_locks_in_memory(patches: Patches) -> None:
    """Enough for workers that are forked, as all are under audit."""
    named = _multiprocessing.SemLock  # type: ignore[attr-defined]
    pages: list[mmap.mmap] = []

    def nameless(kind: int, value: int, maximum: int, *_: Any) -> Any:
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages[-1]))
        libc.call("sem_init", address, True, value)
        return named._rebuild(address, kind, maximum, None)

    vars(nameless).update(SEM_VALUE_MAX=named.SEM_VALUE_MAX, _rebuild=named._rebuild)
    patches.set(_multiprocessing, "SemLock", nameless)
