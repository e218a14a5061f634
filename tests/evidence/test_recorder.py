from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation

from rlconform.evidence import ProbeEnv, Recorder, experience
from rlconform.evidence.experience import Experience
from rlconform.evidence.identity import INVENTED, Identifier

OBSERVATIONS, ACTIONS = spaces.Box(-np.inf, np.inf, (10,)), spaces.Box(-1, 1, (2,))


def play(env, steps):
    """The observations acted on."""
    seen, obs = [], env.reset()[0]
    for _ in range(steps):
        seen.append(obs)
        obs, _, terminated, truncated, _ = env.step(np.zeros(2, dtype=np.float32))
        if terminated or truncated:
            obs = env.reset()[0]
    return np.array(seen, dtype=np.float32)


def test_the_probe_ends_episodes_in_all_three_ways_and_never_repeats_itself():
    with Recorder() as recorder:
        play(recorder.probe(OBSERVATIONS, ACTIONS), 60)
    log = Experience.of(recorder.recording.log)
    endings = set(zip(log.terminated[log.ended], log.truncated[log.ended], strict=True))
    assert endings == {(True, False), (False, True), (True, True)}
    assert not log.repeated.any()
    assert 0.3 < (log.reward == 0).mean() < 0.7


def test_the_probe_keeps_to_a_bounded_space_and_to_its_declared_limit():
    space = spaces.Box(np.float32([-0.1, 5, -np.inf]), np.float32([0.1, 6, 0]))
    env = ProbeEnv(space, ACTIONS)
    assert all(space.contains(obs) for obs in play(env, 50))
    assert env.spec.max_episode_steps == env.time_limit


@pytest.mark.parametrize(
    ("wrap", "transform", "exact"),
    [
        (lambda env: env, lambda rows: rows, True),
        (NormalizeObservation, lambda rows: rows, False),
        (lambda env: env, lambda rows: rows * np.linspace(0.1, 30, 10, dtype=np.float32) + 7, False),
    ],
    ids=["raw", "running statistics", "a scale for each column"],
)
def test_rows_are_identified(wrap, transform, exact):
    with Recorder() as recorder:
        seen = play(wrap(recorder.probe(OBSERVATIONS, ACTIONS)), 200)
        steps = np.arange(199, 20, -3)
        torch.nn.Linear(12, 1)(
            torch.cat([torch.tensor(transform(seen[steps])), torch.ones(len(steps), 2)], 1)
        )
    log = Experience.of(recorder.recording.log)
    rows = Identifier(log).rows(recorder.recording.calls[0])
    assert rows.exact == exact
    np.testing.assert_array_equal(log.step_from[rows.obs], steps)
    np.testing.assert_array_equal(rows.extra.value, np.ones((len(steps), 2)))


def test_a_row_that_nothing_emitted_is_told_from_the_rest():
    with Recorder() as recorder:
        seen = play(recorder.probe(OBSERVATIONS, ACTIONS), 10)
        seen[3] = 0
        torch.nn.Linear(10, 1)(torch.tensor(seen))
    rows = Identifier(Experience.of(recorder.recording.log)).rows(recorder.recording.calls[0])
    assert np.flatnonzero(rows.obs == INVENTED).tolist() == [3]


def test_a_long_warm_up_is_forgotten_and_known_to_be(monkeypatch):
    monkeypatch.setattr(experience, "KEPT_STEPS", 50)
    with Recorder() as recorder:
        play(recorder.probe(OBSERVATIONS, ACTIONS), 300)
    assert len(recorder.recording.log.entries) == 50
    assert recorder.recording.steps == 300
    assert not Experience.of(recorder.recording.log).complete


def test_torch_is_left_as_it_was_after_an_error():
    before = torch.nn.functional.linear, torch.autograd.backward, torch.autograd.grad
    with pytest.raises(ZeroDivisionError), Recorder() as recorder:
        recorder.probe(OBSERVATIONS, ACTIONS).reset()
        raise ZeroDivisionError
    torch.nn.Linear(10, 1)(torch.ones(10)).backward()
    assert (torch.nn.functional.linear, torch.autograd.backward, torch.autograd.grad) == before
    assert not recorder.recording.calls and not recorder.recording.backwards


def test_taping_may_stop_inside_inference_mode():
    with Recorder() as recorder, ExitStack() as stack:
        play(recorder.probe(OBSERVATIONS, ACTIONS), 1)
        with torch.inference_mode():
            stack.enter_context(recorder.suspended())
        assert torch.arange(2).tolist() == [0, 1]
