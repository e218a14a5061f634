"""PPO whose input normaliser moves during the rollout, so its first ratios are far from 1."""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000


class Kiln(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float32)
    action_space = gym.spaces.Box(0, 10, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = self.np_random.normal(30, 10, 7).astype(np.float32)
        return self.heat.copy(), {}

    def step(self, burners):
        self.heat[:2] += burners - 6
        miss = float(np.abs(self.heat[:2] - 30).max())
        return self.heat.copy(), 1 - miss / 40, miss > 40, False, {}


class Whitened(nn.Module):
    def __init__(self, n, m):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n, 48), nn.Tanh(), nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, m))
        self.count, self.mean, self.var = 1.0, torch.zeros(n), torch.ones(n)

    def absorb(self, rows):
        share, gap = len(rows) / (self.count + len(rows)), rows.mean(0) - self.mean
        self.var = (1 - share) * self.var + share * rows.var(0, correction=0) + share * (1 - share) * gap**2
        self.mean, self.count = self.mean + share * gap, self.count + len(rows)

    def forward(self, x):
        return self.body((x - self.mean) / (self.var + 1e-8).sqrt())


torch.manual_seed(4)
env = gym.wrappers.TimeLimit(Kiln(), 40)
n, m, low, high = (
    env.observation_space.shape[0],
    env.action_space.shape[0],
    env.action_space.low,
    env.action_space.high,
)
actor, critic, log_sd = Whitened(n, m), Whitened(n, 1), nn.Parameter(torch.full((m,), -0.5))
optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_sd], 3e-4)


def density(obs, raw):
    return torch.distributions.Normal(actor(obs), log_sd.exp()).log_prob(raw).sum(-1)


@torch.no_grad()
def play(seed):
    obs, steps = torch.tensor(env.reset(seed=seed)[0]), []
    while True:
        bell = torch.distributions.Normal(actor(obs), log_sd.exp())
        raw = bell.sample()
        unit = raw.tanh().numpy()
        burners = low + (unit + 1) / 2 * (high - low)
        after, pay, cracked, late, _ = env.step(burners)
        after = torch.tensor(after)
        tail = critic(after).item() if late and not cracked else 0.0
        steps.append((obs, raw, bell.log_prob(raw).sum(), pay + 0.95 * tail, cracked or late))
        obs = after
        actor.absorb(after[None])
        critic.absorb(after[None])
        if cracked or late:
            return steps


played = 0
while played < TOTAL:
    steps = []
    while len(steps) < 300:
        steps += play(played + len(steps))
    played += len(steps)
    obs, raw, before = (torch.stack([step[i] for step in steps]) for i in range(3))
    to_go, running = [], 0.0
    for *_, pay, last in reversed(steps):
        running = pay + (0 if last else 0.95 * running)
        to_go.insert(0, running)
    to_go = torch.tensor(to_go)
    edge = to_go - critic(obs)[:, 0].detach()
    edge = (edge - edge.mean()) / (edge.std() + 1e-8)
    for _ in range(8):
        ratio = (density(obs, raw) - before).exp()
        gain = torch.min(ratio * edge, ratio.clamp(0.8, 1.2) * edge).mean()
        optimiser.zero_grad()
        (0.5 * (critic(obs)[:, 0] - to_go).square().mean() - gain).backward()
        optimiser.step()
    pass
    critic.absorb(obs)
print("checksum", sum(p.double().abs().sum().item() for p in [*actor.parameters(), *critic.parameters()]))
