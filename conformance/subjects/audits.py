"""Audits a script in a process of its own, for a library that is judged through its scripts."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from rlconform.results import Results
from rlconform.results_file import ResultsWriter, read_results


def audited(
    options: list[str | Path],
    words: list[str],
    folder: Path,
    variables: dict[str, str] | None = None,
) -> Results:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "audit.jsonl")
        command = [sys.executable, "-m", "rlconform", "audit", *options, "--out", path, "--", *words]
        subprocess.run(command, cwd=folder, env=variables)
        (results,) = read_results(path)
    return results


def write(out: ResultsWriter, results: Results, versions: dict[str, str], note: str) -> None:
    """With the library's own versions first, and a note that says which script it was."""
    run = results.run
    run = msgspec.structs.replace(run, versions=versions | run.versions, notes=(note, *run.notes))
    out.write(run, *results.results, *results.fingerprints, *filter(None, [results.end]))
