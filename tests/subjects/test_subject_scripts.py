"""The scripts that tox runs around the libraries, on copies in a temporary folder."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlconform.results import End, Result, RunHeader
from rlconform.results_file import ResultsWriter, read_results

SUBJECTS = Path(__file__).parents[2] / "conformance" / "subjects"


@pytest.fixture
def subjects(tmp_path):
    copy = tmp_path / "conformance" / "subjects"
    copy.mkdir(parents=True)
    for script in SUBJECTS.glob("*.py"):
        shutil.copy(script, copy)
    return copy


def run(*command, **variables):
    return subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env=os.environ | variables
    )


def test_only_a_scripts_own_failed_assertion_counts_as_reproduced(subjects):
    folder = subjects / "library" / "reproductions"
    folder.mkdir(parents=True)
    (folder / "still_there.py").write_text("assert 1 == 2, 'saw 1'")
    (folder / "fixed.py").write_text("assert True")
    (folder / "crashes.py").write_text("raise KeyError")
    (folder / "library_asserts.py").write_text("import unittest; unittest.TestCase().fail()")

    finished = run(subjects / "reproduce.py", "library")

    assert finished.returncode == 1
    assert finished.stdout.splitlines() == ["reproduced  still_there: saw 1"]
    assert "NOT REPRODUCED  fixed" in finished.stderr


def test_cleanrl_without_a_checkout_is_absent(subjects, tmp_path):
    out = tmp_path / "cleanrl.jsonl"

    finished = run(subjects / "audit_cleanrl.py", out, CLEANRL_DIR=str(tmp_path))

    (results,) = read_results(out)
    assert finished.returncode == 2
    assert "CLEANRL_DIR" in results.run.absent
    assert not results.results


def test_publishing_replaces_the_rerun_library_and_keeps_the_others(subjects, tmp_path):
    def write(path, verdict):
        with ResultsWriter(tmp_path / "reports" / path) as writer:
            result = Result(
                algorithm="sac", clause="sync.period", level="must", verdict=verdict, message="seen"
            )
            writer.write(RunHeader(subject=Path(path).stem), result, End())

    write("libraries/kept.jsonl", "pass")
    write("libraries/rerun.jsonl", "pass")
    write("runs/libraries/rerun.jsonl", "fail")
    (tmp_path / "reports" / "review.toml").touch()

    assert run(subjects / "publish.py").returncode == 0

    files = sorted((tmp_path / "reports").rglob("*.jsonl"))
    assert {file.stem: read_results(file)[0].results[0].verdict for file in files} == {
        "kept": "pass",
        "rerun": "fail",
    }
    assert all(name in (tmp_path / "reports" / "scoreboard.html").read_text() for name in ("kept", "rerun"))


def test_sb3_contribs_adapters_share_one_file_and_one_name(subjects, tmp_path, monkeypatch):
    script = runpy.run_path(str(subjects / "check_sb3_contrib.py"))
    asked = []

    def check(command):
        asked.append(command[4])
        with ResultsWriter(command[command.index("--out") + 1]) as writer:
            writer.write(RunHeader(subject=command[4]), End())
        return subprocess.CompletedProcess(command, len(asked))

    monkeypatch.setattr(subprocess, "run", check)
    with ResultsWriter(tmp_path / "all.jsonl") as writer:
        statuses = [script["check"](subject, [], writer) for subject in script["SUBJECTS"]]

    runs = [results.run for results in read_results(tmp_path / "all.jsonl")]
    assert (asked, statuses) == (list(script["SUBJECTS"]), [1, 2, 3])
    assert [(run.subject, *run.notes) for run in runs] == [
        ("sb3-contrib", n) for n in script["SUBJECTS"].values()
    ]
