"""A small, right PPO for tests to edit. It is run as text, with `env` given."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Normal

STEPS, BATCH, EPOCHS, GAMMA, LAMBDA = 64, 32, 2, 0.9, 0.8


def network(outputs):
    return nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, outputs))


def summed(errors, goes_on, decay):
    total, running = torch.zeros(STEPS), 0.0
    for t in reversed(range(STEPS)):
        total[t] = running = errors[t] + decay * goes_on[t] * running
    return total


def train(env):
    actor, critic, log_std = network(2), network(1), nn.Parameter(torch.full((2,), -0.5))
    weights = [*actor.parameters(), *critic.parameters(), log_std]
    optimiser, mean, spread = torch.optim.Adam(weights, 3e-3), 0.0, 1.0

    def policy(obs):
        return Normal(actor(obs), log_std.exp())

    def value(obs):
        return critic(obs)[:, 0] * spread + mean

    @torch.no_grad()
    def appraise(obs, reward, next_obs, terminated, truncated):
        baseline, goes_on = value(obs), (1 - terminated) * (1 - truncated)
        errors = reward + GAMMA * (1 - terminated) * value(next_obs) - baseline
        advantage = summed(errors, goes_on, GAMMA * LAMBDA)
        target = advantage + baseline
        return advantage, target

    now = env.reset()[0]
    for _ in range(2):
        steps = []
        for _ in range(STEPS):
            with torch.no_grad():
                acting = policy(torch.tensor(now))
                drawn = acting.sample()
            after, paid, ended, cut, _ = env.step(drawn.clamp(-1, 1).numpy())
            steps.append((now, drawn, acting.log_prob(drawn).sum(), paid, after, ended, cut))
            now = env.reset()[0] if ended or cut else after
        columns = (torch.tensor(np.array(column), dtype=torch.float32) for column in zip(*steps, strict=True))
        obs, action, old, *outcome = columns
        advantage, target = appraise(obs, *outcome)
        for _epoch in range(EPOCHS):
            for rows in torch.randperm(STEPS).split(BATCH):
                gain = advantage[rows]
                log_prob = policy(obs[rows]).log_prob(action[rows]).sum(-1)
                ratio = (log_prob - old[rows]).exp()
                objective = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
                error = critic(obs[rows])[:, 0] - (target[rows] - mean) / spread
                optimiser.zero_grad()
                (error.square().mean() - objective).backward()
                optimiser.step()
