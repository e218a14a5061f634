"""Many seeds trained as one model, through the same loss functions as the plain agents.

Each seed has its own weights, optimiser state, data, environment and random numbers.

With `backend="auto"`, on a CPU with a C compiler, an update runs on the kernels in `native/`, which are built
for that processor at first use. Operations that have no kernel stay in torch. Otherwise it runs as "eager",
batched operations in torch. "compile" is the same with the losses under `torch.compile`. Backends draw the
same random numbers and share checkpoints, but round differently, so their runs drift apart.

It has ReLU networks, Adam and the options of `Settings`. Its PPO and A2C take discrete or Dict actions too,
and its DQN has none of the extensions.
"""

from rlreference.fast.a2c import A2C
from rlreference.fast.crr import CRR
from rlreference.fast.dqn import DQN
from rlreference.fast.population import Backend, Population
from rlreference.fast.ppo import PPO
from rlreference.fast.sac import SAC
from rlreference.fast.settings import Settings
from rlreference.fast.td3 import DDPG, TD3

__all__ = ["A2C", "CRR", "DDPG", "DQN", "PPO", "SAC", "TD3", "Backend", "Population", "Settings"]
