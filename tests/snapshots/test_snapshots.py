"""Every clause's verdict and words, over the mutants, the variants and the audited scripts.

`tox run -e snapshots` compares them. After an intended change, add `-- --snapshot-update` and read the diff.
"""

import re
import warnings
from functools import cache
from pathlib import Path

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from rlconform.audit.command import Command
from rlconform.audit.script import Plan, audit_script
from rlconform.mutants import MUTANTS, VARIANTS
from rlconform.mutants.copies import adapter_for
from rlconform.results import Result
from rlconform.runner.in_process import merge, run_trial, trials_for
from rlconform.settings import Settings
from rlconform.spec import ALGORITHMS
from rlconform.verdicts import conclude

TESTS = Path(__file__).parents[1]
SCRIPTS = sorted([*TESTS.glob("audit/*s/*.py"), TESTS.parent / "examples" / "train_sac.py"])
NUMBER = re.compile(r"(?<![\w'′])[-−+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?")
FOLDER = re.compile(r"[\w./-]*/(?=\w+\.py)")


class Text(SingleFileSnapshotExtension):
    """One file for each case, so that parallel workers can write them."""

    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def snapshot(snapshot):
    return snapshot.use_extension(Text)


def masked(text):
    """NumPy pads a row whose numbers differ in sign."""
    return NUMBER.sub("#", FOLDER.sub("", " ".join(text.split()))).replace("[ ", "[").replace(" ]", "]")


def described(judgement):
    """A line for each clause and each dialect."""
    lines = []
    for line in conclude(judgement, Settings()):
        if isinstance(line, Result):
            verdict = line.verdict if line.applies else "inapplicable"
            level = " (should)" if verdict == "fail" and line.level == "should" else ""
            words = " | ".join(filter(None, [line.message, line.diagnosis, line.location]))
            lines.append(f"{line.clause}: {verdict}{level}: {masked(words)}")
        else:
            lines += [f"dialect {name}: {variant}" for name, variant in sorted(line.dialect.items())]
            lines += [f"algorithm: {line.algorithm}"] + [masked(line.summary)] * bool(line.summary)
    return lines


def trials(algorithm, clauses=None):
    """Positions among the algorithm's trials, which can key a cache."""
    return [trials_for(algorithm).index(trial) for trial in trials_for(algorithm, clauses)]


def judged(adapter, algorithm, trial):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return run_trial(trials_for(algorithm)[trial], adapter, algorithm, seed=0)


@cache
def sound(algorithm, variant, trial):
    return judged(adapter_for(algorithm, None, VARIANTS.get(variant)), algorithm, trial)


def changes(algorithm, judgements, variant, run):
    """What differs from the verdicts of the same trials on the code before the edit."""
    before = described(merge(algorithm, [sound(algorithm, variant, trial) for trial in run]))
    return text(line for line in described(merge(algorithm, judgements)) if line not in before)


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_reference(algorithm, snapshot):
    judgements = [sound(algorithm, None, trial) for trial in trials(algorithm)]
    assert not [each for judgement in judgements for each in judgement.findings if each.objects]
    assert text(described(merge(algorithm, judgements))) == snapshot


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=lambda variant: variant.name)
def test_variant(variant, snapshot):
    algorithm = variant.algorithms[0]
    main = [position for position, trial in enumerate(trials_for(algorithm)) if trial.name == "training"]
    judgements = [sound(algorithm, variant.name, trial) for trial in main]
    assert not [each for judgement in judgements for each in judgement.findings if each.objects]
    assert changes(algorithm, judgements, None, main) == snapshot


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name.replace("/", "."))
def test_mutant(mutant, snapshot):
    """It meets the trials of its own clause, until one catches it."""
    algorithm = mutant.algorithms[0]
    adapter, judgements = adapter_for(algorithm, mutant), {}
    for trial in trials(algorithm, [mutant.clause]):
        judgements[trial] = judged(adapter, algorithm, trial)
        if any((each.clause, each.verdict) == (mutant.clause, "fail") for each in judgements[trial].findings):
            break
    else:
        pytest.fail(f"{mutant.clause} did not catch it")
    assert changes(algorithm, judgements.values(), mutant.given, judgements) == snapshot


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_script(script, snapshot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = audit_script(Plan(command=Command.parse([str(script)]), time_limit=600))
    assert text(described(result.judgement)) == snapshot
