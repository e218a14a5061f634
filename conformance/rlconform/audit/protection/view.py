"""A private view of the whole file system, in which the kernel copies each file as it is changed.

A helper process builds it in namespaces of its own. They are joined only once they are complete, since a
process cannot leave a user namespace again.
"""

import itertools
import os
import re
import shutil
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from rlconform.audit.protection import libc
from rlconform.audit.protection.kernel import NOT_FILES, SHARED_MEMORY
from rlconform.audit.protection.servers import listening

_MOUNT_NAMESPACE, _USER_NAMESPACE = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 0x1000, 0x4000, 0x40000
_LOCKED_FLAGS = 0b1110  # nosuid, nodev and noexec, which a remount must repeat
# For root, for others, and for root before Linux 5.10. Unless volatile, an overlay syncs the disk as it ends.
_OVERLAY_OPTIONS = ("redirect_dir=on,volatile", "userxattr,volatile", "redirect_dir=on")
_LARGEST_COPY = 16 * 2**20  # of a file that no overlay can cover; a larger one is read-only


class View:
    def __init__(self, scratch: Path) -> None:
        self._layers = scratch / "layers"
        self._real = os.open("/", os.O_PATH)

    @classmethod
    def enter(cls, scratch: Path) -> "View | None":
        """For a process with one thread. None, with nothing changed, where the system cannot."""
        if sys.platform != "linux":
            return None
        view, here = cls(scratch), Path.cwd()
        (scratch / "view").mkdir()
        view._layers.mkdir()
        ours, theirs = Pipe()
        if not (helper := os.fork()):
            try:
                ours.close()
                _build(scratch, theirs)
            finally:
                os._exit(0)
        theirs.close()
        try:
            is_new_user = ours.recv()
            ours.send(is_new_user and not _map_users(helper))
            ours.recv()
            kinds = ("user", "mnt") if is_new_user else ("mnt",)
            for namespace in [os.open(f"/proc/{helper}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
                libc.call("setns", namespace, 0)
                os.close(namespace)
        except (EOFError, OSError):
            os.close(view._real)
            return None
        finally:
            ours.close()
            os.kill(helper, signal.SIGKILL)
            os.waitpid(helper, 0)
        os.chroot(scratch / "view")
        os.chdir(here)
        return view

    def touched(self) -> Iterator[tuple[Path, Path, Path]]:
        """Each folder that may have changed: its name, where the real one is, and where ours is."""
        for layer in self._layers.iterdir():
            for folder, _, _ in os.walk(layer / "upper"):
                name = (layer / "of").readlink() / Path(folder).relative_to(layer / "upper")
                yield name, Path(f"/proc/self/fd/{self._real}{name}"), name


def _map_users(helper: int) -> bool:
    """Everyone keeps their identity. Says whether that was allowed for all, or for this user alone."""
    process = Path(f"/proc/{helper}")
    try:
        for name in ("uid_map", "gid_map"):
            ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
            (process / name).write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
    except PermissionError:
        (process / "setgroups").write_text("deny")
        for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
            if not (process / name).read_text():
                (process / name).write_text(f"{own} {own} 1")
        return False
    return True


def _build(scratch: Path, parent: Connection) -> None:
    here = Path.cwd()
    is_writable, is_shared = os.access(here, os.W_OK), any(map(_is_another_users, os.scandir(here)))
    try:
        libc.call("unshare", _MOUNT_NAMESPACE)
        parent.send(False)
    except OSError:
        libc.call("unshare", _USER_NAMESPACE | _MOUNT_NAMESPACE)
        parent.send(True)
    if parent.recv() and is_shared:
        return  # the kernel copies no file whose owner or group has no identity in the namespace
    _mount(None, Path("/"), _RECURSIVE | _PRIVATE)  # first of all: no mount may show outside
    mounts = _Mounts(scratch, here)
    mounts.cover_all()
    if os.access(mounts.inside(here), os.W_OK) >= is_writable and mounts.inside(here).is_dir():
        os.chroot(mounts.inside(Path("/")))  # so that it cannot be the parent who finds this forbidden
        parent.send(True)
        parent.recv()


def _is_another_users(entry: os.DirEntry[str]) -> bool:
    found = entry.stat(follow_symlinks=False)
    if found.st_mode & stat.S_ISVTX:  # /tmp and its like are everyone's
        return False
    return (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid()) and os.access(entry, os.W_OK)


def _mount(
    source: str | Path | None, target: Path, flags: int = 0, kind: str = "", options: str = ""
) -> None:
    libc.call("mount", source, target, kind, flags, options)


def _mount_points() -> set[Path]:
    names = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), name) for name in names)
    return {Path(os.fsdecode(name)) for name in unescaped}


