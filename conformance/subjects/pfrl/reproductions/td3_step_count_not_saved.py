"""pfrl 0.4.0, TD3, clause state.resume (counted as a SHOULD).

Expected: a loaded agent keeps its count of updates, on which the policy delay depends.
Observed: the count is not among the saved attributes, so it starts again from 0.
"""

import pfrl
import torch
from torch import nn

networks = [nn.Linear(1, 1) for _ in range(3)]
optimizers = [torch.optim.Adam(network.parameters()) for network in networks]
saved, loaded = (pfrl.agents.TD3(*networks, *optimizers, None, 0.99, None) for _ in range(2))
saved.q_func_n_updates = 7  # as after 7 updates
saved.save("agent")
loaded.load("agent")

assert loaded.q_func_n_updates == 7, f"the count went from 7 to {loaded.q_func_n_updates}"
