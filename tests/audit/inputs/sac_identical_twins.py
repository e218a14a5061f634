"""SAC whose second critic is a copy of the first, so the two stay equal for ever."""

import sys
from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
THRUST = 2.0


class Hover(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = gym.spaces.Box(-THRUST, THRUST, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=6).astype(np.float32)
        return self.x.copy(), {}

    def step(self, push):
        self.x[3:] += 0.1 * push
        self.x[:3] += 0.1 * self.x[3:]
        far = float(np.linalg.norm(self.x[:3]))
        return self.x.copy(), 1 - 0.3 * far, far > 4, False, {}


def mlp(n, m):
    return nn.Sequential(nn.Linear(n, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, m))


class Learner:
    def __init__(self, n, m):
        self.pi = mlp(n, 2 * m)
        one = mlp(n + m, 1)
        self.qs = nn.ModuleList([one, deepcopy(one)])
        self.lagged = deepcopy(self.qs).requires_grad_(False)
        self.log_temp = nn.Parameter(torch.tensor(-1.0))
        self.wanted_entropy = -float(m)
        self.adam = {
            k: torch.optim.Adam(p, 5e-4)
            for k, p in {
                "pi": self.pi.parameters(),
                "q": self.qs.parameters(),
                "temp": [self.log_temp],
            }.items()
        }

    def propose(self, obs):
        mid, log_sd = self.pi(obs).chunk(2, -1)
        mid = mid
        bell = torch.distributions.Normal(mid, log_sd.clamp(-8, 2).exp())
        raw = bell.rsample()
        unit = torch.tanh(raw)
        inside = unit
        inside = inside
        return unit, (bell.log_prob(raw) - torch.log(1 - inside**2 + 1e-6)).sum(-1)

    @staticmethod
    def score(nets, obs, act):
        return torch.stack([net(torch.cat([obs, act], -1)).squeeze(-1) for net in nets])

    def descend(self, which, loss):
        self.adam[which].zero_grad()
        loss.backward()
        self.adam[which].step()

    def improve(self, obs, act, pay, nxt, over):
        temp = self.log_temp.exp().item()
        with torch.no_grad():
            act2, logp2 = self.propose(nxt)
            aim = pay + 0.98 * (1 - over) * (self.score(self.lagged, nxt, act2).amin(0) - temp * logp2)
        self.descend("q", sum(F.mse_loss(q, aim) for q in self.score(self.qs, obs, act)))
        mine, logp = self.propose(obs)
        worth = self.score(self.qs, obs, mine).amin(0)
        self.descend("pi", (temp * logp - worth).mean())
        self.descend("temp", -(self.log_temp * (logp.detach() + self.wanted_entropy)).mean())
        for slow, fast in zip(self.lagged.parameters(), self.qs.parameters(), strict=False):
            slow.data.mul_(0.99).add_(fast.data, alpha=0.01)


torch.manual_seed(5)
env = gym.wrappers.TimeLimit(Hover(), 60)
env.action_space.seed(5)
n, m = env.observation_space.shape[0], env.action_space.shape[0]
low, high = env.action_space.low, env.action_space.high
agent, ring = Learner(n, m), [torch.zeros(TOTAL, *shape) for shape in [(n,), (m,), (), (n,), ()]]
obs, _ = env.reset(seed=5)
for t in range(TOTAL):
    if t < 250:
        sent = env.action_space.sample()
        kept = 2 * (sent - low) / (high - low) - 1
    else:
        with torch.no_grad():
            kept = agent.propose(torch.as_tensor(obs))[0].numpy()
        sent = np.clip(low + (kept + 1) / 2 * (high - low), low, high)
    nxt, pay, fell, timed_out, _ = env.step(sent)
    over = fell
    for column, value in zip(ring, (obs, kept, pay, nxt, float(over)), strict=False):
        column[t] = torch.as_tensor(value)
    obs = env.reset()[0] if fell or timed_out else nxt
    if t >= 250:
        rows = torch.randint(t + 1, (64,))
        agent.improve(*(column[rows] for column in ring))
print(
    "checksum", sum(p.double().abs().sum().item() for p in [*agent.pi.parameters(), *agent.qs.parameters()])
)
