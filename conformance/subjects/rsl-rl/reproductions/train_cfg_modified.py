"""rsl-rl-lib 6.1.0, its runners, clause config.no-mutation.

Expected: the caller's train_cfg is left as it was.
Observed: it gains `multi_gpu`, and any observation set that was left out of `obs_groups`.
"""

import copy
from types import SimpleNamespace

import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

obs = TensorDict({"policy": torch.zeros(1, 1)}, batch_size=1)
env = SimpleNamespace(num_envs=1, num_actions=1, cfg={}, get_observations=lambda: obs)
train_cfg = {
    "num_steps_per_env": 1,
    "obs_groups": {"actor": ["policy"]},
    "algorithm": {"class_name": "PPO"},
    "actor": {"class_name": "MLPModel", "distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": {"class_name": "MLPModel"},
}
before = copy.deepcopy(train_cfg)
OnPolicyRunner(env, train_cfg)

changed = {key: value for key, value in train_cfg.items() if key not in before or before[key] != value}
assert not changed, f"train_cfg now has {changed}"
