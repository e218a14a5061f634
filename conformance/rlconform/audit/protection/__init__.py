"""Keeps a run on probe data from touching the user's checkpoints, logs, databases and trackers.

Files are guarded by the best that the system offers: a private `View` of them all; or a `Mirror` of the
working folder, with the kernel refusing writes elsewhere; or else the refusal of every write.
"""

import errno
import multiprocessing.heap
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlconform.audit.patches import Patches
from rlconform.audit.protection import inherited, kernel
from rlconform.audit.protection.commands import refuse_handing_over, skip_commands
from rlconform.audit.protection.gate import Gate, submit
from rlconform.audit.protection.in_place import refuse_in_place
from rlconform.audit.protection.locks import keep_locks_in_memory
from rlconform.audit.protection.mirror import Mirror
from rlconform.audit.protection.network import refuse_connections, turn_trackers_off
from rlconform.audit.protection.servers import Server, Servers, spelt
from rlconform.audit.protection.simulators import Simulators
from rlconform.audit.protection.view import View
from rlconform.audit.protection.writes import Writes

# What the kernel answers when a view or a sandbox cannot take a change, as native code words it too.
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV, errno.EBUSY, errno.EOVERFLOW)


@dataclass(frozen=True)
class Options:
    """How the user spells them, at one door."""

    unprotected: str
    simulator: str


