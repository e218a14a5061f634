import pytest

from rlconform.results import Fingerprint, Gate

SHOULD = {"verdict": "fail", "level": "should"}
UNVERIFIED = {"verdict": "unchecked", "required": True}


@pytest.mark.parametrize(
    ("before", "after", "flags", "status"),
    [
        ("pass", "fail", [], 1),
        ("pass", "known", [], 1),
        ("pass", "error", [], 1),
        ("pass", "unexplained", [], 1),
        (SHOULD, "fail", [], 1),
        ("pass", SHOULD, [], 0),
        ("pass", SHOULD, ["--strict"], 1),
        ("pass", SHOULD | {"lost": True}, [], 1),
        ("fail", "pass", [], 0),
        ("known", "fail", [], 0),
        ("pass", "unchecked", [], 1),
        ("pass", {"verdict": "unchecked", "applies": False}, [], 1),
        ("known", "unchecked", [], 1),
        ("unchecked", {"verdict": "unchecked", "lost": True}, [], 1),
        ("known", {"verdict": "fail", "diagnosis": "This matches another fault."}, [], 1),
        ("fail", {"verdict": "fail", "descriptions": ("one", "two")}, [], 1),
        ("unchecked", "fail", [], 0),
    ],
)
def test_only_a_clause_that_got_worse_is_a_regression(cli, results_file, before, after, flags, status):
    files = [
        results_file(name, {"target.bellman": "pass", "sync.period": verdict})
        for name, verdict in (("a", before), ("b", after))
    ]
    outcome = cli("compare", *files, *flags)
    assert outcome.exit_code == status
    assert "sync.period" in outcome.output and "target.bellman" not in outcome.output
    assert ("REGRESSION" in outcome.output) == ("evidence of sync.period" in outcome.output) == bool(status)


def test_the_same_failure_on_other_rows_is_no_regression(cli, results_file):
    files = [
        results_file(name, {"target.truncation": {"verdict": "fail", "message": f"{rows} rows are wrong"}})
        for name, rows in (("a", "9 of 9"), ("b", "30 of 31"))
    ]
    assert cli("compare", *files).exit_code == 0


def test_dialects_and_values_are_shown_but_noise_is_not(cli, results_file):
    def run(name, loss, **values):
        seen = Fingerprint(algorithm="sac", values=values, dialect={"critic-loss": loss})
        return results_file(name, {"target.bellman": "pass"}, seen)

    outcome = cli(
        "compare", run("a", "mse", gamma=0.99, tau=0.005), run("b", "huber", gamma=0.9905, tau=0.0050000001)
    )
    assert outcome.exit_code == 0
    assert "mse → huber" in outcome.output and "0.99 → 0.9905" in outcome.output
    assert "tau" not in outcome.output


def test_a_gate_that_stops_passing_is_a_regression(cli, results_file):
    passing, failing = (
        results_file(verdict, {}, Gate(algorithm="sac", task="Hopper-v5", verdict=verdict, returns=[1.0]))
        for verdict in ("pass", "fail")
    )
    assert (cli("compare", passing, failing).exit_code, cli("compare", failing, passing).exit_code) == (1, 0)


@pytest.mark.parametrize(
    ("verdicts", "fields", "reason"),
    [
        ({"target.bellman": "pass"}, {"complete": False}, "incomplete"),
        ({}, {"absent": "not installed"}, "absent"),
        ({"target.bellman": "unchecked"}, {"complete": False}, "incomplete"),
        ({"target.bellman": "pass", "sync.polyak": "error"}, {}, "ended as error"),
        ({"target.bellman": "pass", "sync.polyak": UNVERIFIED}, {}, "ended as inconclusive"),
        ({"target.bellman": "pass"}, {"algorithm": "td3"}, "nothing was checked in both"),
    ],
)
def test_a_comparison_that_proves_nothing_is_inconclusive(cli, results_file, verdicts, fields, reason):
    outcome = cli(
        "compare", results_file("a", {"target.bellman": "pass"}), results_file("b", verdicts, **fields)
    )
    assert outcome.exit_code == 3
    assert reason in outcome.output
