"""What a block needs besides when it cannot have a process of its own, and the process goes on after it."""

import atexit
import errno
import gc
import io
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlconform.audit.patches import Patches
from rlconform.audit.protection.servers import Servers
from rlconform.audit.protection.writes import Writes


def refuse_in_place(patches: Patches, writes: Writes, servers: Servers) -> None:
    own, earlier = threading.current_thread(), set(threading.enumerate())
    writes.binds = lambda thread: thread is own or thread not in earlier
    # A thread that the block started stays bound, so the watch may outlast it.
    lasting = Patches().__enter__()
    writes.watch(lasting)
    lasting.rebind_aliases()

    def leave() -> None:
        late = set(threading.enumerate()) - earlier
        writes.binds = late.__contains__
        if not late:
            lasting.close()

    patches.callback(leave)
    patches.callback(os.chdir, Path.cwd())
    patches.wrap(atexit, "register", lambda _, handler, /, *__, **___: handler)
    connections, sqlite = set(), sys.modules.get("sqlite3")  # some Pythons are built without it
    for held in gc.get_objects():
        if sqlite and issubclass(type(held), sqlite.Connection):
            _refuse_queries(patches, held)
        elif issubclass(type(held), io.BufferedWriter | io.BufferedRandom | io.FileIO):
            _refuse_writes(patches, held)
        elif issubclass(type(held), socket.socket):
            connections.add(held)

    def send(original: Callable[..., Any], connection: socket.socket, *args: Any) -> Any:
        if connection in connections and writes.binds(threading.current_thread()):
            peer = connection.getpeername()
            if peer and not servers.permit(peer[:2] if isinstance(peer, tuple) else os.fsdecode(peer)):
                raise BrokenPipeError(errno.EPIPE, "rlconform does not let audited code use this connection")
        return original(connection, *args)

    for name in ("send", "sendall"):
        patches.wrap(socket.socket, name, send)


def _refuse_queries(patches: Patches, database: Any) -> None:
    def allow_again() -> None:
        with suppress(database.Error):
            database.execute("pragma query_only = 0")

    with suppress(database.Error):  # closed, or another thread's
        if not database.execute("pragma query_only").fetchone()[0]:
            database.execute("pragma query_only = 1")
            patches.callback(allow_again)


def _refuse_writes(patches: Patches, file: Any) -> None:
    def refuse(*_: object) -> None:
        raise PermissionError(errno.EACCES, "rlconform does not let audited code change this file", file.name)

    with suppress(ValueError, OSError, AttributeError):  # closed or detached
        if file.writable() and isinstance(file.name, str) and Path(file.name).is_file():
            file.flush()
            for name in ("write", "truncate"):
                patches.set(file, name, refuse)
