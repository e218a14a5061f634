"""No command loses earlier results, or leaves an output half written."""

import errno
import os
from pathlib import Path

import pytest

from rlconform import UsageError, read_results
from rlconform.cli.outputs import Outputs
from rlconform.files import OutputFile
from rlconform.results import Result, RunHeader

PASS = Result(algorithm="sac", clause="target.bellman", level="must", verdict="pass", message="")


def names():
    return sorted(path.name for path in Path().iterdir() if path.is_file())


def run(subject, *lines):
    with Outputs(Path("out.jsonl"), Path("out.xml")) as outputs:
        outputs.store(RunHeader(subject=subject), *lines)
        outputs.finish()


@pytest.mark.parametrize("option", ["--html", "--markdown", "--junit"])
@pytest.mark.parametrize("suffix", [".jsonl", ".txt"])
def test_a_pattern_after_an_output_option_is_refused(cli, results_file, option, suffix):
    files = [results_file(name, {"target.bellman": "pass"}).rename(name + suffix) for name in "ab"]
    before = files[0].read_bytes()
    outcome = cli("report", option, *files)
    assert outcome.exit_code == 2 and f"a{suffix} is a results file" in outcome.output
    assert files[0].read_bytes() == before


def test_a_full_disk_leaves_the_earlier_output_whole(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("page.html").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"), OutputFile(Path("page.html")) as file:
        file.write_bytes(b"later")
    assert names() == ["page.html"] and Path("page.html").read_text() == "earlier"


def test_an_output_is_replaced_in_one_step_and_keeps_its_link_mode_and_lock():
    page, link = Path("page.html"), Path("latest.html")
    page.write_text("earlier")
    page.chmod(0o640)
    link.symlink_to(page)
    with page.open() as reader, OutputFile(link) as file:
        file.write_bytes(b"later")
        assert reader.read() == "earlier"
        with pytest.raises(UsageError, match="another run"):
            OutputFile(page)
    assert link.is_symlink() and page.read_text() == "later" and page.stat().st_mode & 0o777 == 0o640


def test_runs_that_judge_nothing_keep_the_earlier_results_aside(capsys):
    run("good", PASS)
    summary = Path("out.xml").read_bytes()
    run("empty")
    run("empty")
    assert names() == ["out.jsonl", "out.jsonl.earlier", "out.xml", "out.xml.earlier"]
    assert read_results("out.jsonl")[0].run.subject == "empty"
    assert read_results("out.jsonl.earlier")[0].results == [PASS]
    assert Path("out.xml.earlier").read_bytes() == summary
    assert "kept as out.jsonl.earlier" in capsys.readouterr().err


def test_a_run_with_verdicts_replaces_the_earlier_ones_only_once_it_has_ended():
    run("first", PASS)
    with Outputs(Path("out.jsonl")) as outputs:
        outputs.store(RunHeader(subject="second"), PASS)
        assert read_results("out.jsonl.earlier")[0].run.subject == "first"
        outputs.finish()
    assert names() == ["out.jsonl", "out.xml"]
