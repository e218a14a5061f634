"""pfrl 0.4.0, TD3, clause config.effect.

Expected: n_times_update=3 gives three updates for each environment step, as it does for DDPG and DQN.
Observed: the argument is accepted, and a constant 1 is passed on in its place.
"""

import numpy as np
import pfrl
import torch
from torch import nn

policy = nn.Sequential(nn.Linear(1, 1), pfrl.policies.DeterministicHead())
critics = [nn.Sequential(pfrl.nn.ConcatObsAndAction(), nn.Linear(2, 1)) for _ in range(2)]
optimizers = [torch.optim.Adam(network.parameters()) for network in (policy, *critics)]
replay, explorer = pfrl.replay_buffers.ReplayBuffer(10), pfrl.explorers.Greedy()
agent = pfrl.agents.TD3(
    policy,
    *critics,
    *optimizers,
    replay,
    0.99,
    explorer,
    replay_start_size=1,
    minibatch_size=1,
    n_times_update=3,
)

obs = np.zeros(1, np.float32)
agent.act(obs)
agent.observe(obs, reward=0.0, done=False, reset=False)
assert agent.q_func_n_updates == 3, f"one step gave {agent.q_func_n_updates} update"
