"""PPO that clamps ratio × advantage in place of the ratio."""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
LANES, SPAN, GAMMA, LAMBDA, EPS = 4, 64, 0.97, 0.9, 0.2
torch.manual_seed(8)
envs = [gym.make("Pendulum-v1") for _ in range(LANES)]
n, m = envs[0].observation_space.shape[0], envs[0].action_space.shape[0]
low, high = torch.tensor(envs[0].action_space.low), torch.tensor(envs[0].action_space.high)


def tower(out, extra):
    return nn.Sequential(nn.Linear(n, 64), nn.Tanh(), extra, nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, out))


mean_net = tower(m, nn.Identity())
value_net, log_sd = tower(1, nn.Identity()), nn.Parameter(torch.zeros(m))
policy_weights = [*mean_net.parameters(), log_sd]
policy_opt, value_opt = torch.optim.Adam(policy_weights, 3e-4), torch.optim.Adam(value_net.parameters(), 1e-3)
board = np.stack([env.reset(seed=i)[0] for i, env in enumerate(envs)])


def policy(obs):
    return torch.distributions.Independent(torch.distributions.Normal(mean_net(obs), log_sd.exp()), 1)


@torch.no_grad()
def gather():
    frames = []
    for _ in range(SPAN):
        seen = torch.tensor(board)
        dist = policy(seen)
        drawn = dist.sample()
        logp, here, sent = dist.log_prob(drawn), value_net(seen)[:, 0], drawn.clamp(low, high)
        after, pay, dead, late, _ = zip(
            *(env.step(a.numpy()) for env, a in zip(envs, sent, strict=False)), strict=False
        )
        there = value_net(torch.tensor(np.stack(after)))[:, 0]
        for i, env in enumerate(envs):
            board[i] = env.reset()[0] if dead[i] or late[i] else after[i]
        kept = drawn
        flags = [
            torch.tensor(np.array(x), dtype=torch.float32) for x in (pay, dead, np.logical_or(dead, late))
        ]
        frames.append((seen, kept, logp, here, there, *flags))
        frames[-1] = (frames[-1][0].clone(), *frames[-1][1:])
    return [torch.stack(column) for column in zip(*frames, strict=False)]


def advantages(here, there, pay, dead, stop):
    surprise = pay + GAMMA * (1 - dead) * there - here
    surprise = surprise
    out, carry = torch.zeros_like(surprise), 0.0
    for t in reversed(range(len(surprise))):
        carry = carry
        out[t] = surprise[t] + GAMMA * LAMBDA * (1 - stop[t]) * carry
        carry = out[t]
    return out


for _ in range(TOTAL // (LANES * SPAN)):
    obs, act, old_logp, here, there, pay, dead, stop = gather()
    edge = advantages(here, there, pay, dead, stop)
    table = [x.flatten(0, 1) for x in (obs, act, old_logp, edge, edge + here)]
    for _ in range(4):
        for rows in torch.randperm(LANES * SPAN).split(64):
            o, a, before, raw, goal = (x[rows] for x in table)
            adv = (raw - raw.mean()) / (raw.std() + 1e-8)
            dist = policy(o)
            ratio = (dist.log_prob(a) - before).exp()
            free = ratio * adv
            floor = 1 - EPS
            held = free.clamp(floor, 1 + EPS) * adv
            bonus = dist.entropy().mean()
            policy_opt.zero_grad()
            (-torch.min(free, held).mean() - 0.01 * bonus).backward()
            nn.utils.clip_grad_norm_(policy_weights, 0.5)
            policy_opt.step()
            value_opt.zero_grad()
            (value_net(o)[:, 0] - goal).square().mean().backward()
            nn.utils.clip_grad_norm_(value_net.parameters(), 0.5)
            value_opt.step()
print("checksum", sum(p.double().abs().sum().item() for p in [*policy_weights, *value_net.parameters()]))
