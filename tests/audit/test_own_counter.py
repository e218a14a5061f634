"""Scripts that end episodes by a step counter, which the probe's short episodes never reach."""

from pathlib import Path

import pytest

DDPG = Path(__file__).with_name("inputs") / "ddpg_own_step_cap_as_terminal.py"


def test_a_replay_that_bootstraps_at_its_counter_passes(audit):
    result = audit(DDPG.read_text(encoding="utf-8").replace(" or elapsed == EPISODE_CAP", ""))
    assert result.wrong == {}
    assert result.decided["target.truncation"].verdict == "pass"


@pytest.mark.parametrize(
    ("flags", "wrong"),
    [
        ("terminated, terminated or truncated or capped", []),
        ("terminated or capped, terminated or truncated or capped", ["gae.truncation"]),
        ("terminated, terminated or truncated", ["gae.episode-cut"]),
    ],
    ids=["sound", "terminal", "runs on"],
)
def test_a_rollout_is_judged_at_its_counter(audit, source_of, flags, wrong):
    edits = (
        ("obs, _ = env.reset(seed=0)", "(obs, _), length = env.reset(seed=0), 0"),
        (
            "gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.wrappers.ClipAction(env)))",
            "gym.wrappers.ClipAction(env)",
        ),
        (
            "        steps.append(",
            "        length += 1\n        capped = length == 50\n        steps.append(",
        ),
        ("terminated, terminated or truncated))", f"{flags}))"),
        (
            "obs = env.reset()[0] if terminated or truncated else next_obs",
            "obs, length = (env.reset()[0], 0) if terminated or truncated or capped else (next_obs, length)",
        ),
    )
    result = audit(source_of("ppo_normalised.py", *edits))
    assert {clause: each.verdict for clause, each in result.wrong.items()} == dict.fromkeys(wrong, "fail")
    assert wrong or result.decided["gae.truncation"].verdict == "pass"
