"""d3rlpy 2.8.1, SAC, TD3, DDPG and CRR with batch normalisation, clause target.networks.

Expected: the target critics run in evaluation mode, so a row's target does not depend on the other rows.
Observed: `update` puts every module in training mode, and the targets use each batch's own statistics.
"""

import d3rlpy
import numpy as np

encoder = d3rlpy.models.VectorEncoderFactory([8], use_batch_norm=True)
ddpg = d3rlpy.algos.DDPGConfig(critic_encoder_factory=encoder).create()
ddpg.create_impl(observation_shape=(1,), action_size=1)

modes = []
(norm,) = (layer for layer in ddpg.impl.modules.targ_q_funcs.modules() if hasattr(layer, "running_mean"))
norm.register_forward_hook(lambda layer, *_: modes.append(layer.training))
rows = np.ones((4, 1), np.float32)
ddpg.update(d3rlpy.dataset.TransitionMiniBatch(*[rows] * 7, transitions=[]))

assert modes == [False], "the target critic normalised by the batch's own statistics"
