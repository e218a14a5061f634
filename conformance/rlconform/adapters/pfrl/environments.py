"""The suite's environments, as pfrl's training loop takes them."""

from typing import Any

import gym
import numpy as np
from pfrl.envs import SerialVectorEnv
from pfrl.wrappers import NormalizeActionSpace

from rlconform.adapters.old_gym import OldGymEnv
from rlconform.subject import MakeEnv, Unsupported


class _Continuing(OldGymEnv):
    """Reports a time limit as pfrl's `ContinuingTimeLimit` does: not `done`, and in need of a reset."""

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = self.source.step(action)
        return obs, float(reward), bool(terminated), {"needs_reset": bool(truncated)}


def _wrapped(make_env: MakeEnv) -> gym.Env:
    env = _Continuing(make_env())
    if isinstance(env.action_space, gym.spaces.Box):
        # pfrl leaves clipping to the environment.
        return gym.wrappers.ClipAction(NormalizeActionSpace(env))
    if isinstance(env.action_space, gym.spaces.Discrete):
        return env
    raise Unsupported("this adapter gives pfrl Box or Discrete actions only")


class Environments(SerialVectorEnv):
    """pfrl's loop begins with a reset of which the agent is not told, so a later `learn` must skip it."""

    def __init__(self, make_env: MakeEnv, count: int) -> None:
        super().__init__([_wrapped(make_env) for _ in range(count)])
        self.running = [False] * count

    def step(self, actions: Any) -> Any:
        _, _, dones, infos = results = super().step(actions)
        self.running = [not (done or info["needs_reset"]) for done, info in zip(dones, infos, strict=True)]
        return results

    def reset(self, mask: Any = None) -> Any:
        return super().reset(self.running if mask is None else mask)
