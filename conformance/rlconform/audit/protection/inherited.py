"""What a forked process holds of the real world: open files, mapped files, connections and pipes."""

import ctypes
import mmap
import os
import shutil
import socket
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlconform.audit.protection import libc
from rlconform.audit.protection.servers import Address

Place = Callable[[Path], Path]  # where the process may change the file of this name

_DELETED = " (deleted)"
_FIXED = 0x10
_MAKING = os.O_CREAT | os.O_EXCL | os.O_TRUNC


def open_descriptors() -> dict[int, str]:
    """Each with its name, but for the standard streams."""
    found = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(FileNotFoundError):  # that of the listing itself
            found[int(link.name)] = str(link.readlink())
    return {number: name for number, name in found.items() if number > 2}


def shared_mappings() -> list[list[str]]:
    """The files that are mapped so that a write to memory changes them."""
    rows = (line.split(maxsplit=5) for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines())
    return [row for row in rows if row[1] == "rw-s" and row[5:] and os.path.isfile(row[5])]  # noqa: PTH113


def reopen_files(descriptors: dict[int, str], place: Place, scratch: Path) -> None:
    """Each then leads to the private copy, or cannot be written."""
    import fcntl

    for number, name in descriptors.items():
        mode = os.fstat(number).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            continue
        flags = fcntl.fcntl(number, fcntl.F_GETFL) & ~_MAKING
        try:
            if name.endswith(_DELETED):
                other = _copy_of_nameless(number, scratch)
            else:
                other = os.open(
                    place(Path(name)) if flags & os.O_ACCMODE or stat.S_ISDIR(mode) else name, flags
                )
        except OSError:
            other = os.open(
                f"/proc/self/fd/{number}" if os.access(name, os.R_OK) else os.devnull, os.O_RDONLY
            )
        with suppress(OSError):
            os.lseek(other, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(other, number, os.get_inheritable(number))
        os.close(other)


def _copy_of_nameless(number: int, scratch: Path) -> int:
    with Path(f"/proc/self/fd/{number}").open("rb") as source, tempfile.TemporaryFile(dir=scratch) as copy:
        shutil.copyfileobj(source, copy)
        return os.dup(copy.fileno())


def remap_files(mappings: list[list[str]], place: Place) -> None:
    for span, _, offset, _, _, name in mappings:
        start, end = (int(address, 16) for address in span.split("-"))
        try:
            file, sharing = os.open(place(Path(name)), os.O_RDWR), mmap.MAP_SHARED
        except OSError:
            file, sharing = os.open(name, os.O_RDONLY), mmap.MAP_PRIVATE
        access = mmap.PROT_READ | mmap.PROT_WRITE
        libc.call(
            "mmap", start, end - start, access, sharing | _FIXED, file, int(offset, 16), returns=ctypes.c_long
        )
        os.close(file)


class Lines:
    """Connections and pipes to other processes. They are cut, except while an environment's code runs."""

    def __init__(self, descriptors: dict[int, str], is_simulator: Callable[[Address], bool]) -> None:
        self._other_ends: dict[int, int] = {}
        self._inodes: dict[int, int] = {}
        self._users = 0
        self._lock = threading.Lock()
        self.peers: list[Address] = []
        for number in descriptors:
            found = os.fstat(number)
            peer = _peer(number) if stat.S_ISSOCK(found.st_mode) else None
            if peer and is_simulator(peer):
                continue
            if stat.S_ISSOCK(found.st_mode) or stat.S_ISFIFO(found.st_mode):
                self._other_ends[number], self._inodes[number] = _dead_end(found), found.st_ino
                self.peers += [peer] if peer else []
        self._swap()

    @contextmanager
    def restored(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            if 0 in (self._users, self._users + change):
                self._swap()
            self._users += change

    def _swap(self) -> None:
        for number, other in self._other_ends.items():
            with suppress(OSError):  # the code may have closed it, and the number be in use again
                if os.fstat(number).st_ino == self._inodes[number]:
                    present = os.dup(number)
                    os.dup2(other, number, inheritable=False)
                    os.close(other)
                    self._other_ends[number], self._inodes[number] = present, os.fstat(number).st_ino


def _dead_end(original: os.stat_result) -> int:
    if stat.S_ISFIFO(original.st_mode):  # often a copy of standard error, which a log handler writes to
        return os.open(os.devnull, os.O_RDWR)
    near, far = socket.socketpair()
    far.close()
    return near.detach()


def _peer(number: int) -> Address | None:
    with suppress(OSError):
        connection = socket.socket(fileno=number)
        try:
            peer = connection.getpeername()
        finally:
            connection.detach()
        return (str(peer[0]), peer[1]) if isinstance(peer, tuple) else os.fsdecode(peer)
    return None
