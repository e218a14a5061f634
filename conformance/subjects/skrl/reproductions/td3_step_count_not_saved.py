"""skrl 2.1.1, TD3, clause state.resume (counted as a SHOULD).

Expected: a loaded agent keeps its count of updates, on which the policy delay depends.
Observed: the count is not in the checkpoint, so it starts again from 0.
"""

from gymnasium.spaces import Box
from skrl.agents.torch.td3 import TD3

settings = {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}
saved, loaded = (TD3(models={}, action_space=Box(-1, 1, (1,)), cfg=settings) for _ in range(2))
for agent in (saved, loaded):
    agent.init()
    # This agent has no networks to save.
    agent.checkpoint_modules = {name: part for name, part in agent.checkpoint_modules.items() if part}
saved._update_counter = 7  # as after 7 updates
saved.save("agent.pt")
loaded.load("agent.pt")

assert loaded._update_counter == 7, f"the count went from 7 to {loaded._update_counter}"
