import textwrap
from pathlib import Path

import pytest

from rlconform.audit.command import Command
from rlconform.audit.script import Plan, audit_script
from rlconform.audit.supervisor import attempt
from rlconform.findings import worst

SCRIPTS = Path(__file__).parent / "scripts"
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_sac.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The user's working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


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
        source = (EXAMPLE if name == EXAMPLE.name else SCRIPTS / name).read_text(encoding="utf-8")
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
