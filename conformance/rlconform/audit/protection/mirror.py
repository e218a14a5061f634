"""A copy of the working folder and of home, for a process that the kernel lets write nowhere else.

It is laid out as the whole file system is. What has not been copied is a link to the original, which can be
read, and which is claimed, that is copied, just before Python changes it.
"""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlconform.audit.protection.kernel import NOT_FILES

FOLDER = "mirror"

# Copied at once, since native code and other programs give no notice of a change.
_FIRST_ENTRIES = 2000
_FIRST_BYTES = 32 * 2**20
_LONGEST_LISTING = 10_000  # a folder with more entries stays a link until it is changed


class Mirror:
    def __init__(self, scratch: Path, here: Path) -> None:
        self.root = scratch / FOLDER
        self._scratch = scratch
        self._here = here
        self.root.mkdir()
        self._fill(Path("/"))
        self.claim(here)
        self._copy_the_nearest()

    def of(self, real: Path) -> Path:
        return self.root / real.relative_to("/")

    def claim(self, real: Path) -> Path:
        """Make the mirror's `real`, and each folder on the way to it, its own."""
        for step in (*reversed(real.parents), real):
            place = self.of(step)
            if step == self._scratch or step in NOT_FILES or not self._is_link_to(place, step):
                continue
            if step.is_dir():
                place.unlink()
                place.mkdir()
                self._fill(step, towards=real)
            elif step.is_file():
                draft = place.with_name(f".rlconform-{os.getpid()}")
                shutil.copy2(step, draft)
                draft.replace(place)
        return self.of(real)

    def claim_subfolders(self, folder: Path) -> None:
        """Those who walk a tree do not follow links."""
        for place in folder.iterdir():
            real = "/" / place.relative_to(self.root)
            with suppress(OSError):
                if self._is_link_to(place, real) and len(list(real.iterdir())) <= _LONGEST_LISTING:
                    self.claim(real)

    def is_outdated(self, real: Path) -> bool:
        """Whether the mirror's file of this name is no longer what the real one is."""
        if not real.is_file():
            return False
        if not self.of(real).exists():
            return real.is_relative_to(self._here)
        ours, theirs = self.of(real).stat(), real.stat()
        return (ours.st_size, ours.st_mtime_ns) != (theirs.st_size, theirs.st_mtime_ns)

    def touched(self) -> Iterator[tuple[Path, Path, Path]]:
        """Each folder that may have changed: its name, where the real one is, and where ours is."""
        for folder, _, _ in os.walk(self.of(self._here)):
            real = "/" / Path(folder).relative_to(self.root)
            yield real, real, Path(folder)

    def _is_link_to(self, place: Path, real: Path) -> bool:
        return os.path.islink(place) and place.readlink() == real  # noqa: PTH114 - false if out of reach

    def _fill(self, folder: Path, towards: Path | None = None) -> None:
        try:
            entries = list(folder.iterdir())
        except PermissionError:  # a folder that may be passed through, but not listed
            entries = (
                [step for step in (towards, *towards.parents) if step.parent == folder] if towards else []
            )
        for entry in entries:
            is_link = os.path.islink(entry)  # noqa: PTH114
            self.of(entry).symlink_to(self.of(Path(os.path.realpath(entry))) if is_link else entry)

    def _copy_the_nearest(self) -> None:
        waiting, room = deque([self._here]), _FIRST_BYTES
        for _ in range(_FIRST_ENTRIES):
            if not waiting:
                return
            real = waiting.popleft()
            with suppress(OSError):
                if real.is_dir() and not (real / "pyvenv.cfg").exists():
                    entries = [entry for entry in real.iterdir() if not entry.name.startswith(".")]
                    if len(waiting) + len(entries) <= _FIRST_ENTRIES:
                        self.claim(real)
                        waiting.extend(entry for entry in sorted(entries) if not entry.is_symlink())
                elif real.is_file() and (size := real.stat().st_size) <= room / 2:
                    room -= size
                    self.claim(real)
