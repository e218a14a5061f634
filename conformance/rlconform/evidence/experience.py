"""What the environments emitted and received."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from rlconform.evidence.catalogue import Catalogue
from rlconform.evidence.observations import Form
from rlconform.evidence.source import Place, current_place

KEPT_STEPS = 600_000  # two rollouts of 64 × 2048, with their resets
_KEPT_BYTES = 1 << 28  # of observations


def flat_action(space: spaces.Space, action: Any) -> np.ndarray:
    """An action's columns; unlike `spaces.flatten`, a discrete choice stays one number."""
    if isinstance(space, spaces.Dict) and isinstance(action, dict):
        return np.concatenate([flat_action(part, action[name]) for name, part in space.items()])
    return np.array(action.tolist() if hasattr(action, "tolist") else action, dtype=np.float64).ravel()


class LogEntry(NamedTuple):
    env: int
    time: int
    obs: bytes
    action: np.ndarray | None  # None: this entry is a reset, which emitted `next_obs`
    reward: float
    next_obs: bytes
    terminated: bool
    truncated: bool
    serial: int = 0  # how many entries came before


class Log:
    """The latest steps of every environment. Older ones are forgotten, so any warm-up fits in memory."""

    def __init__(self) -> None:
        self.entries: deque[LogEntry] = deque()
        self.catalogue = Catalogue(self.entries)
        self.action_space: spaces.Space | None = None
        self.offline = False
        self.single_done_flag = False  # the subject is told `done` alone, as by old gym
        self.batched = False  # such a simulator also hands out observations by ways of its own
        # Such a simulator may reset a row at once, and keep its last observation. "unseen": that is a guess.
        self.final_observation: Literal["shown", "hidden", "unseen"] = "shown"
        self.stepped_at = Place(None)

    def add(self, entry: LogEntry, time: int) -> None:
        entry = entry._replace(time=time, serial=self.entries[-1].serial + 1 if self.entries else 0)
        self.entries.append(entry)
        self.catalogue.add(entry)
        if len(self.entries) > min(KEPT_STEPS, _KEPT_BYTES // len(entry.next_obs)):
            self.catalogue.remove(self.entries.popleft())


class Watched(gymnasium.Wrapper):
    """Reports each reset and step of an environment, and changes nothing."""

    def __init__(self, env: gymnasium.Env, number: int, report: Callable[[LogEntry], None], log: Log) -> None:
        super().__init__(env)
        self.number, self._report, self._log = number, report, log
        self._form = Form(env.observation_space)
        self._obs = b""
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = self._form.summary(obs)
        self._report(LogEntry(self.number, 0, b"", None, 0.0, self._obs, False, False))
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        taken = flat_action(self.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        # The environment that trains is the one stepped most, so its line is the one that remains.
        if self._steps % 16 == 1 and (self._steps > 1 or self._log.stepped_at.line is None):
            self._log.stepped_at = current_place(passing="step")
        before, self._obs = self._obs, self._form.summary(obs)
        ending = bool(terminated), bool(truncated)
        self._report(LogEntry(self.number, 0, before, taken, float(reward), self._obs, *ending))
        return obs, reward, terminated, truncated, info


def _at_counter(abandoned: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Of the steps after which the subject reset an unfinished episode, those that a counter explains.

    A subject may also end episodes by what it observes, and rightly call that a termination.
    """
    if abandoned.sum() < 2:
        return np.zeros_like(abandoned)
    lengths = np.ones(len(previous), dtype=int)
    for step in np.flatnonzero(previous >= 0):
        lengths[step] = lengths[previous[step]] + 1
    counted = abandoned & (lengths == lengths.max())
    return counted & (counted.sum() >= max(2, abandoned.sum() / 2))


@dataclass(frozen=True)
class Experience:
    """A log as arrays. Observations and steps are named by their positions; −1 names none."""

    observations: np.ndarray  # (N, D): their summaries, in the order emitted
    emitter: np.ndarray  # (N,) the environment
    repeated: np.ndarray  # (N,) emitted more than once, so it identifies no step
    step_from: np.ndarray  # (N,) the step that began at each observation
    step_to: np.ndarray  # (N,) the step that ended there
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # by the task's time limit, or by a step counter of the subject's own
    time: np.ndarray
    env: np.ndarray
    reset_obs: np.ndarray  # what the reset after this step emitted
    complete: bool  # nothing was forgotten
    emitted: np.ndarray  # the observation of each entry of the log
    first_serial: int
    form: Form | None

    @classmethod
    def of(cls, log: Log) -> Experience:
        ids: dict[bytes, int] = {}
        summaries: list[bytes] = []
        emitter: list[int] = []
        repeated: set[int] = set()
        steps: list[LogEntry] = []
        ends: list[tuple[int, int]] = []
        reset_obs: list[int] = []
        latest: dict[int, int] = {}
        held: dict[int, int] = {}
        entries, form = list(log.entries), log.catalogue.form
        emitted = np.full(len(entries), -1)
        size = len(entries[-1].next_obs) if entries else 4
        # A discrete state comes again, and each coming is an observation of its own.
        recurring = bool(form and form.states)

        def named(obs: bytes, env: int) -> int:
            if recurring or obs not in ids:
                ids[obs] = len(summaries)
                summaries.append(obs)
                emitter.append(env)
            return ids[obs]

        for position, entry in enumerate(entries):
            if len(entry.next_obs) != size:
                continue  # another task's environment
            if entry.next_obs in ids and not recurring:
                repeated.add(ids[entry.next_obs])
            before = held.get(entry.env, -1)
            if entry.obs and (before < 0 or summaries[before] != entry.obs):
                before = named(entry.obs, entry.env)
            emitted[position] = held[entry.env] = after = named(entry.next_obs, entry.env)
            if entry.action is not None and entry.obs:
                latest[entry.env] = len(steps)
                steps.append(entry)
                ends.append((before, after))
                reset_obs.append(-1)
            elif entry.env in latest:
                reset_obs[latest[entry.env]] = after

        def column(values: Any, dtype: type) -> np.ndarray:
            return np.array(list(values), dtype=dtype)

        obs_ids, next_ids = column(ends, int).reshape(-1, 2).T
        step_from, step_to = np.full(len(summaries), -1), np.full(len(summaries), -1)
        step_from[obs_ids] = step_to[next_ids] = np.arange(len(steps))
        width = max((len(step.action) for step in steps if step.action is not None), default=0)
        taken = (step.action for step in steps if step.action is not None)
        actions = (each if len(each) == width else np.resize(each, width) for each in taken)
        terminated = column((step.terminated for step in steps), bool)
        # A subject may ignore the time limit and step on: then the episode did not end there.
        truncated = column((step.truncated for step in steps), bool) & (step_from[next_ids] < 0)
        abandoned = (column(reset_obs, int) >= 0) & ~terminated & ~truncated
        first_serial = entries[0].serial if entries else 0
        return cls(
            observations=np.frombuffer(b"".join(summaries), dtype=np.float32).reshape(-1, size // 4),
            emitter=column(emitter, int),
            repeated=np.isin(np.arange(len(summaries)), list(repeated)),
            step_from=step_from,
            step_to=step_to,
            obs=obs_ids,
            action=column(actions, float).reshape(len(steps), width),
            reward=column((step.reward for step in steps), float),
            next_obs=next_ids,
            terminated=terminated,
            truncated=truncated | _at_counter(abandoned, step_to[obs_ids]),
            time=column((step.time for step in steps), int),
            env=column((step.env for step in steps), int),
            reset_obs=column(reset_obs, int),
            complete=not (first_serial or log.batched),
            emitted=emitted,
            first_serial=first_serial,
            form=form,
        )

    def named_by(self, serials: np.ndarray) -> np.ndarray:
        """The observation of each serial; −1 for one that names none, or is forgotten."""
        positions = serials - self.first_serial
        known = (positions >= 0) & (positions < len(self.emitted))
        return np.where(known, self.emitted[positions * known] if known.any() else -1, -1)

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @cached_property
    def ordinary(self) -> np.ndarray:
        """Steps in mid-episode. A subject may also cut an episode short by a reset of its own."""
        return ~self.ended & (self.reset_obs < 0)

    @cached_property
    def following(self) -> np.ndarray:
        """The next step of the same episode."""
        return self.step_from[self.next_obs]
