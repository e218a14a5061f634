"""Following by rote must keep what the tape would have, apart from the arithmetic after each output."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rlconform.evidence import Recorder
from rlconform.evidence.experience import Experience
from rlconform.evidence.identity import Identifier

OBSERVATIONS, ACTIONS = spaces.Box(-np.inf, np.inf, (10,)), spaces.Discrete(3)
TAPED, STEPS = 20, 70


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(10, 16), nn.LayerNorm(16), nn.ReLU(inplace=True))
        self.policy, self.value = nn.Linear(16, 3), nn.Linear(16, 1)
        self.cell, self.state = nn.GRUCell(10, 16), torch.zeros(1, 16)


def plain(agent, obs, step):
    return agent.policy(agent.trunk(obs))


def another_head_at_last(agent, obs, step):
    features = agent.trunk(obs)
    if step == STEPS - 2:
        agent.value(features)
    return agent.policy(features)


def normalised_in_torch(agent, obs, step):
    return agent.policy(agent.trunk((obs - step / 10).tanh()))


def with_memory(agent, obs, step):
    agent.state = agent.cell(obs, agent.state)
    return agent.policy(agent.state)


def recorded(act, rote_after, then=lambda outputs: None, gradients=False):
    torch.manual_seed(0)
    agent, outputs = Agent(), []
    with Recorder(lambda: None, rote_after=rote_after) as recorder:
        env = recorder.probe(OBSERVATIONS, ACTIONS)
        obs = env.reset()[0]
        for step in range(STEPS):
            with torch.set_grad_enabled(gradients):
                outputs.append(act(agent, torch.as_tensor(obs)[None], step))
                action = torch.distributions.Categorical(logits=outputs[-1]).sample()
            obs, _, terminated, truncated, _ = env.step(action.item())
            obs = env.reset()[0] if terminated or truncated else obs
        then(outputs)
    return recorder.recording


def passes(recording):
    identifier = Identifier(Experience.of(recording.log))
    return [
        (
            identifier.rows(call).obs.tolist(),
            call.outputs.tolist(),
            [recording.weights.all.index(weight) for weight in call.weights],
            call.steps_before,
            call.head.line,
        )
        for call in recording.calls
    ]


@pytest.mark.parametrize(
    ("act", "repeats"),
    [(plain, True), (another_head_at_last, True), (normalised_in_torch, False), (with_memory, False)],
)
def test_every_pass_is_kept_as_the_tape_would_keep_it(act, repeats):
    by_rote, taped = recorded(act, TAPED), recorded(act, np.inf)
    assert passes(by_rote) == passes(taped)
    assert not any(call.by_rote for call in taped.calls)
    assert (sum(call.by_rote for call in by_rote.calls) > 40) == repeats


def test_some_later_steps_still_have_their_draws_on_tape():
    calls = recorded(plain, TAPED).calls
    drawn = [n for n, call in enumerate(calls) if any(d.kind == "noise" for d in call.head.descendants or ())]
    assert drawn == [*range(TAPED + 1), 23, 46, 69]


@pytest.mark.parametrize(("rote_after", "outran"), [(TAPED, True), (np.inf, False)])
def test_a_gradient_that_reaches_such_a_pass_is_noticed(rote_after, outran):
    recording = recorded(plain, rote_after, lambda outputs: torch.cat(outputs).sum().backward(), True)
    assert recording.outran_tape == outran
