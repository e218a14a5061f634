from pathlib import Path

import pytest

from rlconform import read_results
from rlconform.findings import Finding, Judgement
from rlconform.report import junit, page, wording
from rlconform.results import End, Fingerprint, Result, Results, RunHeader, Status
from rlconform.settings import KnownFailure, Settings
from rlconform.spec import clauses_for
from rlconform.verdicts import conclude

CORE = [Finding(clause.id, "pass", "fine") for clause in clauses_for("sac") if clause.core]


def period(verdict, message="seen", **fields):
    return Finding("sync.period", verdict, message, **fields)


def known(**fields):
    return KnownFailure(
        **{"clause": "sync.period", "reason": "why", "algorithms": ("sac",), "matches": "seen"} | fields
    )


def judged(findings, declared=(), strict=False, algorithm="sac", dialect=None, pins=None):
    results = Results(RunHeader(subject="subject", strict=strict))
    judgement = Judgement(algorithm, list(findings), dialect=dialect or {})
    for line in conclude(judgement, Settings(known=tuple(declared), dialect=pins or {})):
        results.add(line)
    results.add(End(status=results.earned))
    return results


def result_of(results, clause="sync.period") -> Result:
    (result,) = [result for result in results.results if result.clause == clause]
    return result


@pytest.mark.parametrize(
    ("findings", "declared", "verdict", "status"),
    [
        ([], [], "unchecked", 0),
        ([period("unchecked"), period("pass")], [], "pass", 0),
        ([period("pass"), period("fail"), period("error")], [], "fail", 1),
        ([period("pass"), period("error")], [], "error", 2),
        ([period("unexplained")], [], "unexplained", 3),
        ([period("fail"), period("pass")], [known()], "known", 0),
        ([period("unexplained")], [known()], "known", 0),
        ([period("fail")], [known(algorithms=("td3",))], "fail", 1),
        ([period("unchecked")], [known()], "unchecked", 0),
        # A declared failure excuses no crash, and a declared crash no failure.
        ([period("error")], [known()], "error", 2),
        ([period("fail"), period("error")], [known()], "error", 2),
        ([period("fail")], [known(verdict="error")], "fail", 1),
        ([period("error")], [known(verdict="error")], "known", 0),
        # One fault of a clause does not hide another.
        ([period("fail", diagnosis="a counter restarts")], [known(matches="restarts")], "known", 0),
        ([period("fail", "restarts"), period("fail", "other")], [known(matches="restarts")], "fail", 1),
        ([period("fail", behind=(period("fail", "other"),))], [known()], "fail", 1),
        ([period("fail", behind=(period("error", "boom"),))], [known()], "error", 2),
        # An entry must say which failure it means, and none excuses the suite's own error.
        ([period("fail")], [known(matches="")], "fail", 1),
        ([period("fail", "a b")], [known(matches=" ")], "fail", 1),
        (
            [period("error", "rlconform itself failed")],
            [known(verdict="error", matches="failed")],
            "error",
            2,
        ),
        # The entry of a fault that was mended does not live on beside another.
        ([period("fail")], [known(), known(matches="mended")], "known", 1),
        # A failed SHOULD hides neither a crash nor a doubt.
        ([period("fail", advisory=True), period("error")], [], "error", 2),
        ([period("fail", advisory=True), period("unexplained")], [], "unexplained", 3),
    ],
)
def test_verdict_and_status(findings, declared, verdict, status):
    results = judged([*CORE, *findings], declared)
    assert (result_of(results).verdict, results.status) == (verdict, status)


@pytest.mark.parametrize(
    ("seen", "state"),
    [
        ([], "unverified"),
        ([("inapplicable", "training")], "inapplicable"),
        ([("unchecked", "training"), ("pass", "training")], "pass"),
        ([("inapplicable", "training"), ("unchecked", "training")], "unverified"),
        ([("pass", "case")], "unverified"),
        ([("pass", "case"), ("unchecked", "training")], "unverified"),
        ([("pass", "case"), ("unchecked", "nothing")], "unverified"),
        ([("fail", "case"), ("unchecked", "training")], "fail"),
        ([("inapplicable", "training"), ("unchecked", "nothing"), ("unchecked", "case")], "inapplicable"),
    ],
)
def test_a_core_clause_is_decided_by_training_alone(seen, state):
    others = [finding for finding in CORE if finding.clause != "sync.polyak"]
    results = judged([*others, *(Finding("sync.polyak", kind, "why", basis=basis) for kind, basis in seen)])
    assert wording.state(result_of(results, "sync.polyak")) == state
    assert results.status == {"unverified": 3, "fail": 1}.get(state, 0)
    assert ("Not verified for sac: sync.polyak (" in wording.conclusion(results)) == (state == "unverified")
    assert ("<error" in junit.render([results])) == (state == "unverified")


