"""Has Linux ask the auditing process before each connection, including those of native code and programs."""

import array
import ctypes
import errno
import os
import platform
import re
import select
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rlconform.audit.protection import libc
from rlconform.audit.protection.servers import Address, Servers

# The architecture's number, and those of the system calls `seccomp` and `connect`.
_MACHINES = {"x86_64": (0xC000003E, 317, 42), "aarch64": (0xC00000B7, 277, 203)}
_FIRST_KERNEL = (5, 5)  # that lets a call go ahead once it has been held
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ASK, _ALLOW = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
_SET_FILTER, _KEEP_SPEED, _WITH_LISTENER = 1, 4, 8
_RECEIVE, _ANSWER, _GO_AHEAD = 0xC0502100, 0xC0182101, 1
_QUESTION = struct.Struct("=QIIiIQ6Q")  # its id, the thread, …, the call's six arguments
_LONGEST_ADDRESS = 128


class Gate(NamedTuple):
    keepers_end: socket.socket
    childs_end: socket.socket


@contextmanager
def gate(servers: Servers) -> Iterator[Gate | None]:
    """Answers, until the block ends, for the child that is forked in it and calls `submit` on the result."""
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if sys.platform != "linux" or platform.machine() not in _MACHINES or version < _FIRST_KERNEL:
        yield None
        return
    ours, theirs = socket.socketpair()
    keeper = threading.Thread(target=_keep, args=(ours, servers), daemon=True)
    with ours, theirs:
        keeper.start()
        try:
            yield Gate(ours, theirs)
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            keeper.join()


def submit(gate: Gate | None) -> bool:
    """Binds this thread and all that it starts, for good. False where the system cannot."""
    if gate is None:
        return False
    gate.keepers_end.close()  # or the keeper's death would go unnoticed
    line = gate.childs_end
    line.sendall(str(os.getpid()).encode())
    if line.recv(1) != b"y":
        return False
    architecture, seccomp, connect = _MACHINES[platform.machine()]
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, 3, architecture),
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, connect),
        (_RETURN, 0, 0, _ASK),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = array.array("B", b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    try:
        libc.give_up_new_privileges()
        described = struct.pack("HP", len(program), code.buffer_info()[0])
        listener = libc.call("syscall", seccomp, _SET_FILTER, _KEEP_SPEED | _WITH_LISTENER, described)
    except OSError:
        return False
    socket.send_fds(line, [b"."], [listener])
    os.close(listener)
    return True


def _keep(line: socket.socket, servers: Servers) -> None:
    if not (child := line.recv(32).decode()):
        return
    try:
        Path("/proc", child, "mem").open("rb").close()
    except OSError:
        line.sendall(b"n")
        return
    line.sendall(b"y")
    for listener in socket.recv_fds(line, 1, 1)[1]:
        events = select.poll()
        for descriptor in (listener, line.fileno()):
            events.register(descriptor, select.POLLIN)
        try:
            while events.poll() == [(listener, select.POLLIN)]:
                with suppress(OSError):  # the caller was interrupted, or has died
                    _answer(listener, servers)
        finally:
            os.close(listener)


def _answer(listener: int, servers: Servers) -> None:
    question = ctypes.create_string_buffer(_QUESTION.size)
    libc.call("ioctl", listener, _RECEIVE, question)
    number, thread, _, _, _, _, _, pointer, size, *_ = _QUESTION.unpack(question.raw)
    try:
        with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
            address = _parse(os.pread(memory.fileno(), min(size & 0xFFFFFFFF, _LONGEST_ADDRESS), pointer))
        permitted = address is None or servers.permit(address)
    except (OSError, ValueError, OverflowError):
        permitted = False
    verdict = (0, _GO_AHEAD) if permitted else (-errno.ECONNREFUSED, 0)
    libc.call("ioctl", listener, _ANSWER, struct.pack("=QqiI", number, 0, *verdict))


def _parse(raw: bytes) -> Address | None:
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX:
        return os.fsdecode(raw[2:3] + raw[3:].partition(b"\0")[0])
    if family in (socket.AF_INET, socket.AF_INET6):
        return socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]), port
    return None
