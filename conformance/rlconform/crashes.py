"""A trial that declined, raised, exited or hung: whose fault it was, what happened and where."""

import re
import signal
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from rlconform.errors import shorten
from rlconform.findings import Finding
from rlconform.own_errors import OwnError, own_failure, theirs
from rlconform.subject import Unsupported

_FRAMES_SHOWN = 4
_SUITE = Path(__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# The suite and subjects both call these, so a frame in one of them belongs to its caller.
_SHARED_PACKAGES = {"torch", "numpy", "scipy", "gymnasium", "rlreference"}
_DUMPED_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class _Frame(NamedTuple):
    file: str
    line: int
    function: str


def describe_exit(status: int, output: str) -> str:
    ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    last_line = output.strip().rpartition("\n")[2]
    return shorten(
        f"the subject's process {ending}" + (f"; its last output: {last_line}" if last_line else "")
    )


def declined(clause: str, gap: Unsupported) -> Finding:
    reason = shorten(str(gap)) or "the adapter does not support it"
    return Finding(clause, "unchecked" if gap.applies else "inapplicable", reason, basis="nothing")


def raise_if_own(error: BaseException) -> None:
    """Call this before blaming or excusing a subject for what a trial raised."""
    if isinstance(error, OwnError):
        raise error
    own = False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        part = Path(file).relative_to(_SUITE).parts[0] if Path(file).is_relative_to(_SUITE) else ""
        if part in ("checks", "facts"):  # which never call a subject
            own = True
            break
        if part in ("runner", "trials", "cases"):
            own = True
        elif frame.f_code is theirs.__code__ or part == "adapters" or not (part or _is_shared(frame)):
            own = False
    if own:
        raise OwnError(own_failure(error)) from error


def _is_shared(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in _SHARED_PACKAGES or package in sys.stdlib_module_names


def locate_exception(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return _locate(
        "Raised", [_Frame(each.filename, each.lineno or 0, each.name) for each in reversed(frames)]
    )


def locate_in_dump(dump: str) -> str:
    """`dump` is what faulthandler wrote: a stack for each thread, the main one last."""
    stacks = [frames for stack in dump.split("\n\n") if (frames := _DUMPED_FRAME.findall(stack))]
    main = stacks[-1] if stacks else []
    return _locate("Stopped", [_Frame(file, int(line), function) for file, line, function in main])


def _locate(verb: str, innermost_first: Sequence[_Frame]) -> str:
    """File names only, because results are published and paths are private."""
    frames = [frame for frame in innermost_first if _belongs_to_subject(frame)] or innermost_first
    places = [f"{Path(file).name}:{line} in {function}" for file, line, function in frames[:_FRAMES_SHOWN]]
    return f"{verb} at {', from '.join(places)}." if places else ""


def _belongs_to_subject(frame: _Frame) -> bool:
    path = Path(frame.file)
    if path.is_relative_to(_SUITE):
        return path.is_relative_to(_SUITE / "adapters")
    if "site-packages" in path.parts:
        return "torch" not in path.parts
    return not (frame.file.startswith("<frozen") or path.is_relative_to(_STANDARD_LIBRARY))
