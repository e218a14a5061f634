"""An environment that keeps a ledger of its steps, for the trials that need no recorder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlconform.own_errors import theirs
from rlconform.subject import Arrays

EPISODE_STEPS = 4
OBS_WIDTH = 71  # no other layer of a trial's networks is as wide


@dataclass(frozen=True)
class Entry:
    obs: np.ndarray
    action: Any
    reward: float
    next_obs: np.ndarray
    terminated: bool
    truncated: bool


class LedgerEnv(gymnasium.Env):
    """Each observation lights the next of its dimensions, so a first layer's gradient tells its rows.

    Unlike the probe environment, this one obeys `reset(seed=...)`: seeding is among the things tried.
    Episodes end by termination, which counts as a success, and by truncation in turn.
    """

    def __init__(
        self,
        action_space: spaces.Space,
        seed: int,
        width: int = OBS_WIDTH,
        before_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.action_space = action_space
        self.spec = EnvSpec("Ledger-v0", max_episode_steps=EPISODE_STEPS)
        self.np_random = np.random.default_rng(seed)
        self.entries: list[Entry] = []
        self.returns: list[float] = []
        self._before_step = before_step
        self._obs = np.zeros(width, np.float32)
        self._emitted = 0
        self._rewards: list[float] = []

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._rewards = []
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._before_step()
        obs, next_obs = self._obs, self._observe()
        reward = float(np.float32(self.np_random.uniform(0.5, 1.5)))
        self._rewards.append(reward)
        over = len(self._rewards) >= EPISODE_STEPS
        terminated = over and succeeds(len(self.returns))
        truncated = over and not terminated
        action = dict(action) if isinstance(action, dict) else theirs(np.array, action)
        self.entries.append(Entry(obs, action, reward, self._obs, terminated, truncated))
        if over:
            self.returns.append(sum(self._rewards))
        return next_obs, reward, terminated, truncated, {"is_success": terminated} if over else {}

    def _observe(self) -> np.ndarray:
        self._obs = np.zeros_like(self._obs)
        self._obs[self._emitted % len(self._obs)] = self.np_random.uniform(0.5, 1.0)
        self._emitted += 1
        return self._obs.copy()


def succeeds(episode: int) -> bool:
    return episode % 2 == 0


def random_rows(action_space: spaces.Space, steps: int, seed: int, width: int = OBS_WIDTH) -> Arrays:
    """Consecutive steps of a uniformly random policy."""
    env = LedgerEnv(action_space, seed, width)
    action_space.seed(seed)
    for step in range(steps):
        if step % EPISODE_STEPS == 0:
            env.reset()
        env.step(action_space.sample())
    rows = {name: np.array([vars(entry)[name] for entry in env.entries]) for name in Entry.__annotations__}
    return {**rows, "reward": rows["reward"].astype(np.float32)}
