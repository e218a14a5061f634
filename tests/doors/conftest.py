import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rlconform.cli import main
from rlconform.results import End, Result, RunHeader
from rlconform.results_file import ResultsWriter


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty repository as the working folder, so that no real settings are found."""
    folder = tmp_path / "my projét"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def cli():
    """Runs the command in this process."""
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def start():
    """Starts the command as a process of its own."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "rlconform", *arguments]
        processes.append(
            subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                # A shell's background jobs ignore Ctrl-C, and so would their children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def scripted(project):
    """Names a subject whose three trials run the given statements. See scripted_subject.py."""
    shutil.copy(Path(__file__).with_name("scripted_subject.py"), project)

    def scripted(first="pass", second="pass", third="pass", on_import=""):
        methods = {"first": first, "second": second, "third": third}
        (project / "subject.py").write_text(
            f"from scripted_subject import *\n{on_import}\nclass Agent(Scripted):\n"
            + "".join(f"    def {name}(self): {statement}\n" for name, statement in methods.items())
        )
        return "subject.py:Agent"

    return scripted


@pytest.fixture
def results_file(project):
    """Writes a results file from {clause: verdict, or the fields of its result} and any further lines."""

    def write(name, verdicts=None, *lines, complete=True, algorithm="sac", **run):
        results = [
            Result(
                **{
                    "algorithm": algorithm,
                    "clause": clause,
                    "level": "must",
                    "message": f"evidence of {clause}",
                }
                | ({"verdict": fields} if isinstance(fields, str) else fields)
            )
            for clause, fields in (verdicts or {}).items()
        ]
        path = project / f"{name}.jsonl"
        with ResultsWriter(path) as writer:
            writer.write(RunHeader(**{"subject": name, **run}), *results, *lines, *[End()] * complete)
        return path

    return write
