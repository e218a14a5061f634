"""Whole audits of scripts in several styles: sound ones pass, and a planted fault fails its own clause."""

import pytest

pytestmark = pytest.mark.slow

FIX = ("next_obs, done))", "next_obs, terminated))")
QUICK = ("--warmup", "60", "--batch-size", "48")
OFF_POLICY = ("data.transition", "target.bellman", "target.terminal", "target.truncation", "sync.polyak")
ON_POLICY = ("gae.recursion", "gae.terminal", "gae.truncation", "ppo.ratio", "ppo.clip", "ppo.value")


@pytest.mark.parametrize(
    ("script", "algorithm", "measured"),
    [
        ("td3_with_classes.py", "td3", {"gamma": 0.95, "tau": 0.02}),
        ("ddpg_n_step.py", "ddpg", {"gamma": 0.9, "tau": 0.01}),
        ("sac_under_vmap.py", "sac", {"gamma": 0.98, "tau": 0.01, "alpha": 0.2}),
        ("ppo_in_subprocesses.py", "ppo", {"gamma": 0.97, "gae_lambda": 0.9, "clip_range": 0.25}),
        ("ppo_normalised.py", "ppo", {"gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2}),
    ],
)
def test_sound_script_passes(audit, source_of, script, algorithm, measured):
    result = audit(source_of(script))
    assert result.judgement.algorithm == algorithm
    assert result.wrong == {}
    for clause in ON_POLICY if algorithm == "ppo" else OFF_POLICY:
        assert result.decided[clause].verdict == "pass", result.decided[clause]
    assert {name: result.judgement.fingerprint[name] for name in measured} == pytest.approx(
        measured, rel=1e-2
    )


@pytest.mark.parametrize(
    ("script", "edit", "clause"),
    [
        ("sac_under_vmap.py", ("terminated])[~resetting]", "terminated])"), "data.autoreset"),
        ("ppo_in_subprocesses.py", (" * ~ended[t]", ""), "gae.episode-cut"),
    ],
)
def test_planted_fault_fails_its_own_clause(audit, source_of, script, edit, clause):
    result = audit(source_of(script, edit))
    assert {name: finding.verdict for name, finding in result.wrong.items()} == {clause: "fail"}
    assert "train.py:" in result.wrong[clause].location.sentence


def at_step_200(stored):
    return (
        ("next_obs, done))", f"next_obs, {stored} if length == 200 else done))"),
        ("        done = term", "        length += 1\n        done = term"),
        ("env.reset(), 0.0", "env.reset(), 0.0\n            length = 0"),
        ("    episode_return = 0.0", "    episode_return = length = 0"),
    )


def test_hard_coded_time_limit_is_not_accused(audit, source_of):
    """On short episodes this script would store a time limit as terminal. On its own task it does not."""
    result = audit(source_of("train_sac.py", *at_step_200("terminated")), *QUICK)
    assert result.wrong == {}
    assert result.decided["target.truncation"].verdict == "pass"


def test_hard_coded_time_limit_must_not_hide_a_termination(audit, source_of):
    result = audit(source_of("train_sac.py", *at_step_200("False")), *QUICK)
    assert list(result.wrong) == ["target.truncation"]
    assert "terminated on the last allowed step" in result.wrong["target.truncation"].message


def test_hard_coded_time_limit_beyond_the_first_rollouts_is_not_accused(audit, source_of):
    counting = (
        ("ROLLOUT, GAMMA, LAMBDA, CLIP = 128,", "length, ROLLOUT, GAMMA, LAMBDA, CLIP = 0, 96,"),
        ("next_obs, terminated, terminated or truncated))", "next_obs, terminal, terminated or truncated))"),
        (
            "        steps.append(",
            "        terminal = terminated if length == 199 else terminated or truncated\n"
            "        length = 0 if terminated or truncated else length + 1\n        steps.append(",
        ),
        (
            "gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.wrappers.ClipAction(env)))",
            "env",
        ),
    )
    result = audit(source_of("ppo_normalised.py", *counting))
    assert result.decided["gae.truncation"].verdict == "pass"


def test_compiled_script_that_stops_when_solved_is_still_judged(audit, source_of):
    compiled = (
        "    obs, _ = env.reset(seed",
        "    update = torch.compile(update)\n    obs, _ = env.reset(seed",
    )
    solved = "            if episode_return > -150:\n                return\n            print("
    result = audit(source_of("train_sac.py", FIX, compiled, ("            print(", solved)), *QUICK)
    assert result.judgement.algorithm == "sac"
    assert result.wrong == {}
    assert "torch.compile was turned off" in result.notes[0]


def test_budget_of_episodes_that_short_ones_would_use_up_in_the_warm_up(audit, source_of):
    result = audit(
        source_of("td3_with_classes.py", ("range(1000)", "range(6)"), ("torch.min(*", "torch.max(*"))
    )
    assert list(result.wrong) == ["target.twin-min"]


def test_a_time_limit_that_comes_after_many_updates_is_waited_for(audit, source_of, monkeypatch):
    monkeypatch.setattr("rlconform.audit.session._UPDATES_IN_VAIN", 50)
    assert audit(source_of("td3_with_classes.py")).decided["target.truncation"].verdict == "pass"
