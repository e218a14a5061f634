"""Takes over an environment's `reset` and `step`, and decides at which layer a probe answers.

The script keeps the very object that it built, so its class, attributes, spec and wrappers all work.
A probe answers for the task itself, unless the wrappers would then make its steps unrecognisable.

The simulator's state stands still. `info` has the keys and values of a real step, reset or ending, and gym's
four-value `step` also gets `TimeLimit.truncated`. A text in a Dict observation, as in MiniGrid, stays as in
the real reset. A batch of tasks answers in its real types, shapes and devices, with `time_outs` and final
observations where the task gives them.
"""

import copy
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from rlconform.audit.batch import Batch
from rlconform.audit.chains import (
    chain,
    holds_others,
    is_layer,
    is_vector,
    is_wrapper,
    remakes_picture,
    task_name,
    wrappers_named,
)
from rlconform.audit.forms import count_of_rows, parts_of_reset, row_of
from rlconform.audit.protocol import declared_count, row_space
from rlconform.audit.single import Single, elapsed, first_step, lengthen
from rlconform.audit.spaces import as_gymnasium, numeric_parts, space_of
from rlconform.audit.stage import Stage
from rlconform.audit.workers import pipes_in

_REPLACED = ("reset", "step", "render")


class StandIn:
    stage: Stage | None = None  # of the audit under way; without one, every stand-in is the real thing

    def __init__(self, env: Any) -> None:
        self.env = env
        self._answers: Single | Batch | None = None
        self._real = False
        self._first: Any = None  # what a wrapper's reset gave, until its first step
        self._diverted: Callable[..., Any] | None = None  # takes a task's steps during that step
        wrapper = is_wrapper(env) or is_vector(env)
        vars(env).update({name: getattr(self, name) for name in (_REPLACED[:2] if wrapper else _REPLACED)})
        if self.stage and not is_wrapper(env):
            self.stage.expect(type(env))

    @staticmethod
    def of(env: Any) -> "StandIn | None":
        owner = getattr(getattr(env, "__dict__", {}).get("step"), "__self__", None)
        return owner if isinstance(owner, StandIn) else None

    def leave(self) -> None:
        self._real = True  # for whoever has kept a bound method
        for name in _REPLACED:
            if getattr(vars(self.env).get(name), "__self__", None) is self:
                del vars(self.env)[name]

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an environment gets a probe of its own."""
        return {**vars(self), "_answers": None, "_first": None}

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        stage = self.stage
        if stage is None or self._real or (self._answers is None and self._under_construction()):
            return type(self.env).reset(self.env, *args, **kwargs)
        if stage.rehearsals:
            if rehearsal := stage.rehearsals.get(task_name(self.env)):
                rehearsal.reset(self.env)
            return type(self.env).reset(self.env, *args, **kwargs)
        if self._answers is None:
            first = self._begin(stage, *args, **kwargs)
            if self._answers is None:
                return first
        return self._answers.reset(*args, **kwargs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        if (stage := self.stage) and not self._real:
            if self._answers:
                return (self._diverted or self._answer_step)(*args, **kwargs)
            if self._first is not None:
                return self._look_for_repeats(stage, *args, **kwargs)
            if stage.rehearsals:
                return self._rehearse(stage, *args, **kwargs)
            if self._may_be_batched() and not self._under_construction():
                return self._begin_at_step(stage, *args, **kwargs)
        return type(self.env).step(self.env, *args, **kwargs)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        if self.stage is None:
            return type(self.env).render(self.env, *args, **kwargs)
        mode = kwargs.get("mode", args[0] if args else getattr(self.env, "render_mode", None))
        if mode == "ansi":
            return ""
        return np.zeros((16, 16, 3), np.uint8) if mode == "rgb_array" else None

    def _under_construction(self) -> bool:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is self.env:
                return True
        return False

    def _really(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the real thing, all the way down to the task."""
        standing = [each for each in map(StandIn.of, chain(self.env)) if each and not each._real]
        for each in standing:
            each._real = True
        try:
            return getattr(type(self.env), method)(self.env, *args, **kwargs)
        finally:
            for each in standing:
                each._real = False

    def _answer_step(self, /, *args: Any, **kwargs: Any) -> Any:
        stage = self.stage
        assert stage and self._answers
        if self._answers.example is None:
            with stage.lock:
                answer = first_step(stage, self.env, self._really, *args, **kwargs)
                # A task need not say that it is batched: it shows by a flag for each row.
                if answer and isinstance(self._answers, Single) and (count := count_of_rows(answer[2])) > 1:
                    self._stand_for_rows(stage, _as_reset(answer), count)
                self._answers.imitate(answer)
        return self._answers.step(*args, **kwargs)

    def _rehearse(self, stage: Stage, /, *args: Any, **kwargs: Any) -> Any:
        answer = type(self.env).step(self.env, *args, **kwargs)
        if rehearsal := stage.rehearsals.get(task_name(self.env)):
            with stage.lock:
                rehearsal.stepped(self.env, answer)
            stage.on_step()
        return answer

    def _is_meant(self) -> bool:
        """The recorder's own wrapper, or a task from before the audit, is meant to stay real."""
        *wrappers, task = chain(self.env)
        foreign = not is_layer(type(task)) and declared_count(task)  # only its wrappers can be reached
        return bool(StandIn.of(task) or foreign) and all(is_layer(type(layer)) for layer in wrappers)

    def _may_be_batched(self) -> bool:
        task = chain(self.env)[-1]
        return declared_count(task) > 0 and not holds_others(task) and self._is_meant()

    def _begin(self, stage: Stage, /, *args: Any, **kwargs: Any) -> Any:
        """The first reset is real, to learn the form of the answers and give the task its attributes.

        Of a chain of wrappers, it is the outermost that gets here first.
        """
        env, resets = self.env, stage.resets
        if self._may_be_batched():
            first = self._really("reset", *args, **kwargs)  # without the lock, which its workers may need
            # It may wrap another environment, without being a Wrapper.
            if stage.resets > resets or not self._stand_for_rows(stage, first):
                self._stand_at_task(stage, first, passes_on=stage.resets > resets)
            return first
        if not is_wrapper(env) and not is_vector(env):
            with nullcontext() if any(pipes_in(vars(env))) else stage.lock:  # which its workers may need
                resets = stage.resets
                first = self._really("reset", *args, **kwargs)
                self._stand_at_task(stage, first, passes_on=stage.resets > resets)
            return first
        if is_vector(chain(env)[-1]) or not self._is_meant():
            self.leave()
            return type(env).reset(env, *args, **kwargs)
        if remakes_picture(env):
            lengthen(stage, env)
            with stage.lock, stage.recorder.suspended():
                first = self._really("reset", *args, **kwargs)
                self._real = not self._stand(stage, first, "they remake its pictures")
            return first
        for inner in filter(None, map(StandIn.of, chain(env)[1:-1])):
            if inner._answers is None:
                inner.leave()
        self._first = type(env).reset(env, *args, **kwargs)
        return self._first

    def _stand_at_task(self, stage: Stage, first: Any, passes_on: bool) -> None:
        why = "it has `num_envs`" if is_wrapper(self.env) else ""
        if passes_on or is_vector(chain(self.env)[-1]) or not self._stand(stage, first, why):
            for each in filter(None, map(StandIn.of, chain(self.env))):
                each._real = True

    def _begin_at_step(self, stage: Stage, /, *args: Any, **kwargs: Any) -> Any:
        """A batched task needs no reset: it may hand out its first observations by a way of its own."""
        steps = stage.sightings.steps
        answer = self._really("step", *args, **kwargs)
        if stage.sightings.steps > steps or not self._stand_for_rows(stage, _as_reset(answer)):
            return answer
        assert self._answers
        self._answers.imitate((*answer[:-1], dict(answer[-1])))
        return self._answers.step(*args, **kwargs)

    def _stand_for_rows(self, stage: Stage, first: Any, count: int = 0) -> bool:
        env, obs = self.env, parts_of_reset(first)[0]
        count = count or declared_count(chain(env)[-1])
        observations, actions = row_space(env, "observation", count), row_space(env, "action", count)
        whole = observations is not None and observations.shape == getattr(obs, "shape", ())
        if count_of_rows(obs) != count or whole or actions is None:
            return False
        spaces = space_of(row_of(obs, 0), observations), actions
        self._answers = Batch(stage, env, spaces, first, self._really)
        self._note_wrappers(stage, "it steps many episodes at once")
        return True

    def _look_for_repeats(self, stage: Stage, /, *args: Any, **kwargs: Any) -> Any:
        """The outermost wrapper's first step shows whether the task is stepped more than once for it."""
        first, self._first, before = self._first, None, elapsed(self.env)
        inner = next((each for each in map(StandIn.of, chain(self.env)) if each and each._answers), None)
        answers: list[Any] = []

        def step_once(*args: Any, **kwargs: Any) -> Any:
            assert inner
            if answers:
                lengthen(stage, self.env)
            answers.append(copy.copy(answers[0]) if answers else inner._answer_step(*args, **kwargs))
            return answers[-1]

        if inner:
            inner._diverted = step_once
        try:
            answer = type(self.env).step(self.env, *args, **kwargs)
        finally:
            if inner:
                inner._diverted = None
        if len(answers) < 2 or not self._stand(stage, first, "they repeat its actions"):
            self.leave()
            return answer
        assert isinstance(self._answers, Single)
        self._answers.resume(before)
        self._answers.imitate(answer)
        return self._answers.step(*args, **kwargs)

    def _stand(self, stage: Stage, first: Any, why: str = "") -> bool:
        """Let a probe answer at this layer. A wrapper says `why` it must."""
        env = self.env
        observations = numeric_parts(getattr(env, "observation_space", None))
        actions = as_gymnasium(getattr(env, "action_space", None))
        if observations is None or actions is None:
            stage.sightings.note(f"{type(env).__name__} was left as it is: its spaces are of no known kind.")
            return False
        obs = parts_of_reset(first)[0]
        if why or (count_of_rows(obs) > 1 and getattr(obs, "shape", ())[1:] == observations.shape != ()):
            observations = space_of(obs, observations)
        if why:
            self._note_wrappers(stage, why)
        self._answers = Single(stage, env, (observations, actions), first)
        return True

    def _note_wrappers(self, stage: Stage, why: str) -> None:
        if names := wrappers_named(self.env):
            stage.sightings.note(
                f"The probe answered outside the task's wrappers, as {why}. Not judged: {names}."
            )


def _as_reset(step: Any) -> Any:
    return (step[0], {}) if len(step) == 5 else step[0]
