"""SAC that builds a new Adam for every step, so that no moment is kept."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


def net(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


def sample(policy, obs):
    mean, log_std = policy(obs).chunk(2, -1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    raw = normal.rsample()
    return raw.tanh(), (normal.log_prob(raw) - 2 * (np.log(2) - raw - F.softplus(-2 * raw))).sum(-1)


def values(pair, obs, action):
    return [q(torch.cat([obs, action], -1))[:, 0] for q in pair]


def minimise(adam, loss):
    adam.zero_grad()
    loss.backward()
    adam.step()


env = gym.make("MountainCarContinuous-v0")
actor, critics = net(2, 2), nn.ModuleList([net(3, 1), net(3, 1)])
targets = copy.deepcopy(critics)
rows, (obs, _) = [], env.reset(seed=0)
for step in range(20_000):
    with torch.no_grad():
        action = sample(actor, torch.tensor(obs))[0].numpy()
    after, reward, terminated, truncated, _ = env.step(action)
    rows.append((obs, action, reward, after, terminated))
    obs = env.reset()[0] if terminated or truncated else after
    if step < 100:
        continue
    batch = [rows[i] for i in np.random.randint(len(rows), size=32)]
    s, a, r, s2, end = (torch.tensor(np.array(column)).float() for column in zip(*batch, strict=True))
    with torch.no_grad():
        a2, log_pi = sample(actor, s2)
        y = r + 0.99 * (1 - end) * (torch.min(*values(targets, s2, a2)) - 0.2 * log_pi)
    minimise(
        torch.optim.Adam(critics.parameters(), 1e-3), sum(F.mse_loss(q, y) for q in values(critics, s, a))
    )
    fresh, log_pi = sample(actor, s)
    minimise(
        torch.optim.Adam(actor.parameters(), 1e-3),
        (0.2 * log_pi - torch.min(*values(critics, s, fresh))).mean(),
    )
    with torch.no_grad():
        for online, slow in zip(critics.parameters(), targets.parameters(), strict=True):
            slow.lerp_(online, 0.005)
