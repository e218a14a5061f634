"""DQN with a target network that is copied every 20 steps."""

import copy
import random

import gymnasium as gym
import numpy as np
import torch
from torch import nn

env = gym.make("CartPole-v1")
q = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
frozen = copy.deepcopy(q)
optimiser = torch.optim.Adam(q.parameters(), 1e-3)
memory = []
obs, _ = env.reset()
for step in range(50_000):
    action = env.action_space.sample() if random.random() < 0.3 else q(torch.tensor(obs)).argmax().item()
    next_obs, reward, terminated, truncated, _ = env.step(action)
    memory.append((obs, action, np.float32(reward), next_obs, terminated))
    obs = env.reset()[0] if terminated or truncated else next_obs
    if step > 64:
        s, a, r, s2, end = (torch.tensor(np.array(x)) for x in zip(*random.sample(memory, 32), strict=True))
        y = r + 0.99 * ~end * frozen(s2).max(1).values.detach()
        optimiser.zero_grad()
        nn.functional.mse_loss(q(s).gather(1, a[:, None])[:, 0], y).backward()
        optimiser.step()
    if step % 20 == 0:
        frozen.load_state_dict(q.state_dict())
