"""Where the commands that judge a subject send their results, and the options that they share.

Files are claimed before the work starts, and one that cannot be written, or that another run is writing, is
refused. Each is replaced in one step, as each algorithm ends or, under `--accept`, when all have. Ctrl-C and
SIGTERM also keep what the current algorithm has settled. A page or summary never replaces a results file.
"""

import filecmp
import os
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace
from typing_extensions import Self

from rlconform import progress
from rlconform.errors import UsageError
from rlconform.files import OutputFile
from rlconform.report import annotations, junit, markdown, sarif, terminal
from rlconform.results import End, Fingerprint, Line, Result, Results, RunHeader, Status
from rlconform.results_file import ResultsWriter, holds_results, read_results

FILE = click.Path(path_type=Path, readable=False)

_OPTIONS = (
    click.option(
        "--select", multiple=True, metavar="CLAUSES", help="Judge only these, such as target,sync.period."
    ),
    click.option("--ignore", multiple=True, metavar="CLAUSES", help="Leave out these clauses or families."),
    click.option("--out", type=FILE, metavar="FILE", help="Write the results as JSON Lines."),
    click.option("--junit", type=FILE, metavar="FILE", help="Write the results as JUnit XML."),
    click.option("--markdown", type=FILE, metavar="FILE", help="Write a Markdown summary."),
    click.option("--sarif", type=FILE, metavar="FILE", help="Write SARIF, for code scanning."),
    click.option("--config", type=FILE, metavar="FILE", help="Read the settings from this file alone."),
    click.option("--strict/--no-strict", default=None, help="Count a failed SHOULD as a failure."),
    click.option("-v", "--verbose", is_flag=True, help="Show every clause, and the dialects."),
)


def judging_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def require_distinct(*paths: Path | None) -> None:
    files = [path.resolve() for path in paths if path and (path.is_file() or not path.exists())]
    for file in files:
        if file.suffix in (".py", ".ipynb", ".toml"):
            raise UsageError(f"{file.name} is the name of source code or settings, not of results.")
        if files.count(file) > 1:
            raise UsageError(f"{file.name} is named twice; give each output a file of its own.")


def spare_results(*summaries: Path | None) -> None:
    """`--html *.jsonl` hands the first results file to the option."""
    for path in summaries:
        if path and (path.suffix == ".jsonl" or (path.is_file() and holds_results(path))):
            raise UsageError(
                f"{path} is {'a' if path.exists() else 'the name of a'} results file, and a page or summary "
                "would replace it. Put the name of the file to write straight after its option."
            )


def _has_verdicts(results: Results) -> bool:
    verdicts = {result.verdict for result in results.results}
    return bool(results.gates or results.speeds or verdicts - {"unchecked", "error"})


def _is_worth_keeping(earlier: Path, present: Path) -> bool:
    """False for what another run that judged nothing left."""
    try:
        return any(map(_has_verdicts, read_results(earlier)))
    except UsageError:
        return not (present.is_file() and filecmp.cmp(earlier, present, shallow=False))


class Outputs:
    """The terminal and the files of one run. Entering claims the files, before any work is done.

    What they held is set aside, and is dropped only once this run has ended with verdicts of its own.
    """

    def __init__(
        self,
        out: Path | None = None,
        junit_path: Path | None = None,
        markdown_path: Path | None = None,
        sarif_path: Path | None = None,
        verbose: bool = False,
    ) -> None:
        require_distinct(out, junit_path, markdown_path, sarif_path)
        spare_results(junit_path, markdown_path, sarif_path)
        self._out = out
        self._reports = (
            (junit_path, junit.render),
            (markdown_path, markdown.render),
            (sarif_path, sarif.render),
        )
        self._verbose = verbose
        self._results: Results | None = None
        self._earlier: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        with ExitStack() as files:
            files.callback(self._settle_earlier)
            self._writer = files.enter_context(ResultsWriter(self._out)) if self._out else None
            self._claimed = [
                (files.enter_context(OutputFile(path)), render) for path, render in self._reports if path
            ]
            self._files = files.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._files:
            if self._results and not self._results.complete:  # what was found before an interruption
                _show(terminal.problems(self._results))

    def _settle_earlier(self) -> None:
        superseded = self._results and self._results.complete and _has_verdicts(self._results)
        for path, aside in self._earlier.items():
            if superseded or not _is_worth_keeping(aside, path):
                aside.unlink(missing_ok=True)
            else:
                click.echo(terminal.warning(f"The earlier {path} is kept as {aside}."), err=True)

    def store(self, *lines: Line) -> Results:
        """Keep lines for the files, without showing them. The first of all is a `Run`."""
        today = date.today().isoformat()
        lines = tuple(replace(line, date=today) if isinstance(line, RunHeader) else line for line in lines)
        if self._results is None:  # now, and not at the end, which a killed run never reaches
            for file in filter(None, [self._writer, *(file for file, _ in self._claimed)]):
                if aside := file.copy_aside():
                    self._earlier[file.path] = aside
        if self._writer:
            self._writer.write(*lines)
        if lines and isinstance(lines[0], RunHeader):
            self._results = Results(lines[0])
        assert self._results, "a RunHeader comes first"
        for line in lines:
            self._results.add(line)
        # The summaries are kept current, so that a killed run shows as cut off and not as the run before it.
        for file, render in self._claimed:
            if file.is_regular or self._results.complete:
                file.write_bytes(render([self._results]).encode(), replace=True)
        return self._results

    def write(self, *lines: Line) -> None:
        """Store and show a `Run`, and then one algorithm's lines at a time."""
        run = self.store(*lines).run
        if lines and isinstance(lines[0], RunHeader):
            _show(terminal.heading(run, self._verbose))
        results = [line for line in lines if isinstance(line, Result)]
        fingerprint = next((line for line in lines if isinstance(line, Fingerprint)), None)
        if results or fingerprint:
            _show(terminal.account(run, results, fingerprint, self._verbose))

    def finish(self, status: Status | None = None) -> Status:
        """Close the run, and return the exit status: the one that its results earn, unless given."""
        assert self._results, "a RunHeader comes first"
        status = self._results.earned if status is None else status
        results = self.store(End(status=status))
        _show(terminal.problems(results))
        if os.environ.get("GITHUB_ACTIONS") == "true":
            _show("\n".join(annotations.render(results)))
        _show(terminal.closing(results))
        return status


def _show(text: str) -> None:
    if text:
        progress.clear()
        click.echo(text)
