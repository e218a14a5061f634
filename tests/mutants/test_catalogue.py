"""The suite's own test. `tox run -e snapshots` runs every mutant."""

import pytest

from rlconform.mutants import MUTANTS, VARIANTS, select
from rlconform.mutants.copies import adapter_for
from rlconform.mutants.running import attempt, variants_for
from rlconform.runner import judge_adapter, trials_for
from rlconform.spec import CLAUSES, clauses_for
from rlconform.spec.dialects import DIALECTS

# The reference has no recurrent policy. `tests/audit/test_reach.py` plants these clauses' faults in a script.
WITH_MUTANTS = [clause.id for clause in CLAUSES.values() if clause.family != "memory"]


def test_every_clause_has_a_mutant():
    assert {mutant.clause for mutant in MUTANTS} == set(WITH_MUTANTS)


def test_the_catalogue_names_only_what_exists():
    for mutant in MUTANTS:
        assert set(mutant.algorithms) <= set(CLAUSES[mutant.clause].algorithms), mutant.name
        assert {mutant.given, *mutant.unless} <= {None, *VARIANTS}, mutant.name
    for variant in VARIANTS.values():
        assert select(variant.hides)
        assert all(value in DIALECTS[name].variants for name, value in variant.dialect.items()), variant.name


def test_every_dialect_has_a_variant():
    assert {name for variant in VARIANTS.values() for name in variant.dialect} == set(DIALECTS)


def test_a_fault_is_planted_only_in_variants_that_can_hold_it():
    hosts = {
        variant.name for variant in variants_for("sac", select(["target.truncation/time-limit-ends"])[0])
    }
    assert {"huber", "n-step", "value-network"} <= hosts
    assert not {"truncated-dropped", "beta-policy"} & hosts
    erased = select(["target.twin-min/maximum"])[0]
    assert "value-network" not in {variant.name for variant in variants_for("sac", erased)}


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_its_edit_fits_the_code_of_each_of_its_algorithms(mutant):
    assert all(adapter_for(algorithm, mutant) for algorithm in mutant.algorithms)


@pytest.mark.parametrize("clause", WITH_MUTANTS)
def test_the_clause_catches_its_first_mutant(clause):
    mutant = next(mutant for mutant in MUTANTS if mutant.clause == clause)
    result = attempt(mutant.algorithms[0], mutant).results[mutant.clause]
    assert result.verdict == "fail", result.message


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=lambda variant: variant.name)
def test_a_right_variant_passes_the_main_recorded_run(variant):
    algorithm = variant.algorithms[0]
    main = [trial for trial in trials_for(algorithm) if trial.name == "training"]
    judgement = judge_adapter(adapter_for(algorithm, None, variant), algorithm, trials=main)
    assert [each for each in judgement.findings if each.objects] == []
    decided = {each.clause for each in judgement.findings if each.verdict in ("pass", "inapplicable")}
    assert {clause.id for clause in clauses_for(algorithm) if clause.core} - decided == set()


def test_a_policy_that_only_draws_the_next_action_is_seen_to_choose_it():
    discrete = [trial for trial in trials_for("crr") if trial.name == "discrete actions"]
    judgement = judge_adapter(adapter_for("crr"), "crr", trials=discrete)
    assert [each for each in judgement.findings if each.objects] == []
    assert ("target.bellman", "pass") in [(each.clause, each.verdict) for each in judgement.findings]


@pytest.mark.parametrize("seed", [4, 5, 6])
def test_a_drifting_reward_scale_bends_neither_alpha_nor_gamma(seed):
    main = [trial for trial in trials_for("sac") if trial.name == "training"]
    judgement = judge_adapter(adapter_for("sac", None, VARIANTS["normalised-rewards"]), "sac", seed, main)
    assert [each for each in judgement.findings if each.objects] == []
    assert judgement.dialect["rewards"] == "normalised"


@pytest.mark.parametrize(("variant", "seed"), [("crossq", 5), ("redq", 7)])
def test_a_critic_that_loses_nearly_every_minimum_raises_no_alarm(variant, seed):
    main = [trial for trial in trials_for("sac") if trial.name == "training"]
    judgement = judge_adapter(adapter_for("sac", None, VARIANTS[variant]), "sac", seed, main)
    assert [each for each in judgement.findings if each.objects] == []


def test_a_table_of_values_may_have_several_rows_for_each_of_the_policys():
    binary = [trial for trial in trials_for("crr") if trial.name == "binary choices"]
    judgement = judge_adapter(adapter_for("crr", None, VARIANTS["baseline-in-one-pass"]), "crr", 0, binary)
    assert [each for each in judgement.findings if each.objects] == []
    assert ("crr.loss", "pass") in [(each.clause, each.verdict) for each in judgement.findings]


def test_priorities_of_clipped_errors_have_their_exponent_read():
    weighted = [trial for trial in trials_for("dqn") if trial.name == "priorities"]
    judgement = judge_adapter(adapter_for("dqn", None, VARIANTS["clipped-priorities"]), "dqn", 0, weighted)
    assert ("priority.weight", "pass") in [(each.clause, each.verdict) for each in judgement.findings]


def test_a_categorical_target_far_from_the_prediction_is_read_exactly():
    scaled = [trial for trial in trials_for("dqn") if trial.name == "schedules"]
    judgement = judge_adapter(adapter_for("dqn", None, VARIANTS["categorical"]), "dqn", 4, scaled)
    assert [each for each in judgement.findings if each.objects] == []
