"""The engine and the comparison, apart from any recording."""

from types import SimpleNamespace

import numpy as np
import pytest

from rlconform.checks import engine
from rlconform.checks.compare import Comparison
from rlconform.checks.notes import failed, passed
from rlconform.checks.recognition import recognised
from rlconform.facts import NotSeen
from rlconform.spec import ALGORITHMS, CLAUSES


@pytest.fixture
def judged(monkeypatch):
    """Each check is a list of the notes that it yields, and of the exceptions that it raises."""

    def judged(*checks):
        monkeypatch.setattr(engine, "CHECKS", {})
        for clause, notes, options in checks:

            def function(facts, notes=notes):
                for note in notes:
                    if isinstance(note, Exception):
                        raise note
                    yield note

            engine.check(clause, **options)(function)
        judgement = engine.run_checks(SimpleNamespace(traits=ALGORITHMS["sac"].traits), "sac", engine.CHECKS)
        return {finding.clause: (finding.verdict, finding.message) for finding in judgement.findings}

    return judged


def test_an_objection_waits_for_the_first_broken_clause_that_it_rests_on(judged):
    findings = judged(
        ("target.terminal", [failed("c")], {"after": ["target.bellman"]}),
        ("target.bellman", [failed("b")], {"after": ["critic.loss"]}),
        ("critic.loss", [failed("a")], {}),
    )
    assert findings["critic.loss"] == ("fail", "a")
    waiting = ("unchecked", "cannot be judged while critic.loss fails")
    assert findings["target.bellman"] == findings["target.terminal"] == waiting


def test_a_pass_on_one_part_does_not_stand_for_the_rest(judged):
    findings = judged(
        ("critic.loss", [passed("one"), NotSeen("the other")], {}),
        ("target.bellman", [passed("one"), KeyError()], {}),
        ("target.terminal", [], {"unseen": "no such row"}),
    )
    assert findings["critic.loss"] == ("unchecked", "the other")
    assert findings["target.bellman"][0] == "error"
    assert findings["target.terminal"] == ("unchecked", "no such row")


def test_a_clause_that_the_traits_do_not_bind_is_not_run(judged):
    assert judged(("ppo.clip", [failed("never")], {})) == {}


def test_a_clause_has_one_owner(judged):
    with pytest.raises(ValueError, match="has a check already"):
        judged(("critic.loss", [], {}), ("critic.loss", [], {}))


def test_every_core_clause_can_be_decided_from_a_recording():
    assert {clause.id for clause in CLAUSES.values() if clause.core} <= set(engine.CHECKS)


def test_a_named_fault_must_reproduce_every_row():
    seen = np.array([1.0, 2.0, 3.0, 9.0])
    off = Comparison(seen, np.array([1.0, 2.5, 5.0, 0.0]), 1e-6, among=seen < 9)
    assert off.rows("cut", "differ") == "2 of 3 cut rows differ; for one, expected 5, saw 3"
    faults = {"all": np.array([1.0, 2.0, 3.0, 0.0]), "the wrong ones alone": np.array([0.0, 2.0, 3.0, 0.0])}
    assert off.explained_by(faults) == {"all": True, "the wrong ones alone": False}


def test_nan_is_never_right():
    assert Comparison(np.array([np.nan]), np.array([np.nan]), 1.0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_algorithm_is_recognised_by_its_own_traits_and_no_other(algorithm):
    traits = ALGORITHMS[algorithm].traits
    assert recognised(traits) == algorithm
    assert recognised(traits | {"unknown-term"}) is None
