"""pfrl 0.4.0, A2C, clause gae.truncation.

Expected: a step that ends with reset=True and done=False bootstraps, as it does in pfrl's PPO.
Observed: it is treated as terminal, with a warning that says so. With V = 1 its return is 0 and not γ.
"""

import numpy as np
import pfrl
import torch
from torch import nn

value = nn.Linear(1, 1)
nn.init.ones_(value.bias)
model = pfrl.nn.Branched(nn.Sequential(nn.Linear(1, 2), pfrl.policies.SoftmaxCategoricalHead()), value)
agent = pfrl.agents.A2C(model, torch.optim.Adam(model.parameters()), 0.5, num_processes=1, update_steps=1)

obs = np.zeros(1, np.float32)
agent.act(obs)
agent.observe(obs, reward=0.0, done=False, reset=True)
assert agent.returns[0].item() == 0.5, f"the return was {agent.returns[0].item()}"
