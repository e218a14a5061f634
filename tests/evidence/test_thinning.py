import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rlconform.evidence import Recorder, SeenEnough, thinning

WARM_UP, BATCH = 100, 32


def recorded(newest_row, monkeypatch):
    """A critic that is trained after every step, on rows up to `newest_row(rows)`."""
    monkeypatch.setattr(thinning, "_MOST_VALUES", 0)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 3))
    optimiser, rows = torch.optim.SGD(network.parameters(), 1e-3), []
    with Recorder() as recorder, pytest.raises(SeenEnough):
        env = recorder.probe(spaces.Box(-np.inf, np.inf, (10,)), spaces.Discrete(3))
        obs = env.reset()[0]
        while True:
            rows.append(torch.as_tensor(obs))
            obs, _, terminated, truncated, _ = env.step(network(rows[-1]).argmax().item())
            obs = env.reset()[0] if terminated or truncated else obs
            if len(rows) >= WARM_UP:
                batch = torch.stack([rows[n] for n in torch.randint(newest_row(rows), (BATCH,))])
                optimiser.zero_grad()
                network(batch).square().mean().backward()
                optimiser.step()
    return recorder.recording, network


def test_later_updates_are_left_off_the_tape_and_no_action_is(monkeypatch):
    recording, _ = recorded(len, monkeypatch)
    gaps = np.diff([backward.steps_before for backward in recording.backwards])
    assert set(gaps[:47]) == {1} and set(gaps[50:]) == {7}
    acted_at = {call.steps_before for call in recording.calls if len(call.outputs) == 1}
    assert acted_at == set(range(recording.steps))


def test_every_update_is_taped_while_no_new_row_is_drawn(monkeypatch):
    recording, _ = recorded(lambda rows: WARM_UP, monkeypatch)
    assert len(recording.backwards) == 144


def test_the_weights_are_those_of_a_run_that_is_taped_whole(monkeypatch):
    _, thinned = recorded(len, monkeypatch)
    monkeypatch.setattr(thinning, "_STRIDE", 1)
    recording, whole = recorded(len, monkeypatch)
    assert len(recording.backwards) == 144
    assert all(map(torch.equal, thinned.parameters(), whole.parameters()))
