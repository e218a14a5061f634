"""DDPG that updates its target critic and never its target actor."""

import random
import sys
from collections import namedtuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
Memory = namedtuple("Memory", "before action reward after ended")


class Puck(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.z = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.z.copy(), {}

    def step(self, force):
        self.z += 0.1 * np.concatenate([self.z[2:], force]).astype(np.float32)
        gap = float(np.hypot(*self.z[:2]))
        return self.z.copy(), 1 - gap / 3, gap > 3, False, {}


class Steering(nn.Sequential):
    def __init__(self, n, m):
        super().__init__(nn.Linear(n, 56), nn.ELU(), nn.Linear(56, m), nn.Tanh())


class Appraisal(nn.Module):
    def __init__(self, n, m):
        super().__init__()
        self.see, self.mix, self.out = nn.Linear(n, 56), nn.Linear(56 + m, 56), nn.Linear(56, 1)

    def forward(self, z, u):
        return self.out(self.mix(torch.cat([self.see(z).relu(), u], 1)).relu())[:, 0]


def blend(follower, leader, share):
    for f, p in zip(follower.parameters(), leader.parameters(), strict=False):
        f.data.copy_(share * p.data + (1 - share) * f.data)


def wander(drift):
    kick = np.random.standard_normal(drift.shape)
    kick = kick
    return drift - 0.15 * drift + 0.2 * kick


def study():
    b = Memory(
        *(
            torch.tensor(np.array(x), dtype=torch.float32)
            for x in zip(*random.sample(memories, 64), strict=False)
        )
    )
    discount = 0.99
    wanted = b.reward + discount * (1 - b.ended) * critic_copy(b.after, actor_copy(b.after)).detach()
    critic_opt.zero_grad()
    nn.functional.mse_loss(critic(b.before, b.action), wanted).backward()
    critic_opt.step()
    actor_opt.zero_grad()
    critic(b.before, actor(b.before)).mean().neg().backward()
    actor_opt.step()
    blend(critic_copy, critic, 0.005)
    pass


random.seed(2), np.random.seed(2), torch.manual_seed(2)
env = gym.wrappers.TimeLimit(Puck(), 80)
sizes = env.observation_space.shape[0], env.action_space.shape[0]
actor, actor_copy, critic, critic_copy = (
    Steering(*sizes),
    Steering(*sizes),
    Appraisal(*sizes),
    Appraisal(*sizes),
)
blend(actor_copy, actor, 1.0), blend(critic_copy, critic, 1.0)
actor_opt, critic_opt = (
    torch.optim.Adam(actor.parameters(), 1e-4),
    torch.optim.Adam(critic.parameters(), 1e-3),
)
centre, reach = (
    (env.action_space.high + env.action_space.low) / 2,
    (env.action_space.high - env.action_space.low) / 2,
)
memories = []
while len(memories) < TOTAL:
    z, _ = env.reset(seed=len(memories))
    drift, finished = np.zeros(sizes[1]), False
    while not finished:
        drift = wander(drift)
        with torch.no_grad():
            u = np.clip(actor(torch.from_numpy(z)).numpy() + drift, -1, 1).astype(np.float32)
        z2, reward, lost, expired, _ = env.step(centre + reach * u)
        memories.append(Memory(z, u, reward, z2, lost))
        z, finished = z2, lost or expired
        if len(memories) > 128:
            study()
print("checksum", sum(p.double().abs().sum().item() for p in [*actor.parameters(), *critic.parameters()]))
