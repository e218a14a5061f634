"""A notebook's code, run from top to bottom as Jupyter would, and without Jupyter.

`%time`, `%%time`, `%%capture`, `%cd`, `%env`, `%run` and `%%writefile` work. Other magics and shell commands
are skipped. Places read `lesson.ipynb:cell 3:12`, counting every cell from 1.
"""

import ast
import linecache
import os
import re
import runpy
import shlex
import sys
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from rlconform.errors import UsageError
from rlconform.files import read_text
from rlconform.findings import IN_CELL

MAX_NOTEBOOK_BYTES = 256 * 2**20  # outputs may hold videos

_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_LINE_MAGIC = re.compile(r"(\s*)(?:(\w+)\s*=\s*)?(?:%(\w+)\s*(.*)|[!?].*|[\w.]+\?\??|pip3? install .*)")
_MEASURING = ("time", "timeit", "prun", "capture")  # the code that these are given is run, once
_OPTIONS = re.compile(r"(-[nrp]\s*\d+\s+|-\w\s+)*")
_MAGIC = "__rlconform_magic__"


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: dict[str, Any] = {}


def read_cells(path: Path) -> dict[str, str]:
    """The source of each code cell, by the name that it is compiled under. Every kind of cell is counted."""
    try:
        notebook = msgspec.json.decode(read_text(path, MAX_NOTEBOOK_BYTES, "a notebook"), type=_Notebook)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a notebook of format 4: {error}.") from None
    kernel = notebook.metadata.get("kernelspec")
    language = str(kernel.get("language", "python")) if isinstance(kernel, dict) else "python"
    if not language.lower().startswith("python"):
        raise UsageError(f"{path} is a notebook in {language}. Only Python can be audited.")
    return {
        f"{path}{IN_CELL}{number}": "".join(cell.source).replace("\r\n", "\n")
        for number, cell in enumerate(notebook.cells, start=1)
        if cell.cell_type == "code"
    }


def run_notebook(path: Path, variables: dict[str, Any], note: Callable[[str], None]) -> None:
    cells = read_cells(path)
    for name, source in cells.items():
        linecache.cache[name] = len(source), None, [f"{line}\n" for line in source.split("\n")], name
    os.chdir(path.parent)
    variables |= {"display": print, _MAGIC: _Magics(variables, note)}
    for name, source in cells.items():
        exec(compile(parsed(source, name), name, "exec", dont_inherit=True), variables)


def parsed(source: str, name: str) -> ast.Module:
    """A cell as Python, line for line. A line is a magic only if Python cannot read it."""
    lines = source.split("\n")
    if magic := _CELL_MAGIC.match(source):
        first = source[: magic.end()].count("\n")
        if magic[1] in _MEASURING:
            lines[first] = ""
        else:
            body = "\n".join(lines[first + 1 :])
            lines = [""] * first + [f"{_MAGIC}({'%' + magic[1]!r}, {magic[2].strip()!r}, {body!r})"]
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            # A quote or a bracket in a magic's words may only show further down.
            suspects = _magics(lines[: error.lineno])
            if not (found := next((each for each in suspects if _begins_statement(lines, each[0])), None)):
                raise
            _rewrite(lines, *found)


def _magics(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    return ((index, match) for index, line in enumerate(lines) if (match := _LINE_MAGIC.fullmatch(line)))


def _begins_statement(lines: list[str], index: int) -> bool:
    """False inside a string or brackets, where `%` and `!=` are Python's own."""
    try:
        list(tokenize.generate_tokens(iter(f"{line}\n" for line in lines[:index]).__next__))
    except (tokenize.TokenError, SyntaxError):
        return False
    return True


def _rewrite(lines: list[str], index: int, magic: re.Match[str]) -> None:
    indent, variable, name, words = magic.groups("")
    if name in _MEASURING and words:
        code = _OPTIONS.sub("", words, count=1)
    else:
        code = f"{_MAGIC}({name!r}, {words or lines[index].strip()!r})"
    continued, lines[index] = lines[index].endswith("\\"), indent + f"{variable} = " * bool(variable) + code
    while continued and name not in _MEASURING and (index := index + 1) < len(lines):
        continued, lines[index] = lines[index].endswith("\\"), ""


class _Magics:
    """Those that training may depend on. The others install, plot or reload, and are passed over."""

    def __init__(self, variables: dict[str, Any], note: Callable[[str], None]) -> None:
        self._variables, self._note = variables, note

    def __call__(self, name: str, words: str, body: str = "") -> None:
        if name == "cd":
            os.chdir(Path(words.strip("'\"")).expanduser())
        elif name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)[= ]\s*(.*)", words)):
            os.environ[setting[1]] = setting[2]
        elif name == "run":
            self._run(*shlex.split(_OPTIONS.sub("", words, count=1)))
        elif name in ("%writefile", "%file"):
            *options, file = shlex.split(words)
            with Path(file).open("a" if options else "w", encoding="utf-8") as output:
                output.write(f"{body}\n")
        elif words.startswith("!") or name in ("%bash", "%sh", "%script", "%shell"):
            self._note("The notebook's shell commands were skipped.")

    def _run(self, file: str, *arguments: str) -> None:
        if file.endswith(".ipynb"):
            here = Path.cwd()
            run_notebook(here / file, self._variables, self._note)
            os.chdir(here)
            return
        earlier, sys.argv = sys.argv, [file, *arguments]
        self._variables |= runpy.run_path(str(Path(file).absolute()), run_name="__main__")
        sys.argv = earlier
