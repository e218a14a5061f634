"""Under `check`, an exception is put down to whoever raised it, and a gap to its true cause."""

import pytest
import torch

import rlconform
from rlconform import Unsupported, UsageError
from rlconform.adapters.reference import Agent
from rlconform.runner import judge_adapter, trials_for


def findings(adapter, algorithm, trial):
    trials = [each for each in trials_for(algorithm) if each.name == trial]
    return judge_adapter(adapter, algorithm, trials=trials).findings


@pytest.mark.parametrize(
    ("algorithm", "trial", "broken"),
    [
        ("td3", "training", "checks.judging.Terms"),
        ("ppo", "several bits", "checks.judging.seen_traits"),  # where the subject's own crash is excused
        ("ppo", "hybrid distribution", "trials.hybrid._compare"),  # where it is a failure
        ("td3", "config.presets", "trials.steps.copy"),  # in a hook that runs inside the subject
        ("td3", "config.effect", "trials.effects.first_difference"),
        ("td3", "worked cases", "trials.worked._matches"),
        ("td3", "state.seed", "trials.state.first_difference"),
    ],
)
def test_an_exception_of_the_suite_is_its_own_error(monkeypatch, algorithm, trial, broken):
    monkeypatch.setattr(f"rlconform.{broken}", None)
    found = findings(Agent, algorithm, trial)
    assert {(each.verdict, each.message.partition(" (")[0]) for each in found} == {
        ("error", "rlconform itself failed")
    }


@pytest.mark.parametrize("trial", ["training", "config.batch", "stats.logged"])
def test_an_exception_that_passes_through_the_suites_hooks_is_the_subjects(trial):
    class Mismatched(Agent):
        def update(self, _):
            torch.ones(2) @ torch.ones(3)

        learn = update

    found = findings(Mismatched, "td3", trial)
    assert {(each.verdict, each.message.partition(":")[0]) for each in found} == {("error", "RuntimeError")}


def test_a_member_with_the_wrong_arguments_is_named():
    class Careless(Agent):
        def save(self):
            pass

    with pytest.raises(UsageError, match=r"Careless.save must take \(self, folder\)"):
        rlconform.check(Careless)


def test_what_the_library_lacks_does_not_apply_and_what_it_hides_is_unseen():
    class Lacking(Agent):
        def save(self, folder):
            raise Unsupported("no checkpoints")

    class Idle(Agent):
        def learn(self, steps):
            pass

    assert [each.verdict for each in findings(Lacking, "td3", "state.resume")] == ["inapplicable"]
    assert [each.verdict for each in findings(Idle, "td3", "state.resume")] == ["unchecked"]
