"""Where there is no private view, says in words which writes are refused, and readies the mirror for others.

Under Landlock or macOS's sandbox the kernel refuses whatever gets past this. Without them nothing does.
"""

import errno
import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rlconform.audit.patches import Patches
from rlconform.audit.protection.mirror import Mirror

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Python's audit events, with the positions of the paths that they change: what a link leads to, or the name.
_CONTENTS = {
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.setxattr", "os.removexattr", "shutil.rmtree"), (0,)),
}
_NAMES = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_EVENTS = {*_CONTENTS, *_NAMES, "open", "sqlite3.connect", "os.chdir", "os.scandir"}
# Functions that open files without such an event: module, attribute, the path's position and keyword, flags.
_SILENT: tuple[tuple[Any, ...], ...] = (
    ("torch", "_C.PyTorchFileWriter", 0, "name", os.O_WRONLY),
    ("torch", "jit.RecursiveScriptModule.save", 1, "f", os.O_WRONLY),
    ("torch", "jit.load", 0, "f", os.O_RDONLY),
    ("safetensors", "serialize_file", 1, "filename", os.O_WRONLY),
    ("safetensors", "safe_open", 0, "filename", os.O_RDONLY),
    ("h5py", "File.__init__", 1, "name", None),
    ("cv2", "imwrite", 0, "filename", os.O_WRONLY),
)


class Writes:
    def __init__(self, scratch: Path, mirror: Mirror | None, advice: str) -> None:
        self.binds: Callable[[threading.Thread], bool] = lambda _: True
        self._scratch = scratch
        self._mirror = mirror
        self._advice = advice
        self._busy = threading.local()

    def watch(self, patches: Patches) -> None:
        for module, *how in _SILENT:
            patches.when_imported(module, functools.partial(self._give_notice, patches, *how))
        _listen()
        _watching.append(self)
        patches.callback(_watching.remove, self)

    def notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if vars(self._busy) or not self.binds(threading.current_thread()):
            return
        self._busy.now = True
        try:
            self._consider(event, arguments)
        finally:
            del self._busy.now

    def _consider(self, event: str, arguments: tuple[Any, ...]) -> None:
        paths = {
            position: os.fsdecode(path)
            for position, path in enumerate(arguments[:2])
            if isinstance(path, str | bytes | os.PathLike)
        }
        if event in _CONTENTS or event in _NAMES:
            # Relative to a folder that is open: `shutil.rmtree` has given notice of the whole.
            if event in ("os.remove", "os.rmdir") and arguments[-1] not in (None, -1):
                return
            for position in paths.keys() & (_CONTENTS | _NAMES)[event]:
                if not (event == "os.mkdir" and os.path.lexists(paths[position])):
                    self._change(paths[position], follow=event in _CONTENTS)
        elif not (path := paths.get(0)):
            return
        elif event == "sqlite3.connect":
            self._open_database(path)
        elif event == "open":
            (self._change if arguments[2] & _WRITING else self._read)(path)
        elif self._mirror:
            folder = self._claimed(path)
            if event == "os.scandir" and folder.is_relative_to(self._mirror.root) and folder.is_dir():
                self._mirror.claim_subfolders(folder)

    def _open_database(self, name: str) -> None:
        uri = urlsplit(name) if name.startswith("file:") else None
        path, options = (unquote(uri.path), uri.query.split("&")) if uri else (name, [])
        if path in ("", ":memory:") or "mode=memory" in options:
            return
        for ending in ("", "-wal", "-journal"):
            self._claimed(path + ending)
        (self._read if "mode=ro" in options else self._change)(path)

    def _change(self, path: str, follow: bool = True) -> None:
        if os.path.normpath(path) == os.devnull or path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            return
        place = self._claimed(path, follow)
        if not (place.is_relative_to(self._scratch) or place.is_char_device()):
            reason = f"rlconform does not let audited code change this file. {self._advice}"
            raise PermissionError(errno.EACCES, reason, path)

    def _read(self, path: str) -> None:
        if self._mirror and not path.startswith((sys.prefix, sys.base_prefix, "/proc/")):
            place = Path(os.path.realpath(path))
            if not place.is_relative_to(self._scratch) and self._mirror.is_outdated(place):
                reason = "rlconform does not let audited code read the original of a file that it has changed"
                raise PermissionError(errno.EACCES, f"{reason}. {self._advice}", path)

    def _claimed(self, path: str, follow: bool = True) -> Path:
        """Where `path` leads, once the mirror has its own copy, if it was reached through the mirror."""
        folder, name = os.path.split(path.rstrip("/") or path)
        is_name = not follow and name not in ("", ".", "..")

        def place() -> Path:
            return Path(os.path.realpath(folder), name) if is_name else Path(os.path.realpath(path))

        if self._mirror and Path(path).absolute().is_relative_to(self._mirror.root):
            real = place()
            if real.is_relative_to(self._mirror.root):
                real = "/" / real.relative_to(self._mirror.root)
            with suppress(PermissionError):
                self._mirror.claim(real)
        return place()

    def _give_notice(
        self, patches: Patches, dotted: str, position: int, keyword: str, flags: int | None, module: Any
    ) -> None:
        def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            path = args[position] if len(args) > position else kwargs.get(keyword)
            if flags is None:  # a mode follows the path
                mode = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
                self.notice("open", (path, None, os.O_RDONLY if mode == "r" else os.O_RDWR))
            else:
                self.notice("open", (path, None, flags))
            return original(*args, **kwargs)

        *owners, name = dotted.split(".")
        with suppress(AttributeError):  # the user's own module of that name
            patches.wrap(functools.reduce(getattr, owners, module), name, call)


_watching: list[Writes] = []


@functools.cache  # an audit hook cannot be removed, so there is only ever one
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            for writes in _watching:
                writes.notice(event, arguments)

    sys.addaudithook(hook)
