"""The gate under the real trials."""

import pytest
from gymnasium.wrappers import TransformReward

import rlconform
from rlconform.accepting import accept
from rlconform.adapters.sb3 import Agent
from rlconform.mutants.catalogue import MUTANTS
from rlconform.mutants.copies import adapter_for
from rlconform.results import Result
from rlconform.runner import judge_adapter, trials_for
from rlconform.settings import load_settings
from rlconform.verdicts import conclude


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_worked_cases_do_not_stand_in_for_training():
    class NeverTrains(Agent):
        algorithms = ("td3",)

        def learn(self, steps):
            self.model.learning_starts = 10**9
            super().learn(min(steps, 64))

    results = rlconform.check(NeverTrains)
    assert results.status is rlconform.Status.INCONCLUSIVE
    assert {"target.bellman", "critic.loss"} <= {result.clause for result in results.unverified}


@pytest.mark.parametrize("fault", ["discounted-twice", "negated-value"])
def test_a_fault_behind_an_accepted_one_is_new(tmp_path, fault):
    (mutant,) = [each for each in MUTANTS if each.name == f"target.bellman/{fault}"]

    class AlsoNegates(adapter_for("ddpg", mutant)):
        def __init__(self, make_env, config):
            super().__init__(lambda: TransformReward(make_env(), lambda reward: -reward), config)

    def judged(adapter, seed):
        return judge_adapter(adapter, "ddpg", seed, trials_for("ddpg")[:1])

    def bellman(judgement):
        lines = conclude(judgement, settings)
        return next(line for line in lines if isinstance(line, Result) and line.clause == "target.bellman")

    settings = load_settings(tmp_path / "gate.toml", create=True).judging("check", "mine:Agent")
    settings, _ = accept([judged(adapter_for("ddpg", mutant), 0)], settings)
    assert bellman(judged(adapter_for("ddpg", mutant), 1)).verdict == "known"
    second = bellman(judged(AlsoNegates, 0))
    assert (second.verdict, second.message) == ("fail", "the target weights the reward by -1")