class Protection:
    """Made by the auditing process. Its child calls `confine`, and whoever runs the code `apply`."""

    def __init__(
        self, scratch: Path, simulators: frozenset[Server], options: Options, why_in_place: str = ""
    ) -> None:
        self.servers = Servers(scratch, simulators)
        self._why_in_place = why_in_place  # why a block has no process of its own
        self._scratch = scratch
        self._options = options
        self._here = Path.cwd()
        self._began = scratch.stat().st_mtime_ns
        self._view: View | None = None
        self._mirror: Mirror | None = None
        self._lines: inherited.Lines | None = None
        self._is_gated = self._lacks_shared_memory = False
        self._skipped: dict[str, str] = {}

    def confine(self, gate: Gate | None, held: dict[int, str] | None = None) -> None:
        """For good. `held` are the descriptors that the code may know of."""
        sys.dont_write_bytecode = True
        mappings = inherited.shared_mappings() if held is not None else []
        self._view = View.enter(self._scratch)
        if self._view:
            kernel.keep_signals_inside()
        else:
            self._confine_to_mirror()
        if held is not None:
            inherited.reopen_files(held, self._private, self._scratch)
            inherited.remap_files(mappings, self._private)
            self._lines = inherited.Lines(held, self.servers.is_simulator)
        self._is_gated = submit(gate)

    def apply(self, patches: Patches) -> Simulators:
        """Until `patches` ends."""
        turn_trackers_off(patches)
        refuse_handing_over(patches)
        refuse_connections(
            patches, self.servers, f"If it is a simulator, name it with {self._options.simulator}"
        )
        if not (self._is_gated and (self._view or self._mirror)):
            skip_commands(patches, lambda command: self._skipped.setdefault(command.split(" ")[0], command))
        if not self._view:
            self._refuse_writes(patches)
        return Simulators(patches, self.servers, self._lines)

    def _refuse_writes(self, patches: Patches) -> None:
        temporary = self._scratch / "tmp"
        temporary.mkdir()
        patches.set(tempfile, "tempdir", str(temporary))
        patches.set_variable("TMPDIR", str(temporary))
        patches.set(multiprocessing.heap.Arena, "_dir_candidates", [])
        if self._lacks_shared_memory:
            keep_locks_in_memory(patches)
        writes = Writes(self._scratch, self._mirror, self._advice())
        if self._why_in_place:
            refuse_in_place(patches, writes, self.servers)
        else:
            writes.watch(patches)

    def relocated(self, word: str) -> str:
        """A word of the command, with the path in it, if it has one, leading into the mirror."""
        option, equals, value = word.partition("=") if not word.startswith("/") else ("", "", word)
        path = Path(value if equals or not option else word)
        if not self._mirror:
            return word
        if not path.is_absolute():
            if word.endswith(".py"):  # the script's folder is found by following links
                self._mirror.claim(Path(os.path.realpath(self._here / path)))
            return word
        top = Path(*path.parts[:2])
        if top == path or top in kernel.NOT_FILES or not top.is_dir():
            return word
        real = Path(os.path.realpath(path))
        self._mirror.claim(real if word.endswith(".py") else real.parent)
        return f"{option}{equals}{self._mirror.of(real)}{'/' * value.endswith('/')}"

    def blame(self, error: BaseException) -> str:
        """A sentence, if the error may be the protection's doing."""
        words = ("rlconform does not let", "readonly database", *map(os.strerror, _REFUSALS))
        cut = isinstance(error, ConnectionError | subprocess.CalledProcessError) or self.servers.refused()
        if any(word in str(error) for word in words) or cut or self._skipped:
            return f"The protection of your data may be the cause: {self._options.unprotected} turns it off"
        return ""

    def explain(self, error: BaseException) -> Iterator[str]:
        """For a block, whose error is all that its user gets to see."""
        is_about_a_connection = isinstance(error, ConnectionError) or "connect" in str(error).lower()
        if is_about_a_connection and self._lines and self._lines.peers:
            peers = _few([spelt(peer) for peer in self._lines.peers])
            yield (
                f"Only an environment may use the connections opened before the block ({peers}). "
                f"If one is a simulator's, name it with {self._options.simulator}."
            )
        if blame := self.blame(error):
            yield from (*self.notes(), f"{blame}.")

    def notes(self) -> list[str]:
        notes = [
            f"Skipped the command `{command}`: it could have changed your files."
            for command in self._skipped.values()
        ]
        if servers := self.servers.refused():
            notes.append(
                f"Kept from connecting to {_few(servers)}. Name a simulator with {self._options.simulator}."
            )
        if spared := sorted(set(self._spared())):
            names = [os.path.relpath(name, self._here) for name in spared]
            notes.append(f"Protected from being changed or deleted: {_few(names)}.")
        return notes

    def _confine_to_mirror(self) -> None:
        shared = kernel.SHARED_MEMORY
        has_files = shared.is_dir() and any(os.access(path, os.W_OK) for path in shared.iterdir())
        if not kernel.forbid_writes_outside([self._scratch, *[shared] * (shared.is_dir() and not has_files)]):
            return
        self._lacks_shared_memory = has_files
        self._mirror = mirror = Mirror(self._scratch, self._here)
        os.chdir(mirror.of(self._here))
        os.environ["PWD"] = str(mirror.of(self._here))
        if home := os.environ.get("HOME"):
            os.environ["HOME"] = str(mirror.claim(Path(os.path.realpath(home))))
        for index, folder in enumerate(map(Path, sys.path)):
            if folder.is_relative_to(self._here) and not folder.is_relative_to(sys.prefix):
                sys.path[index] = str(mirror.of(folder))

    def _private(self, name: Path) -> Path:
        if self._view:
            return name
        if self._mirror:
            return self._mirror.claim(name)
        raise PermissionError(name)

    def _advice(self) -> str:
        if self._mirror:
            return "Here it can use only relative paths, paths under ~, and temporary files"
        reason = self._why_in_place or "this system offers neither a mount namespace nor a sandbox"
        return (
            f"It can write only temporary files, since {reason}. Turn the saving off, or use "
            f"{self._options.unprotected} in a copy of the project"
        )

    def _spared(self) -> Iterator[Path]:
        """The user's files and folders that would have been changed."""
        guard = self._view or self._mirror
        for name, real, ours in guard.touched() if guard else ():
            with suppress(OSError):
                for entry in list(os.scandir(real)):
                    # A later one is the work of another of the user's processes.
                    if _differs(entry, ours) and entry.stat().st_mtime_ns <= self._began:
                        yield name / entry.name


def _differs(entry: os.DirEntry[str], folder: Path) -> bool:
    if not entry.is_file(follow_symlinks=False):
        return entry.is_dir(follow_symlinks=False) and not os.path.lexists(folder / entry.name)
    try:
        ours, theirs = (folder / entry.name).stat(), entry.stat()
    except FileNotFoundError:
        return True
    return (ours.st_size, ours.st_mtime_ns) != (theirs.st_size, theirs.st_mtime_ns)


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
