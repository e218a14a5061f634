"""pfrl 0.4.0, DDPG with ReplayBuffer(num_steps=3), clause target.bellman.

Expected: the value three steps on is discounted by γ³, as it is in pfrl's TD3, SAC and DQN.
Observed: it is discounted by γ. With no rewards, γ = 0.5 and Q = 1, the target is 0.5 and not 0.125.
"""

import numpy as np
import pfrl
import torch
from torch import nn

policy = nn.Sequential(nn.Linear(1, 1), pfrl.policies.DeterministicHead())
critic = nn.Sequential(pfrl.nn.ConcatObsAndAction(), nn.Linear(2, 1))
nn.init.zeros_(critic[1].weight)
nn.init.ones_(critic[1].bias)
optimizers = [torch.optim.Adam(network.parameters()) for network in (policy, critic)]
replay = pfrl.replay_buffers.ReplayBuffer(10, num_steps=3)
agent = pfrl.agents.DDPG(
    policy, critic, *optimizers, replay, 0.5, pfrl.explorers.Greedy(), replay_start_size=1, minibatch_size=1
)

obs = np.zeros(1, np.float32)
for _ in range(3):
    agent.act(obs)
    agent.observe(obs, reward=0.0, done=False, reset=False)
(loss,) = agent.critic_loss_record
target = 1 - loss**0.5
assert target == 0.125, f"the target was {target}"
