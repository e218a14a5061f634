"""Which addresses audited code may connect to.

A database and a simulator both listen on this machine. They are told apart by who calls: a simulator is
called by an environment's own code, which never gets to see what a probe has answered.
"""

import ipaddress
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rlconform.errors import UsageError

Address = tuple[str, int] | str  # a host and a port, or the name of a Unix socket
Server = int | str  # a port on this machine, or the name of a Unix socket

_LISTENING, _UNCONNECTED, _ACCEPTING = "0A", "07", "00010000"  # as /proc/net spells them


def servers_named(names: Iterable[int | str | os.PathLike[str]]) -> frozenset[Server]:
    return frozenset(map(_server_named, names))


def _server_named(name: int | str | os.PathLike[str]) -> Server:
    if str(name).isdecimal() and 0 < int(str(name)) < 2**16:
        return int(str(name))
    if not isinstance(name, int) and Path(name).is_socket():
        return os.path.realpath(name)
    raise UsageError(f"{name} is neither a port nor a Unix socket: name a simulator as 2000, or by its file.")


def listening() -> set[Server]:
    """What listens on this machine, as far as the system tells."""
    found: set[Server] = set()
    for table in ("tcp", "tcp6", "udp", "udp6", "unix"):
        with suppress(OSError):
            for line in os.fsdecode(Path("/proc/net", table).read_bytes()).splitlines()[1:]:
                row = line.split(maxsplit=7)
                if table != "unix" and row[3] == (_LISTENING if "tcp" in table else _UNCONNECTED):
                    found.add(int(row[1].rpartition(":")[2], 16))
                elif table == "unix" and row[3] == _ACCEPTING and row[7:]:
                    found.add(row[7])
    return found


def spelt(address: Address) -> str:
    return address.replace("\0", "@") if isinstance(address, str) else f"{address[0]}:{address[1]}"


class Servers:
    """Made before the audited code starts. Its state is in files, which every process of the run shares."""

    def __init__(self, scratch: Path, simulators: frozenset[Server]) -> None:
        self.simulating = scratch / "simulating"  # has an entry for each thread in an environment's own code
        self.simulating.mkdir()
        self._scratch = scratch
        self._simulators = simulators
        self._earlier = listening()
        self._refusals = scratch / "refused"
        self._refusals.touch()

    def is_simulator(self, address: Address) -> bool:
        return (
            os.path.realpath(spelt(address)) if isinstance(address, str) else address[1]
        ) in self._simulators

    def permit(self, address: Address, own: Iterable[Server] = ()) -> bool:
        """`own` is what the code is known to have bound, for a system that does not tell what listens."""
        server = spelt(address) if isinstance(address, str) else address[1]
        if isinstance(address, str) or is_this_machine(address[0]):
            if self.is_simulator(address) or any(self.simulating.iterdir()):
                return True
            # A socket may be bound by one spelling of its name, and called by another.
            started = {*own, *(listening() - self._earlier)}
            if Path(str(server)).name in {Path(str(name)).name for name in started}:
                return True
            if isinstance(server, str) and Path(server).is_relative_to(self._scratch):
                return True
        if server in self._earlier:
            with self._refusals.open("ab") as refusals:
                refusals.write(os.fsencode(spelt(address)) + b"\n")
        return False

    def refused(self) -> list[str]:
        """The servers on this machine that were kept from the code."""
        return list(dict.fromkeys(self._refusals.read_text(errors="replace").splitlines()))


def is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("", "localhost", socket.gethostname().lower())
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_unspecified:
        return True
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as trial:
            trial.bind((str(address), 0))
    except OSError:
        return False
    return not address.is_multicast
