import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rlconform.spec import clauses_for


@pytest.fixture
def run_pytest():
    """Runs a user's test file, and returns the output and each test's outcome by id."""

    def run(arguments, *flags):
        Path("test_mine.py").write_text(
            f"from rlconform import conformance_tests\n\ntest_agent = conformance_tests({arguments})\n"
        )
        process = subprocess.run(
            [
                sys.executable,
                "-m",
                "pytest",
                "-p",
                "rlconform.pytest_plugin",
                f"--junitxml={Path.cwd()}/out.xml",
                *flags,
            ],
            env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
        )
        cases = ElementTree.parse("out.xml").iter("testcase")
        return process.stdout, {
            case.get("name"): case[0].get("type", case[0].tag) if len(case) else "pass" for case in cases
        }

    return run


def test_each_clause_is_a_test_with_a_stable_id(scripted, run_pytest):
    subject = scripted("print('x', end='', file=open('calls', 'a'))", "return 'fail'", "return 'fail'")
    Path("rlconform.toml").write_text(
        '[[known]]\nclause = "sync.period"\nalgorithms = "td3"\nmatches = "saw fail"\nreason = "ticket 12"\n'
        '[[known]]\nclause = "target.bellman"\nalgorithms = "td3"\nreason = "long fixed"\n'
        '[dialect.td3]\ncritic-loss = "huber"'
    )
    output, outcomes = run_pytest(repr(subject))
    assert list(outcomes) == [
        *(
            f"test_agent[{algorithm}-{clause.id}]"
            for algorithm in ("sac", "td3")
            for clause in clauses_for(algorithm)
        ),
        "test_agent[td3-dialect.critic-loss]",
    ]
    assert (
        outcomes.items()
        >= {
            "test_agent[sac-target.bellman]": "pass",
            "test_agent[sac-sync.period]": "failure",
            "test_agent[sac-data.fresh-batch]": "pytest.xfail",
            "test_agent[sac-target.terminal]": "pytest.skip",
            "test_agent[td3-sync.period]": "pytest.xfail",
            "test_agent[td3-target.bellman]": "failure",
            "test_agent[td3-dialect.critic-loss]": "failure",
        }.items()
    )
    assert "More: rlconform explain sync.period" in output and "sac: critic-loss=mse" in output
    assert Path("calls").read_text() == "xx"


def test_selecting_one_algorithm_runs_no_other_and_strict_counts_a_should(scripted, run_pytest):
    subject = scripted("print(self.algorithm, end='', file=open('calls', 'a'))", third="return 'fail'")
    _, outcomes = run_pytest(repr(subject), "-k", "td3 and fresh-batch", "--rlconform-strict")
    assert outcomes == {"test_agent[td3-data.fresh-batch]": "failure"}
    assert Path("calls").read_text() == "td3"


def test_a_subject_of_which_nothing_was_seen_is_not_green(scripted, run_pytest):
    subject = scripted(*["return 'unchecked'"] * 3)
    _, outcomes = run_pytest(f"{subject!r}, 'SAC'")
    assert set(outcomes.values()) == {"failure"}


def test_a_fault_of_the_run_that_no_clause_shows_is_not_green(scripted, run_pytest):
    subject = scripted()
    Path("scripted_subject.py").write_text(
        Path("scripted_subject.py").read_text().replace('"mse"}', '"mse"}, cut_short="the loss became NaN"')
    )
    output, outcomes = run_pytest(f"{subject!r}, 'SAC'")
    assert set(outcomes.values()) == {"failure"} and "the loss became NaN" in output


def test_the_adapter_is_found_beside_the_test_wherever_pytest_runs(scripted, run_pytest):
    subject = scripted()
    Path("conftest.py").write_text(
        "import os, pytest\nos.chdir('.git')\n"
        "@pytest.fixture(autouse=True)\ndef elsewhere(tmp_path): os.chdir(tmp_path)"
    )
    _, outcomes = run_pytest(repr(subject), "-k", "sac and bellman")
    assert outcomes == {"test_agent[sac-target.bellman]": "pass"}


def test_a_misspelt_subject_is_a_plain_collection_error(run_pytest):
    output, outcomes = run_pytest("'sb4'")
    assert list(outcomes.values()) == ["error"]
    assert "'sb3'" in output and "Traceback" not in output
