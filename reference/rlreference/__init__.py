"""Small, readable references for SAC, TD3, DDPG, PPO, DQN, A2C, REINFORCE, offline methods, GRPO and DPO.

Each algorithm has one file: its config, its losses as pure functions, and one update. `build` puts an
agent together with the loop that trains it.
"""

from rlreference import distributional, dpo, grpo, tokens
from rlreference.building import build

__all__ = ["build", "distributional", "dpo", "grpo", "tokens"]
