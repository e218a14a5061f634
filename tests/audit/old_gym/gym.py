"""The shape of gym before 0.26, with one task. The real package does not run beside numpy 2."""

import sys
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

__version__ = "0.21.0"


class Env:
    @property
    def unwrapped(self):
        return self


class Wrapper(Env):
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    @property
    def unwrapped(self):
        return self.env.unwrapped


class TimeLimit(Wrapper):
    def __init__(self, env, max_episode_steps=None):
        super().__init__(env)
        self._max_episode_steps = max_episode_steps

    def reset(self):
        self._steps_left = self._max_episode_steps
        return self.env.reset()

    def step(self, action):
        obs, reward, done, info = self.env.step(action)
        self._steps_left -= 1
        if self._steps_left <= 0:
            return obs, reward, True, {**info, "TimeLimit.truncated": not done}
        return obs, reward, done, info


class Drift(Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))

    def reset(self):
        self.position = np.zeros(3, np.float32)
        return self.position

    def step(self, action):
        self.position = self.position + np.float32(action)
        return self.position, -abs(self.position[0]), False, {}


def make(id):
    return TimeLimit(Drift(), 40)


envs = SimpleNamespace(registration=sys.modules[__name__])
wrappers = SimpleNamespace(TimeLimit=TimeLimit)
sys.modules["gym.wrappers"] = wrappers
