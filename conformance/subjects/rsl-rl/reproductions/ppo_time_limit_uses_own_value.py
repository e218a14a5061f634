"""rsl-rl-lib 6.1.0, PPO, clause gae.truncation (counted as a SHOULD).

Expected: a step that ends at a time limit bootstraps from the value of its final observation.
Observed: it bootstraps from the value of the observation before it, though `final_obs` is given.
With V(s) = s, γ = 0.5 and a step from 2 to 6 with no reward, the return is 1 and not 3.
"""

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

obs, final, reset = (TensorDict({"policy": torch.tensor([[s]])}, batch_size=1) for s in (2.0, 6.0, 0.0))
groups = {"actor": ["policy"], "critic": ["policy"]}
actor = MLPModel(obs, groups, "actor", 1, distribution_cfg={"class_name": "GaussianDistribution"})
critic = MLPModel(obs, groups, "critic", 1)
critic.mlp = torch.nn.Identity()
ppo = PPO(actor, critic, RolloutStorage("rl", 1, 1, obs, [1]), gamma=0.5)

ppo.act(obs)
ppo.process_env_step(reset, torch.zeros(1), torch.ones(1), {"time_outs": torch.ones(1), "final_obs": final})
ppo.compute_returns(reset)
assert ppo.storage.returns.item() == 3, f"the return was {ppo.storage.returns.item()}"