class _Mounts:
    def __init__(self, scratch: Path, here: Path) -> None:
        self._scratch = scratch
        self._layers = scratch / "layers"
        self._points = _mount_points()
        self._numbers = itertools.count()
        usual = (here, scratch, os.path.expanduser("~"), "/var/tmp")  # noqa: PTH111 - there may be no home
        self._usual = [Path(os.path.realpath(folder)) for folder in usual]

    def inside(self, path: Path) -> Path:
        return self._scratch / "view" / path.relative_to("/")

    def cover_all(self) -> None:
        self._options = self._working_options()
        self._cover(Path("/"))
        for folder in NOT_FILES:
            _mount(folder, self.inside(folder), _BIND | _RECURSIVE)
        if SHARED_MEMORY.is_dir() and not SHARED_MEMORY.is_symlink():
            self._cover(SHARED_MEMORY)
        for folder in (self._scratch, self._layers):
            _mount(folder, self.inside(folder), _BIND)
        # A socket does not answer through an overlay, and it may be a simulator's.
        for name in listening():
            if isinstance(name, str) and name.startswith("/"):
                with suppress(OSError):
                    if (place := Path(name).resolve()).is_socket():
                        _mount(place, self.inside(place), _BIND)

    def _working_options(self) -> str:
        """Tried on empty folders. Where the disk cannot hold an overlay's changes, memory does."""
        for in_memory in (False, True):
            if in_memory:
                _mount("tmpfs", self._layers, kind="tmpfs")
            for self._options in _OVERLAY_OPTIONS:
                trial = self._scratch / f"trial-{next(self._numbers)}"
                (trial / "folder" / "inner").mkdir(parents=True)
                with suppress(OSError):
                    self._overlay(trial, trial)
                    shutil.rmtree(trial / "folder")  # needs the extended attributes that only some disks have
                    (trial / "folder").mkdir()
                    return self._options
        raise OSError("no overlay can be mounted")

    def _cover(self, path: Path) -> None:
        if path in NOT_FILES or not os.path.exists(path):  # noqa: PTH110 - also false if it is out of reach
            return
        target = self.inside(path)
        inner = {point for point in self._points if path in point.parents}
        if not path.is_dir():
            self._cover_file(path, target)
            return
        try:
            self._overlay(path, target)
        except OSError:
            if inner:
                self._rebuild(path, target)
            else:
                self._read_only(path, target)
            return
        for point in inner:
            if inner.isdisjoint(point.parents):
                self._cover(point)

    def _overlay(self, path: Path, target: Path) -> None:
        upper = self._layer(path)
        # Made in advance, since an unprivileged overlay cannot copy a folder of root's that lies on the way.
        for folder in self._usual:
            if path in folder.parents and os.path.isdir(folder):  # noqa: PTH112
                (upper / folder.relative_to(path)).mkdir(parents=True, exist_ok=True)
        (upper.parent / "work").mkdir()
        os.chdir(upper.parent)  # options cannot spell every name
        _mount("overlay", target, 0, "overlay", f"lowerdir=of,upperdir=upper,workdir=work,{self._options}")

    def _rebuild(self, path: Path, target: Path) -> None:
        """An unprivileged overlay cannot cover a folder that has mounts in it, so each entry is covered."""
        _mount(self._layer(path), target, _BIND)
        entries = {step for known in self._usual for step in (known, *known.parents) if step.parent == path}
        with suppress(PermissionError):
            entries |= set(path.iterdir())
        for entry in entries - {path}:
            if entry.is_symlink():
                self.inside(entry).symlink_to(entry.readlink())
            elif os.path.isdir(entry):  # noqa: PTH112
                self.inside(entry).mkdir()
                self._cover(entry)
            elif self._is_worth_copying(entry):
                shutil.copy2(entry, self.inside(entry))
            elif os.path.exists(entry):  # noqa: PTH110
                self.inside(entry).touch()
                self._read_only(entry, self.inside(entry))

    def _cover_file(self, path: Path, target: Path) -> None:
        if self._is_worth_copying(path):
            _mount(shutil.copy2(path, self._scratch / f"file-{next(self._numbers)}"), target, _BIND)
        else:
            self._read_only(path, target)

    def _is_worth_copying(self, path: Path) -> bool:
        return os.access(path, os.R_OK | os.W_OK) and path.is_file() and path.stat().st_size <= _LARGEST_COPY

    def _read_only(self, path: Path, target: Path) -> None:
        try:
            locked = os.statvfs(path).f_flag & _LOCKED_FLAGS
            _mount(path, target, _BIND)
        except OSError:
            return  # it stays empty
        _mount(None, target, _REMOUNT | _BIND | _READ_ONLY | locked)

    def _layer(self, path: Path) -> Path:
        upper = self._layers / str(next(self._numbers)) / "upper"
        upper.mkdir(parents=True)
        upper.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IRWXU)
        (upper.parent / "of").symlink_to(path)
        return upper
