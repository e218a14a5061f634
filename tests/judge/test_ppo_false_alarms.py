"""Right ways to write PPO that look like faults on some seeds."""

from types import SimpleNamespace

import numpy as np
import pytest

from rlconform.checks.ppo.minibatches import kl_stop
from rlconform.findings import Location
from rlconform.mutants import VARIANTS
from rlconform.mutants.copies import adapter_for
from rlconform.runner import judge_adapter, trials_for


@pytest.mark.parametrize(("ratio", "verdicts"), [(1.3, []), (0.7, ["fail"])])
def test_training_on_is_a_fault_only_if_every_estimate_of_the_kl_passed_its_target(ratio, verdicts):
    """r − 1 − log r is over 0.03 at both ratios; −log r is negative at the first."""
    minibatch = SimpleNamespace(
        ratio=np.full(8, ratio),
        log_ratio=np.full(8, np.log(ratio)),
        obs=np.arange(8),
        one_per_row=True,
        at=Location(),
    )
    update = SimpleNamespace(minibatches=[minibatch] * 6, first_epoch=[minibatch])
    facts = SimpleNamespace(options={"target_kl": 0.001, "epochs": 6}, rounds=[update], stalled=None)
    assert [note.verdict for note in kl_stop(facts)] == verdicts


@pytest.mark.parametrize("seed", [0, 1])
def test_a_value_clip_is_judged_only_on_normalised_rows_that_were_identified(seed):
    adapter = adapter_for("ppo", None, VARIANTS["normalised-observations"])
    trials = [trial for trial in trials_for("ppo") if trial.name == "several environments"]
    judgement = judge_adapter(adapter, "ppo", seed, trials)
    assert [each.verdict for each in judgement.findings if each.clause == "ppo.value"] == ["pass"]
    assert judgement.dialect["value-clip"] != "none"


@pytest.mark.filterwarnings("ignore:minibatch_size")
@pytest.mark.parametrize(
    ("variant", "trial", "seed", "verdict"),
    [
        ("reward-to-go", "a lone row", 25, "unchecked"),
        ("affine-rewards", "early stopping", 2, "unchecked"),
        ("normalised-rewards", "early stopping", 22, "unchecked"),
        ("normalised-rewards", "training", 6, "pass"),  # the drifting scale must not bend γ
    ],
)
def test_a_dialect_of_gae_passes_or_has_too_few_rows_to_be_judged(variant, trial, seed, verdict):
    trials = [each for each in trials_for("ppo") if each.name == trial]
    findings = judge_adapter(adapter_for("ppo", None, VARIANTS[variant]), "ppo", seed, trials).findings
    assert [each for each in findings if each.objects] == []
    assert [each.verdict for each in findings if each.clause == "gae.recursion"] == [verdict]
