"""Ray 2.8.1, RLlib's CRR, clauses policy.sum-dims and crr.loss. Ray itself is not started.

Expected: CRR trains on continuous actions of two dimensions.
Observed: log π is not summed over dimensions, the actor's loss has two elements, and `backward` raises.
"""

import numpy as np
from gymnasium.spaces import Box
from ray.rllib.algorithms.crr import CRRConfig
from ray.rllib.algorithms.crr.torch import CRRTorchPolicy
from ray.rllib.policy.sample_batch import SampleBatch

policy = CRRTorchPolicy(Box(-1, 1, (2,)), Box(-1, 1, (2,)), CRRConfig().to_dict())
rows = dict.fromkeys(["obs", "new_obs", "actions"], np.zeros((4, 2), np.float32))
try:
    policy.learn_on_batch(SampleBatch(rows, rewards=np.zeros(4, np.float32), terminateds=np.zeros(4, bool)))
except ValueError as error:
    raise AssertionError(f"learn_on_batch raised {str(error).splitlines()[0]}") from error
