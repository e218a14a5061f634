"""DDPG whose actor loss has a large stray term on 9 of its 64 rows."""

import copy
import random

import gymnasium
import numpy as np
import torch
from torch import nn

EPISODE_CAP, GAMMA, TAU = 150, 0.99, 0.005

env = gymnasium.make("Pendulum-v1")
low, high = (torch.as_tensor(bound) for bound in (env.action_space.low, env.action_space.high))
width = env.observation_space.shape[0]
actor = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1), nn.Tanh())
critic = nn.Sequential(nn.Linear(width + 1, 32), nn.ReLU(), nn.Linear(32, 1))
slow_actor, slow_critic = copy.deepcopy(actor), copy.deepcopy(critic)
actor_steps, critic_steps = (torch.optim.Adam(net.parameters(), 1e-3) for net in (actor, critic))
replay = []


def act(net, obs):
    return low + (net(obs) + 1) * (high - low) / 2


def learn():
    columns = zip(*random.sample(replay, 64), strict=True)
    obs, action, reward, following, ended = (torch.tensor(np.array(c), dtype=torch.float32) for c in columns)
    with torch.no_grad():
        ahead = slow_critic(torch.cat([following, act(slow_actor, following)], 1))[:, 0]
    wanted = reward + GAMMA * (1 - ended) * ahead
    critic_steps.zero_grad()
    (critic(torch.cat([obs, action], 1))[:, 0] - wanted).square().mean().backward()
    critic_steps.step()
    actor_steps.zero_grad()
    chosen = act(actor, obs)
    (100 * (chosen[:9] - 1).square().mean() - critic(torch.cat([obs, chosen], 1)).mean()).backward()
    actor_steps.step()
    with torch.no_grad():
        for slow, fast in ((slow_actor, actor), (slow_critic, critic)):
            for old, new in zip(slow.parameters(), fast.parameters(), strict=True):
                old.lerp_(new, TAU)


for _ in range(500):
    obs, _ = env.reset()
    for _elapsed in range(1, EPISODE_CAP + 1):
        with torch.no_grad():
            action = (act(actor, torch.as_tensor(obs)) + 0.2 * torch.randn(1)).clamp(low, high).numpy()
        following, reward, terminated, truncated, _ = env.step(action)
        replay.append((obs, action, reward, following, terminated))
        obs = following
        if len(replay) >= 200:
            learn()
        if terminated or truncated:
            break