def test_a_run_that_was_cut_off_never_conforms():
    results = judged(CORE)
    assert results.status is Status.CONFORMS
    for results.end in (None, End(status=3)):
        assert results.status is Status.INCONCLUSIVE
        assert "<error" in junit.render([results])


def test_a_known_crash_does_not_verify_a_core_clause():
    others = [finding for finding in CORE if finding.clause != "sync.polyak"]
    declared = known(clause="sync.polyak", verdict="error", matches="boom")
    assert (
        judged([*others, Finding("sync.polyak", "error", "boom")], [declared]).status is Status.INCONCLUSIVE
    )


def test_an_entry_without_matches_says_that_it_excuses_nothing():
    result = result_of(judged([*CORE, period("fail", "is every 1")], [known(matches="")]))
    assert "has no `matches`, so it excuses nothing" in wording.failure_text(result)
    assert 'matches = "is every 1 | no diagnosis"' in result.note


def test_a_known_failure_that_passes_is_stale():
    results = judged([period("pass")], [known()])
    assert results.failures == [result_of(results)]
    assert (result_of(results).stale, result_of(results).reason) == (True, "why")


def test_distinct_faults_of_one_clause_are_all_told_and_repeats_are_not():
    findings = [
        period("fail", text)
        for text in ("tau is ignored: 0.5", "tau is ignored: -3e-05 2", "gamma is ignored")
    ]
    assert result_of(judged(findings)).message == "tau is ignored: 0.5\nAlso: gamma is ignored"
    declared = [known(matches="tau", reason="One."), known(matches="gamma", reason="Two.")]
    assert result_of(judged(findings, declared[:1])).message == "gamma is ignored"
    assert result_of(judged(findings, declared)).reason == "One. Two."


def test_an_advisory_failure_counts_only_when_strict():
    findings = [*CORE, period("fail", advisory=True)]
    assert result_of(judged(findings)).level == "should"
    assert (judged(findings).status, judged(findings, strict=True).status) == (Status.CONFORMS, Status.FAILS)


def test_a_proven_failure_outranks_a_crash_elsewhere():
    assert judged([period("fail"), Finding("state.seed", "error", "boom")]).status is Status.FAILS


def test_nothing_observed_is_inconclusive_even_with_a_pin_that_holds():
    assert judged([]).status is Status.INCONCLUSIVE
    assert judged([], algorithm=None).status is Status.INCONCLUSIVE
    pinned = judged([], dialect={"critics": "two"}, pins={"sac": {"critics": "two"}})
    assert pinned.status is Status.INCONCLUSIVE


@pytest.mark.parametrize(
    ("seen", "verdict", "status"),
    [({"critics": "two"}, "pass", 0), ({"critics": "one"}, "fail", 1), ({}, "unchecked", 1)],
)
def test_a_pinned_dialect_must_not_change(seen, verdict, status):
    results = judged(CORE, dialect=seen, pins={"sac": {"critics": "two"}})
    assert result_of(results, "dialect.critics").verdict == verdict
    assert results.status == status


def test_a_run_of_passes_that_ended_too_soon_is_marked_on_the_page():
    results = judged(CORE)
    assert 'class="badge"' not in page.render([results])
    results.add(Fingerprint(algorithm="sac", values={}, cut_short="the time limit ran out"))
    assert 'class="badge">inconclusive' in page.render([results])


def test_stored_results_keep_their_status():
    files = Path(__file__).parents[2].glob("reports/*/*.jsonl")
    runs = [results for file in files for results in read_results(file) if results.end]
    assert runs
    for results in runs:
        assert results.status == results.end.status, results.run
