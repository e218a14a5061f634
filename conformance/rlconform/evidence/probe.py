"""An environment built to be read back: every observation is unique and every kind of ending is common."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlconform.evidence.observations import is_picture, random_picture
from rlconform.subject import Arrays

TIME_LIMIT = 8
LONG_EPISODE = 1024  # outlasts the usual step counters, of up to 1,000
_ENDINGS = ("termination", "termination", "truncation", "truncation", "both")
_STATES_APART = 4  # a state that is acted on is then known from the latest few
MANY_STATES = 1024  # from so many on, each is emitted once for as long as they last
_UNIT_VARIANCE = 3**0.5  # half-width of the uniform distribution with variance 1


class ProbeEnv(gymnasium.Env):
    """Random observations and rewards in episodes that end by termination, truncation, or both at once.

    Half of the rewards are zero: on those steps no reward scaling can hide what else a target holds.
    The others reach ±`largest_reward`; the default passes a script's deliberate clip unchanged.
    `time_limit` (None: never truncate), `reward_offset` and `lasts` may be changed between episodes.
    """

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012 (gymnasium's own declaration)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        seed: int = 0,
        *,
        time_limit: int | None = TIME_LIMIT,
        largest_reward: float = 1.0,
        unused_states: Iterator[int] | None = None,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.time_limit = time_limit
        self._largest_reward = largest_reward
        self.reward_offset = 0.0
        self.lasts = 0  # steps for which an episode that is meant to be cut short goes on, at least
        self.steps = 0  # over all episodes
        self.also_terminates_at: int | None = None  # a count of `steps`
        self.spec = EnvSpec("Probe-v0", max_episode_steps=time_limit)
        # A subject that reseeds at every reset must still get observations that never repeat.
        self._random = np.random.default_rng(seed)
        self._unused_states = unused_states or iter(())
        self._latest_states: deque[int] = deque(maxlen=_STATES_APART)
        self._observe = self._observer(observation_space)
        self._elapsed = 0
        self._terminates_at = 0
        self._endings = ["termination", "both", "termination", "truncation"]  # taken from the end
        self._ending = ""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if self.lasts and self._ending and not self._elapsed:  # a reset that only seeds costs no long episode
            self._endings.append(self._ending)
        self._elapsed = 0
        early = int(self._random.integers(2, TIME_LIMIT))
        if not self._endings:
            self._endings = [str(ending) for ending in self._random.permutation(_ENDINGS)]
        ending, limit = self._endings.pop(), self.time_limit
        self._ending = ending
        if self.lasts and not (limit or self.steps):  # the task may end its episodes by a count of its own
            self._endings.append(ending)
            self._ending = ""
            self._terminates_at = early
        elif ending == "termination" or not (limit or self.lasts):
            self._terminates_at = early
        elif ending == "both" and limit:
            self._terminates_at = limit
        else:
            # A subject that steps on past the time limit still comes to an end.
            self._terminates_at = max(limit or 0, self.lasts) + early
        length = min(self._terminates_at, limit or self._terminates_at)
        if _is_round(self.steps + length) and length < 2 * TIME_LIMIT:
            # Rollouts have round lengths, and the first should end in mid-episode.
            self._terminates_at = next(n for n in (early, 2, 3, 4) if not _is_round(self.steps + n))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._elapsed += 1
        self.steps += 1
        # By default some are whole, and survive an integer array.
        size = min(1.0, self._random.uniform(0.25, 1.15)) * self._largest_reward
        reward = float(np.float32(self.reward_offset + size * (0, 0, 1, -1)[self._random.integers(4)]))
        terminated = self._elapsed >= self._terminates_at or self.steps == self.also_terminates_at
        truncated = self.time_limit is not None and self._elapsed >= self.time_limit
        return self._observe(), reward, terminated, truncated, {}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        """What goal tasks offer, for rows that are relabelled in hindsight."""
        return -np.any(achieved != desired, axis=-1).astype(np.float32)

    def _observer(self, space: spaces.Space) -> Callable[[], Any]:
        if isinstance(space, spaces.Dict):
            named = {name: self._observer(part) for name, part in space.items()}
            return lambda: {name: observe() for name, observe in named.items()}
        if isinstance(space, spaces.Tuple):
            parts = [self._observer(part) for part in space]
            return lambda: tuple(observe() for observe in parts)
        if space is self.observation_space and isinstance(space, spaces.Discrete):
            return partial(self._state, int(space.start), int(space.n))
        if isinstance(space, spaces.Box) and is_picture(space):
            return partial(random_picture, space, self._random)
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            width = np.minimum(space.high / 2 - space.low / 2, _UNIT_VARIANCE)
            return partial(
                self._numbers, np.clip(0, space.low + width, space.high - width), width, space.dtype
            )
        return partial(self._sample, space)

    def _numbers(self, centre: np.ndarray, width: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return (centre + width * self._random.uniform(-1, 1, centre.shape)).astype(np.float32).astype(dtype)

    def _sample(self, space: spaces.Space) -> Any:
        space.seed(int(self._random.integers(2**31)))
        return space.sample()

    def _state(self, first: int, count: int) -> int:
        if count >= MANY_STATES:  # once they are used up, the last one alone comes again
            return first + min(next(self._unused_states, count), count - 1)
        fresh = np.setdiff1d(np.arange(count), self._latest_states)
        self._latest_states.append(int(self._random.choice(fresh if fresh.size else count)))
        return first + self._latest_states[-1]


def _is_round(steps: int) -> bool:
    return steps % 32 == 0 or steps % 100 == 0


def probe_dataset(
    observation_space: spaces.Space, action_space: spaces.Space, steps: int, seed: int
) -> Arrays:
    """Whole episodes of a random policy on a probe environment."""
    env = ProbeEnv(observation_space, action_space, seed)
    action_space.seed(seed)
    rows: list[tuple] = []
    while len(rows) < steps:
        obs, ended = env.reset()[0], False
        while not ended:
            action = action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, np.float32(reward), next_obs, terminated, truncated))
            obs, ended = next_obs, terminated or truncated
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
