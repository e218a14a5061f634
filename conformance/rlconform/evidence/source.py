"""Where in the subject's code something happened."""

from __future__ import annotations

import inspect
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from rlconform.findings import Location

_PLUMBING = {"torch", "gymnasium", "gym", "tensordict"}
_SUITE = Path(__file__).parents[1]
_SUITE_SUBJECTS = (_SUITE / "adapters", _SUITE / "mutants")


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{_shown(self.file, Path.cwd())}:{self.number}"

    def excerpt(self) -> tuple[str, ...]:
        before, own, after = (
            linecache.getline(self.file, self.number + step).rstrip() for step in (-1, 0, 1)
        )
        return (before, own, after) if own else ()


class Place(NamedTuple):
    """A line, and the user's own line that led there when it lies in an installed library."""

    line: Line | None
    caller: Line | None = None

    def at(self, line: Line | None) -> Place:
        return self._replace(line=line or self.line)

    def located(self, what: str) -> Location:
        if self.line is None:
            return Location()
        sentence = f"{what} at {self.line}" + (f", called from {self.caller}." if self.caller else ".")
        return Location(sentence, _shown(self.line.file, Path.cwd()), self.line.number, self.line.excerpt())


def located(what: str, line: Line | None) -> Location:
    return Place(line).located(what)


@cache
def _shown(file: str, working_folder: Path) -> str:
    path = Path(file)
    if installed := _installed_as(path):
        path = installed
    elif path.is_relative_to(working_folder):
        path = path.relative_to(working_folder)
    elif path.is_absolute():
        path = Path(*path.parts[-2:])
    return path.as_posix()


def _installed_as(path: Path) -> Path | None:
    folder = next(
        (folder for folder in path.parents if folder.name in ("site-packages", "dist-packages")), None
    )
    return folder and path.relative_to(folder)


@cache
def _owner(file: str) -> str:
    path = Path(file)
    if path.is_relative_to(_SUITE):
        return "adapter" if any(path.is_relative_to(part) for part in _SUITE_SUBJECTS) else "plumbing"
    folders = (folder for name in _PLUMBING for folder in getattr(sys.modules.get(name), "__path__", ()))
    if any(map(path.is_relative_to, folders)):
        return "plumbing"
    if _installed_as(path):
        return "library"
    if file.startswith("<frozen") or path.is_relative_to(sysconfig.get_path("stdlib")):
        return "plumbing"
    return "user"


def is_subjects(file: str) -> bool:
    return _owner(file) != "plumbing"


def is_users(file: str) -> bool:
    return _owner(file) == "user"


def _subject_lines(passing: str | None = None, start: FrameType | None = None) -> Iterator[Line]:
    frame = start or inspect.currentframe()
    while frame is not None:
        if is_subjects(frame.f_code.co_filename) and frame.f_code.co_name != passing:
            yield Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back


def current_line() -> Line | None:
    frame: FrameType | None = sys._getframe(1)  # asked at every operation, so without a generator
    while frame and _owner(frame.f_code.co_filename) == "plumbing":
        frame = frame.f_back
    return frame and Line(frame.f_code.co_filename, frame.f_lineno)


def current_place(passing: str | None = None) -> Place:
    """`passing` names functions that only hand the call on, as the `step` of a wrapper does."""
    return _place_of(_subject_lines(passing))


def place_of_outer_call() -> Place:
    """Where the outermost of the modules that are now running was called."""
    frame = outside = inspect.currentframe()
    while frame is not None:
        outside = frame.f_back if frame.f_code.co_name == "_call_impl" else outside
        frame = frame.f_back
    return _place_of(_subject_lines(start=outside))


def place_of_function(code: CodeType) -> Place:
    return Place(Line(code.co_filename, code.co_firstlineno))


def _place_of(lines: Iterator[Line]) -> Place:
    line = next(lines, None)
    if line is None or _owner(line.file) != "library":
        return Place(line)
    caller = next((outer for outer in lines if _owner(outer.file) != "library"), None)
    return Place(line, caller if caller and _owner(caller.file) == "user" else None)
