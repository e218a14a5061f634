"""`rlconform compare`."""

import sys
from pathlib import Path

import click

from rlconform.cli.outputs import FILE
from rlconform.errors import UsageError
from rlconform.report import comparison, terminal, wording
from rlconform.report.scoreboard import Library, gather
from rlconform.results_file import read_results


@click.command(short_help="Show what differs between two results files.")
@click.argument("before", type=FILE)
@click.argument("after", type=FILE)
@click.option("--strict", is_flag=True, help="Count a newly failed SHOULD as a regression.")
def compare(before: Path, after: Path, strict: bool) -> None:
    """Show how the verdicts, dialects and measured values in AFTER differ from those in BEFORE.

    Exits 1 on a regression: a clause, pin or gate that passed in BEFORE and does not in AFTER, or a clause
    that fails in a new way. Exits 3 if a run is absent or incomplete, or AFTER is itself inconclusive.
    """
    first, second = _library(before), _library(after)
    found = comparison.differences(first, second, strict)
    doubts = comparison.doubts(first, second)
    click.echo(terminal.comparison(first, second, found, doubts))
    sys.exit(comparison.status(found, doubts))


def _library(path: Path) -> Library:
    runs = read_results(path)
    subjects = list(dict.fromkeys(results.run.subject for results in runs))
    if len(subjects) > 1:
        raise UsageError(f"{path} holds several subjects ({', '.join(subjects)}); compare takes one a file.")
    return gather(subjects[0], wording.own_version(runs[0].run), runs)
