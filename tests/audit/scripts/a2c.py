"""A2C with n-step returns, which scores each rollout again before its one step."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

env = gym.make("CartPole-v1")
actor = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimiser = torch.optim.RMSprop([*actor.parameters(), *critic.parameters()], 7e-4)
obs, _ = env.reset()
for _ in range(10_000):
    rollout = []
    for _ in range(32):
        with torch.no_grad():
            action = torch.distributions.Categorical(logits=actor(torch.tensor(obs))).sample().item()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rollout.append((obs, action, np.float32(reward), next_obs, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    s, a, r, s2, ended, cut = (torch.tensor(np.array(column)) for column in zip(*rollout, strict=True))
    with torch.no_grad():
        after = critic(s2)[:, 0]
    returns, ahead = torch.zeros(32), after[-1]
    for t in reversed(range(32)):
        ahead = r[t] + 0.99 * ~ended[t] * (after[t] if cut[t] else ahead)
        returns[t] = ahead
    value = critic(s)[:, 0]
    policy = torch.distributions.Categorical(logits=actor(s))
    objective = ((returns - value).detach() * policy.log_prob(a)).mean()
    loss = -objective + 0.5 * (value - returns).square().mean() - 0.01 * policy.entropy().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
