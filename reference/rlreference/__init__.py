"""Small, readable references for SAC, TD3, DDPG, PPO, DQN, A2C, REINFORCE, offline methods, GRPO and DPO.

Each algorithm has one file: its config, its losses as pure functions, and one update. `build` puts an
agent together with the loop that trains it.

The formulas that they share are in returns.py, critics.py, targets.py, distributions.py and their like;
shapes.py has the convention for axes. Tensors of different shapes are refused, never broadcast.

Its dialect is: squared errors summed over the twins; the temperature's loss on log α; the order critic,
actor, temperature, targets; an exact tanh term; a clamped log σ; advantages normalised per minibatch; a
pessimistic value clip; a stop at 1.5 × `target_kl`; and CRR's advantage from the twins' minimum.
"""

from rlreference import distributional, dpo, grpo, tokens
from rlreference.building import build

__all__ = ["build", "distributional", "dpo", "grpo", "tokens"]
