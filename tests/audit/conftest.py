import ctypes
import errno
import os
import textwrap
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from rlconform.audit.command import Command
from rlconform.audit.protection import kernel, libc
from rlconform.audit.protection.view import View
from rlconform.audit.script import Plan, audit_script
from rlconform.audit.supervisor import attempt
from rlconform.cli import audit as command
from rlconform.findings import worst
from rlconform.report.wording import state
from rlconform.results_file import read_results

SCRIPTS = Path(__file__).parent / "scripts"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The user's working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def work(folder):
    """A working directory with earlier results, which must be the same after the test."""

    def contents():
        paths = (path for path in folder.rglob("*") if path.name != "train.py")
        return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}

    (folder / "runs" / "old").mkdir(parents=True)
    (folder / "runs" / "old" / "log.txt").write_text("old\n")
    (folder / "latest").symlink_to(folder / "runs" / "old")
    torch.save({"trained": torch.ones(1)}, folder / "model.pt")
    before = contents()
    yield folder
    assert contents() == before


@pytest.fixture
def system(request, monkeypatch, tmp_path_factory):
    """Takes away what the named kind of system lacks: "root", "user", "docker" or "bare"."""
    real_call, kind = libc.call, request.param

    def call(name, *arguments, returns=ctypes.c_int):
        lacking = {
            "root": False,
            "user": name == "unshare" and arguments == (0x20000,),
            "docker": name == "unshare",
            "bare": name in ("unshare", "syscall", "sandbox_init"),
        }
        if lacking[kind]:
            raise OSError(errno.EPERM, name)
        return real_call(name, *arguments, returns=returns)

    monkeypatch.setattr(libc, "call", call)
    if kind == "docker" and kernel._landlock_version() < 2:
        pytest.skip("this system has no Landlock")
    if kind in ("root", "user"):
        scratch = tmp_path_factory.mktemp("trial")
        if not (trial := os.fork()):
            try:
                os._exit(View.enter(scratch) is None)
            finally:
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(trial, 0)[1])
        if status == 1:
            pytest.skip("this system gives no private view")
        assert status == 0
    return kind


@pytest.fixture
def write(folder):
    def write(source, name="train.py"):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return name

    return write


@pytest.fixture
def run(write):
    """One run of a script given as text."""

    def run(source, *arguments, time_limit=60, **plan):
        return attempt(
            Plan(command=Command.parse([write(source), *arguments]), time_limit=time_limit, **plan)
        )

    return run


@pytest.fixture
def runs_cleanly(run):
    """Run a script that makes assertions of its own."""

    def runs_cleanly(source, *arguments, **plan):
        result = run(source, *arguments, **plan)
        assert result.ending == "finished", result.output
        return result

    return runs_cleanly


@pytest.fixture
def source_of():
    """The text of one of the scripts, after each (old, new) edit."""

    def source_of(name, *edits):
        source = (EXAMPLES / name if name.startswith("train_") else SCRIPTS / name).read_text(
            encoding="utf-8"
        )
        for old, new in edits:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        return source

    return source_of


@pytest.fixture
def audit(write):
    """The whole audit of a script given as text, with the deciding finding of each clause."""

    def audit(source, *arguments, **plan):
        result = audit_script(
            Plan(command=Command.parse([write(source), *arguments]), time_limit=300, **plan)
        )
        findings = result.judgement.findings
        clauses = {finding.clause for finding in findings}
        result.decided = {clause: worst(f for f in findings if f.clause == clause) for clause in clauses}
        result.wrong = {c: f for c, f in result.decided.items() if f.objects}
        return result

    return audit


@pytest.fixture
def audited(folder):
    """The command itself, on a script's path."""

    def audited(script, *options, arguments=()):
        arguments = ["--time-limit", "600", "--out", "results.jsonl", *options, "--", str(script), *arguments]
        outcome = CliRunner().invoke(command.audit, arguments, catch_exceptions=False)
        (results,) = read_results("results.jsonl")
        assert results.status == outcome.exit_code
        outcome.last_line = outcome.stdout.splitlines()[-1]
        outcome.objections = {
            r.clause: state(r) for r in results.results if r.verdict not in ("pass", "unchecked")
        }
        outcome.passed = {r.clause for r in results.results if r.verdict == "pass"}
        outcome.results, outcome.fingerprint = results, results.fingerprints[0]
        return outcome

    return audited
