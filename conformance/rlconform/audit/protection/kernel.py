"""Linux's Landlock and macOS's sandbox. Each binds this thread and all that it starts, for good."""

import ctypes
import json
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

from rlconform.audit.protection import libc

NOT_FILES = (Path("/proc"), Path("/sys"), Path("/dev"))
SHARED_MEMORY = Path("/dev/shm")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every common architecture
_QUERY_VERSION = _PATH_BENEATH = 1
_WRITE = 0b100_0000_0000_0010  # the changes that a single file can be allowed: writing and truncating
# Writing (bit 1); removing and making files of every kind (4 to 12); moving (13); truncating (14).
_CHANGES = {2: 0b011_1111_1111_0010, 3: 0b111_1111_1111_0010}
_SIGNALS, _VERSION_WITH_SIGNALS = 2, 6


def forbid_writes_outside(folders: Iterable[Path]) -> bool:
    """Devices stay writable. False where the system cannot."""
    if sys.platform == "darwin":
        return _sandbox([*folders, Path("/dev")])
    version = _landlock_version()
    if version < min(_CHANGES):  # version 1 would also forbid moves within the folders
        return False
    changes = _CHANGES[min(version, max(_CHANGES))]
    devices = [path for path in Path("/dev").iterdir() if path != SHARED_MEMORY and not path.is_symlink()]
    allowed = [*folders, Path("/proc"), *devices]
    rights = {path: changes if path.is_dir() else changes & _WRITE for path in allowed}
    _restrict(changes, rights, scope=_SIGNALS if version >= _VERSION_WITH_SIGNALS else 0)
    return True


def keep_signals_inside() -> None:
    """Where the system can, a script's `pkill python` does not reach the user's other runs.

    Instead of `forbid_writes_outside`, which does the same: a second set of rules would forbid every move.
    """
    if _landlock_version() >= _VERSION_WITH_SIGNALS:
        _restrict(0, {}, scope=_SIGNALS)


def _landlock_version() -> int:
    try:
        return (
            libc.call("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION) if sys.platform == "linux" else 0
        )
    except OSError:
        return 0


def _restrict(changes: int, allowed: dict[Path, int], scope: int) -> None:
    handled = struct.pack("QQQ", changes, 0, scope)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path, rights in allowed.items():
        descriptor = os.open(path, os.O_PATH)
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.give_up_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _sandbox(folders: list[Path]) -> bool:
    places = " ".join(f"(subpath {json.dumps(str(folder), ensure_ascii=False)})" for folder in folders)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {places})"
    try:
        libc.call("sandbox_init", profile, 0, ctypes.byref(ctypes.c_char_p()))
    except OSError:  # sandboxes do not nest
        return False
    return True
