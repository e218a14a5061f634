"""The script, notebook or module to audit, and running it as `python` would."""

import os
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from rlconform.audit.notebook import read_cells, run_notebook
from rlconform.errors import UsageError

_NOTEBOOK = ".ipynb"
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_INTERPRETER = re.compile(r"python[\d.]*")


@dataclass(frozen=True)
class Command:
    target: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Command":
        """`SCRIPT ARGS` or `-m MODULE ARGS`, with or without the `python` that habit puts in front."""
        words = list(words)
        if words and _INTERPRETER.fullmatch(Path(words[0]).name):
            interpreter = Path(words.pop(0))
            if interpreter.parent.parts and interpreter.absolute().parent != Path(sys.executable).parent:
                raise UsageError(
                    f"The script runs in rlconform's own Python. Install rlconform for {interpreter}, "
                    f"then run: {interpreter} -m rlconform audit -- ..."
                )
            if words[:1] == ["-u"]:
                words.pop(0)
        if words in ([], ["-m"]):
            raise UsageError("Name what to audit: rlconform audit -- SCRIPT [ARGS...], or -- -m MODULE.")
        if words[0] == "-m":
            return cls(words[1], tuple(words[2:]), is_module=True)
        script = Path(words[0])
        if words[0] in _LAUNCHERS and not script.is_file():
            raise UsageError(
                f"An audit follows one process. Leave out {words[0]} and its options, and name the script."
            )
        if script.suffix == ".sh":
            raise UsageError(f"{script} is a shell script: audit the Python command that it runs.")
        if not script.is_file():
            what = "a folder" if script.is_dir() else "not there"
            raise UsageError(
                f"The script {script} is {what}. Give a Python file, a notebook, or -m and a module's name."
            )
        if script.suffix == _NOTEBOOK:
            read_cells(script)  # so that a damaged one is refused before the work starts
        return cls(words[0], tuple(words[1:]))

    def relocated(self, relocate: Callable[[str], str]) -> "Command":
        return Command(relocate(self.target), tuple(map(relocate, self.arguments)), self.is_module)

    def run(self, note: Callable[[str], None]) -> None:
        sys.argv = [self.target, *self.arguments]
        first = Path.cwd() if self.is_module else Path(self.target).resolve().parent
        # Python put the folder of rlconform's own entry point first, unless told to add none.
        sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [str(first)]
        main = sys.modules["__main__"] = ModuleType("__main__")
        if self.is_module:
            runpy._run_module_as_main(self.target)  # type: ignore[attr-defined]
            return
        path = os.path.abspath(self.target)  # noqa: PTH100 - links stay unresolved, as in Python
        if path.endswith(_NOTEBOOK):
            sys.path[0] = ""  # as in Jupyter, where it follows `%cd`
            run_notebook(Path(path), vars(main), note)
            return
        main.__file__ = path
        main.__loader__ = loader = SourceFileLoader("__main__", main.__file__)
        exec(loader.source_to_code(loader.get_data(main.__file__), main.__file__), vars(main))
