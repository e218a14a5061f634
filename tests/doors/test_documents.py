"""The examples in the manual, run as written."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import rlconform
from rlconform.cli.audit import audit
from rlconform.cli.calibrate import calibrate
from rlconform.cli.check import check
from rlconform.cli.gate import gate
from rlconform.results import End, Fingerprint, Gate, Result, RunHeader, Speed
from rlconform.settings import load_settings

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def shell(cli):
    """Runs each `rlconform` command of a block, requires status 0, and returns all that they printed."""

    def shell(block):
        outcomes = [cli(*shlex.split(line)[1:]) for line in block.replace("\\\n", " ").strip().splitlines()]
        assert all(outcome.exit_code == 0 for outcome in outcomes), [outcome.output for outcome in outcomes]
        return "".join(outcome.output for outcome in outcomes)

    return shell


def test_the_list_of_clauses_is_current(cli):
    assert page("clauses") == cli("explain", "--markdown").output, (
        "rlconform explain --markdown > docs/clauses.md"
    )


@pytest.mark.parametrize("command", [check, audit, gate, calibrate], ids=lambda command: command.name)
def test_help_describes_every_option(command):
    options = [each for each in command.params if isinstance(each, click.Option)]
    assert [option.name for option in options if option.hidden or not option.help] == []


def test_every_field_is_documented():
    fields = [
        name for line in (RunHeader, Result, Fingerprint, Gate, Speed, End) for name in line.__struct_fields__
    ]
    assert [name for name in fields if f"`{name}`" not in page("results")] == []


def test_checking_sb3_finds_its_known_fault(shell):
    assert "KNOWN sac  sync.period" in shell(blocks("checking", "sh")[0])


def test_checking_from_python(capsys):
    exec(blocks("checking", "python")[0])
    assert "target.bellman pass" in capsys.readouterr().out


def test_the_settings_are_valid():
    Path("rlconform.toml").write_text(blocks("checking", "toml")[0], encoding="utf-8")
    assert [known.clause for known in load_settings().known] == ["sync.period"]


def test_the_results_page(shell, capsys):
    Path("mylib.jsonl").write_text(blocks("results", "jsonl")[0])
    shell(blocks("results", "sh")[0])
    exec(blocks("results", "python")[0])
    assert capsys.readouterr().out == "mylib True 1 ['target.twin-min']\n"
    assert "expected 1.2, saw 1.9" in Path("scoreboard.html").read_text()


def test_a_maintainers_way_from_init_to_a_gated_pull_request(shell, cli):
    initialise, compare = blocks("ci", "sh")
    shell(initialise)
    skeleton = cli("check")
    assert skeleton.exit_code == 3 and "fill in rlconform_adapter.py" in " ".join(skeleton.output.split())

    Path("rlconform_adapter.py").write_text(
        (ROOT / "examples" / "adapter.py").read_text() + "\nAgent = Sac\n"
    )
    tox = configparser.ConfigParser()
    tox.read_string(blocks("ci", "ini")[0])
    shell(tox["testenv:conformance"]["commands"].replace("{posargs}", "--algo sac"))
    summary = re.search(r"cat (\S+) >>", blocks("ci", "yaml")[0])[1]
    assert "Conforms" in Path(summary).read_text()

    shutil.copy("conformance-results/results.jsonl", "main.jsonl")
    assert "0 differences" in shell(compare)


def test_the_pytest_files_of_the_manual_and_of_init(cli, scripted):
    cli("init")
    Path(scripted().partition(":")[0]).replace("rlconform_adapter.py")
    Path("test_manual.py").write_text(blocks("checking", "python")[1])
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-v"], capture_output=True, text=True, env=environment
    )
    assert process.returncode == 0, process.stdout
    for name in ("test_conformance.py", "test_manual.py"):
        assert f"{name}::test_conformance[sac-target.bellman] PASSED" in process.stdout


def test_the_public_api_imports():
    assert all(callable(getattr(rlconform, name)) for name in rlconform.__all__)


def test_the_readme_shows_what_its_audit_prints():
    shown = re.search(r"^```console\n\$ (.*?)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    command = [sys.executable, "-m", *shlex.split(shown[1])]
    environment = {**os.environ, "GITHUB_ACTIONS": ""}
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=environment).stdout
    # Counts and values move with the versions of torch and numpy.
    assert re.sub(r"(?<!:)\b[\d.]+\b", "", shown[2]) == re.sub(r"(?<!:)\b[\d.]+\b", "", printed)


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reports/**/*.md")]
    broken = []
    for source in pages:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text(encoding="utf-8")
        ):
            path = source.parent / target if target else source
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
            anchors = {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}
            broken += [(source.name, target, anchor)] * (not path.exists() or anchor not in {"", *anchors})
    assert broken == []
