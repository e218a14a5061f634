"""Answers an environment's `reset` and `step` from a probe, and leaves the rest of it real.

The script keeps the very object that it built, so its class, attributes, spec and wrappers all work.
"""

import copy
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from rlconform.audit.spaces import as_gymnasium
from rlconform.evidence import Recorder
from rlconform.evidence.probe import LONG_EPISODE, TIME_LIMIT

# Below the usual marks for "solved". One step bears it all, so the other rows keep their precision.
_PENALTY = -300.0
_REPLACED = ("reset", "step", "render")
_FURTHEST_LIMIT = 4096  # a time limit beyond it is not waited for


@dataclass(frozen=True, kw_only=True)
class OwnLimit:
    """What an earlier run showed, for one that looks only at the script's own time limit."""

    rows: Literal["replayed", "in rollouts"]
    idle: frozenset[int]  # environments that are not trained on, whose episodes may as well be short
    coinciding: bool  # wait for a termination on the last allowed step too


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """How the probes of one run differ from the task, and what is recorded."""

    short_episodes: bool = True
    low_rewards: bool = False  # so that no script takes its task for solved
    wide_observations: bool = False
    own_limit: OwnLimit | None = None


@dataclass
class Sightings:
    """What the stand-ins of one run saw of the code that used them."""

    environments: int = 0
    steps: int = 0
    shortened: bool = False  # some time limit was lowered
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set

    def note(self, text: str) -> None:
        if len(self.notes) < 20:
            self.notes[text] = None


class _Limits(threading.local):
    """The limits of the TimeLimit wrappers that the present call of `reset` has passed through."""

    around: tuple[int, ...] = ()


@dataclass
class Stage:
    """What all stand-ins share while an audit lasts."""

    recorder: Recorder
    conditions: Conditions
    on_step: Callable[[], None] = lambda: None
    on_task: Callable[[type], None] = lambda _: None  # before any of its code runs
    sightings: Sightings = field(default_factory=Sightings)
    limits: _Limits = field(default_factory=_Limits)
    lock: threading.RLock = field(default_factory=threading.RLock)
    resets: int = 0
    infos: dict[type, dict[str, Any]] = field(default_factory=dict)  # of the latest real step of each task


class StandIn:
    stage: Stage | None = None  # of the audit under way; without one, every stand-in is the real thing

    def __init__(self, env: Any) -> None:
        self.env = env
        self._probe: Any = None
        self._real = False
        self._info: dict[str, Any] | None = None
        self._five_values = self._reset_gives_info = True
        vars(env).update({name: getattr(self, name) for name in _REPLACED})
        if self.stage:
            self.stage.on_task(type(env))

    @staticmethod
    def of(env: Any) -> "StandIn | None":
        owner = getattr(vars(env).get("step"), "__self__", None)
        return owner if isinstance(owner, StandIn) else None

    def leave(self) -> None:
        self._real = True  # for whoever has kept a bound method
        for name in _REPLACED:
            if getattr(vars(self.env).get(name), "__self__", None) is self:
                del vars(self.env)[name]

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an environment gets a probe of its own."""
        return {**vars(self), "_probe": None}

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        stage = self.stage
        if stage is None or self._real or (self._probe is None and self._under_construction()):
            return type(self.env).reset(self.env, *args, **kwargs)
        with stage.lock:
            if self._probe is None:
                first = self._rehearse(stage, *args, **kwargs)
                if self._real:
                    return first
            stage.resets += 1
            self._probe.unwrapped.time_limit, self._probe.unwrapped.lasts = self._episode(stage)
            self._probe.unwrapped.reward_offset = _PENALTY if stage.conditions.low_rewards else 0.0
            obs = self._probe.reset()[0]
        return (obs, {}) if kwargs.get("return_info", self._reset_gives_info) else obs

    def step(self, action: Any, *args: Any, **kwargs: Any) -> Any:
        stage = self.stage
        if stage is None or self._real or self._probe is None:
            return type(self.env).step(self.env, action, *args, **kwargs)
        with stage.lock:
            in_probe_form = self._in_probe_form(action)
            if self._info is None:
                self._info = self._rehearse_step(stage, action, *args, **kwargs)
            obs, reward, terminated, truncated, _ = self._probe.step(in_probe_form)
            self._probe.unwrapped.reward_offset = 0.0
            stage.sightings.steps += 1
        stage.on_step()
        # With four values, it is the TimeLimit wrapper that adds the truncation.
        ends = (terminated, truncated) if self._five_values else (terminated,)
        return obs, reward, *ends, dict(self._info)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        if self.stage is None:
            return type(self.env).render(self.env, *args, **kwargs)
        mode = kwargs.get("mode", args[0] if args else getattr(self.env, "render_mode", None))
        if mode == "ansi":
            return ""
        return np.zeros((16, 16, 3), np.uint8) if mode == "rgb_array" else None

    def _episode(self, stage: Stage) -> tuple[int | None, int]:
        """The probe's time limit, and for how long it leaves the end of an episode to the script."""
        own, limit = stage.conditions.own_limit, min(stage.limits.around, default=None)
        if own is None and not stage.recorder.hurrying:
            return limit or (TIME_LIMIT if self._five_values else None), 0  # four values cannot tell of one
        if own and self._probe.number in own.idle:
            return limit if limit and limit < TIME_LIMIT else None, 0
        return limit if limit and limit <= _FURTHEST_LIMIT else None, LONG_EPISODE

    def _under_construction(self) -> bool:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is self.env:
                return True
        return False

    def _rehearse(self, stage: Stage, *args: Any, **kwargs: Any) -> Any:
        """Reset the real task once, to learn the form of its answers and give it its attributes."""
        env, resets = self.env, stage.resets
        self._real = True
        try:
            first = type(env).reset(env, *args, **kwargs)
        except BaseException:
            self._real = False
            raise
        if stage.resets > resets:
            return first  # it wraps another environment, without being a Wrapper
        observations = as_gymnasium(getattr(env, "observation_space", None))
        actions = as_gymnasium(getattr(env, "action_space", None))
        if observations is None or actions is None:
            stage.sightings.note(f"{type(env).__name__} was left as it is: its spaces are of no known kind.")
            return first

        gives_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
        self._five_values = self._reset_gives_info = gives_info and "return_info" not in kwargs
        self._probe = stage.recorder.probe(observations, actions)
        stage.recorder.recording.log.single_done_flag = not self._five_values
        stage.sightings.environments += 1
        self._real = False
        return first

    def _rehearse_step(self, stage: Stage, action: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Pass the script's first action on to the real task, and keep the `info` that comes back."""
        task = type(self.env)
        if not stage.recorder.pushing:
            self._real = True
            # The probe's observation may have led to an action that the task refuses in its real state.
            with suppress(Exception), stage.recorder.suspended():
                answer = task.step(self.env, copy.copy(action), *args, **kwargs)
                self._five_values, stage.infos[task] = len(answer) == 5, dict(answer[-1])
                stage.recorder.recording.log.single_done_flag = not self._five_values
            self._real = False
        return stage.infos.get(task, {})

    def _in_probe_form(self, action: Any) -> Any:
        """Real tasks take lists, scalars, tensors and rows of one, and scripts rely on it."""
        shape = self._probe.action_space.shape
        if shape is None:
            return action
        if isinstance(action, torch.Tensor):
            action = action.tolist()
        return np.asarray(action).reshape(shape)
