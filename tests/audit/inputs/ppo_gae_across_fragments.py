"""PPO that cuts a rollout into fragments and runs GAE across them instead of along time, with one-step
value targets."""

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

ROLLOUT, GAMMA, LAMBDA = 240, 0.98, 0.9

env = gymnasium.make("CartPole-v1")
width = env.observation_space.shape[0]
policy = nn.Sequential(nn.Linear(width, 32), nn.Tanh(), nn.Linear(32, env.action_space.n))
value = nn.Sequential(nn.Linear(width, 32), nn.Tanh(), nn.Linear(32, 1))
optimiser = torch.optim.Adam([*policy.parameters(), *value.parameters()], 3e-3)


def collect(obs):
    rows = []
    for _ in range(ROLLOUT):
        with torch.no_grad():
            choices = Categorical(logits=policy(torch.as_tensor(obs)))
        action = choices.sample()
        following, reward, terminated, truncated, _ = env.step(action.item())
        rows.append((obs, action, choices.log_prob(action), reward, following, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else following
    return obs, [torch.tensor(np.array(column), dtype=torch.float32) for column in zip(*rows, strict=True)]


current, _ = env.reset()
for _ in range(200):
    current, (obs, action, old_log_prob, reward, following, terminated, truncated) = collect(current)
    with torch.no_grad():
        baseline = value(obs)[:, 0]
        one_step = reward + GAMMA * (1 - terminated) * value(following)[:, 0]
    errors, goes_on = one_step - baseline, (1 - terminated) * (1 - truncated)
    fragments = errors.view(-1, 3)
    advantage, running = torch.zeros_like(fragments), 0.0
    for index in reversed(range(len(fragments))):  # the fault: this axis is not time
        advantage[index] = running = fragments[index, 0] + GAMMA * LAMBDA * running
    advantage, wanted = advantage.flatten(), one_step
    for _ in range(4):
        ratio = (Categorical(logits=policy(obs)).log_prob(action) - old_log_prob).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        optimiser.zero_grad()
        ((value(obs)[:, 0] - wanted).square().mean() - gain).backward()
        optimiser.step()
