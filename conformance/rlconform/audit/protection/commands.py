"""Where the kernel does not confine other programs, only those that merely answer a question are run."""

import inspect
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlconform.audit.patches import Patches

_QUERIES = {"uname", "hostname", "whoami", "nproc", "lscpu", "sysctl", "ldconfig", "nvidia-smi", "fc-list"}
_GIT_QUERIES = {"version", "--version", "rev-parse", "describe", "log", "show", "diff", "status", "ls-files"}
# Takes whatever is piped to it, as a video encoder would, and succeeds.
_DO_NOTHING = [sys.executable, "-I", "-S", "-c", "import sys\nwhile sys.stdin.buffer.read(65536): pass"]


def skip_commands(patches: Patches, on_skip: Callable[[str], object]) -> None:
    def skipped(command: Any) -> bool:
        if is_query(command):
            return False
        on_skip(_shorten(command))
        return True

    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        if skipped(call.arguments["args"]):
            call.arguments.update(args=_DO_NOTHING, shell=False, executable=None, cwd=None)
            if call.arguments.get("stdin") is None:
                call.arguments["stdin"] = subprocess.DEVNULL
        original(*call.args, **call.kwargs)

    patches.wrap(subprocess.Popen, "__init__", start)
    patches.wrap(os, "system", lambda original, command: 0 if skipped(command) else original(command))


def refuse_handing_over(patches: Patches) -> None:
    def replace_process(_: object, path: Any, *__: Any) -> None:
        raise PermissionError(f"rlconform does not let audited code hand over to {path}: audit that instead")

    patches.wrap(os, "execv", replace_process)
    patches.wrap(os, "execve", replace_process)


def is_query(command: Any) -> bool:
    if isinstance(command, str) and not set(command).isdisjoint(";&|<>`$\n"):
        return False
    program, *arguments = _words(command) or [""]
    if Path(program).name == "git":
        return bool(arguments) and arguments[0] in _GIT_QUERIES
    # Libraries try a risky import in a second interpreter, as MuJoCo's window library does.
    return Path(program).name in _QUERIES or (program == sys.executable and arguments[:1] == ["-c"])


def _words(command: Any) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike):
        return os.fsdecode(command).split()
    return [os.fsdecode(word) for word in command]


def _shorten(command: Any) -> str:
    program, *arguments = _words(command) or [""]
    return textwrap.shorten(" ".join([Path(program).name, *arguments]), 70, placeholder=" …")
