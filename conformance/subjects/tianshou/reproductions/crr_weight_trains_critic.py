"""Tianshou 2.1.0, DiscreteCRR, clauses crr.no-gradient and critic.loss.

Expected: a critic that is already exact, Q = [0, 1], gets no gradient.
Observed: the `exp` weight is not detached, so the actor's loss moves the critic.
"""

import numpy as np
import torch
from gymnasium.spaces import Discrete
from tianshou.algorithm import DiscreteCRR
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch
from tianshou.utils.net.common import Net

critic = torch.nn.Linear(1, 2, bias=False)
critic.weight.data = torch.tensor([[0.0], [1.0]])
policy = DiscreteActorPolicy(actor=Net(state_shape=1, action_shape=2), action_space=Discrete(2))
crr = DiscreteCRR(policy=policy, critic=critic, optim=AdamOptimizerFactory(), min_q_weight=0)

obs = torch.ones(2, 1)
crr._update_with_batch(Batch(obs=obs, obs_next=obs, act=np.arange(2), rew=np.arange(2.0), done=np.ones(2)))
assert not critic.weight.grad.any(), f"the critic's gradient is {critic.weight.grad.flatten().tolist()}"
