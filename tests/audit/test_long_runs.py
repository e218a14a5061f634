"""Most of a long run is left off the tape. No verdict may change for it."""

import pytest

LONG_ROLLOUTS = """
import gymnasium, numpy as np, torch
from torch import nn
from torch.distributions import Categorical

ROLLOUT = 400
env = gymnasium.make("CartPole-v1")
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
value = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimiser = torch.optim.Adam([*policy.parameters(), *value.parameters()], 3e-3)
now, _ = env.reset()
for _ in range(100):
    rows = []
    for t in range(ROLLOUT):
        with torch.no_grad():
            choices, baseline = Categorical(logits=policy(torch.as_tensor(now))), value(torch.as_tensor(now))
            action = choices.sample()
            log_prob = choices.log_prob(action)
        later, reward, terminated, truncated, _ = env.step(action.item())
        chosen = action.item(), log_prob.item(), baseline.item()
        rows.append((now, *chosen, reward, later, terminated, truncated))
        now = env.reset()[0] if terminated or truncated else later
    obs, action, old, baseline, reward, later, terminated, truncated = (
        np.array(column, dtype=np.float32) for column in zip(*rows)
    )
    next_value = value(torch.as_tensor(later))[:, 0].detach().numpy()
    errors = reward + 0.98 * (1 - terminated) * next_value - baseline
    goes_on = (1 - terminated) * (1 - truncated)
    advantage, running = np.zeros(ROLLOUT, dtype=np.float32), 0.0
    for t in reversed(range(ROLLOUT)):
        advantage[t] = running = errors[t] + 0.98 * 0.9 * goes_on[t] * running
    wanted = advantage + baseline
    obs, action, old, advantage, wanted = map(torch.as_tensor, (obs, action, old, advantage, wanted))
    for _ in range(4):
        ratio = (Categorical(logits=policy(obs)).log_prob(action) - old).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        optimiser.zero_grad()
        ((value(obs)[:, 0] - wanted).square().mean() - gain).backward()
        optimiser.step()
"""

KEPT_GRAPHS = """
import gymnasium, torch
from torch import nn

env = gymnasium.make("CartPole-v1")
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
optimiser = torch.optim.Adam(policy.parameters(), 1e-3)
for _ in range(100):
    log_probs, returns = [], []
    while len(returns) < 200:
        obs, rewards, ended = env.reset()[0], [], False
        while not ended:
            choices = torch.distributions.Categorical(logits=policy(torch.as_tensor(obs)))
            action = choices.sample()
            obs, reward, terminated, truncated, _ = env.step(action.item())
            log_probs.append(choices.log_prob(action))
            rewards.append(reward)
            ended = terminated or truncated
        to_go = [0.0]
        for reward in reversed(rewards):
            to_go.append(reward + 0.97 * to_go[-1])
        returns += to_go[:0:-1]
    optimiser.zero_grad()
    (-torch.stack(log_probs) * torch.tensor(returns)).mean().backward()
    optimiser.step()
"""


def edited(source, *edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def test_long_rollouts_conform(audit):
    result = audit(LONG_ROLLOUTS)
    assert not result.wrong and not result.conditions.taped_whole
    assert {result.decided[clause].verdict for clause in ("ppo.ratio", "gae.truncation")} == {"pass"}


@pytest.mark.parametrize("step", [301, 399])
def test_one_wrong_row_of_a_long_rollout_is_found(run, step):
    source = edited(LONG_ROLLOUTS, ("log_prob.item()", f"log_prob.item() + 0.1 * (t == {step})"))
    assert [each.clause for each in run(source).judgement.findings if each.objects] == ["ppo.ratio"]


def test_a_last_action_that_was_not_drawn_is_no_pass(run):
    source = edited(
        LONG_ROLLOUTS, ("choices.sample()", "choices.sample() if t < ROLLOUT - 2 else choices.probs.argmax()")
    )
    (ratio,) = (each for each in run(source).judgement.findings if each.clause == "ppo.ratio")
    assert ratio.verdict == "unchecked" and "not seen being drawn" in ratio.message


def test_advantages_in_numpy_are_located_after_a_long_rollout(run):
    source = edited(LONG_ROLLOUTS, ("goes_on[t] * running", "running"))
    (finding,) = (each for each in run(source).judgement.findings if each.objects)
    assert finding.clause == "gae.episode-cut" and "errors[t]" in finding.location.excerpt[1]


def test_wrong_endings_do_not_excuse_targets_made_of_normalised_advantages(run):
    source = edited(
        LONG_ROLLOUTS,
        (
            "    next_value =",
            "    terminated, truncated = terminated[::-1], truncated[::-1]\n    next_value =",
        ),
        ("wanted = advantage +", "wanted = (advantage - advantage.mean()) / advantage.std() +"),
    )
    (returns,) = (each for each in run(source).judgement.findings if each.clause == "gae.returns")
    assert returns.verdict == "fail" and "normalised advantages" in returns.diagnosis


def test_a_loss_on_the_acting_passes_of_a_long_rollout_gets_the_whole_tape(audit):
    result = audit(KEPT_GRAPHS)
    assert result.conditions.taped_whole and not result.wrong
    assert result.judgement.fingerprint["gamma"] == pytest.approx(0.97)


def test_environments_in_workers_are_not_stepped_through_another_rollout(run, source_of):
    result = run(source_of("ppo_in_subprocesses.py"))
    rollout = result.warm_up
    assert result.ending == "stopped" and 0 < result.sightings.steps % rollout < rollout / 2
