"""Watches a training run without changing it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rlconform.evidence import gradients
from rlconform.evidence.budget import Budget, longest_period
from rlconform.evidence.computations import Tracer
from rlconform.evidence.experience import LogEntry, Watched, flat_action
from rlconform.evidence.graph import Call
from rlconform.evidence.last_stage import LastStage
from rlconform.evidence.probe import TIME_LIMIT, ProbeEnv, probe_dataset
from rlconform.evidence.recording import Backward, Clip, OptimiserStep, Recording
from rlconform.evidence.source import current_place
from rlconform.evidence.tape import Tape
from rlconform.evidence.weights import Weight, sample
from rlconform.own_errors import Guard, theirs
from rlconform.subject import Arrays

_CALLS_WITH_ARITHMETIC = 1024  # while acting; older ones keep only their inputs and outputs
_CALLS_BETWEEN_UPDATES = 1 << 15


class SeenEnough(BaseException):
    """Ends a run whose recording is complete. Not an `Exception`, so that a subject does not swallow it."""


def _stop() -> None:
    raise SeenEnough


class Recorder:
    """Records the training that this thread does on the environments and data given out by this object.

    The run is left bit-identical, unless `patience` allows it a `LastStage` of up to so many steps.
    """

    def __init__(
        self,
        on_enough: Callable[[], None] | None = None,
        *,
        seed: int = 0,
        patience: int = 0,
        budget: Budget | None = None,
    ) -> None:
        self.recording = Recording()
        self._on_enough: Callable[[], None] | None = on_enough or _stop
        self._seeds = np.random.SeedSequence(seed)
        self.guard = Guard()
        self._tape = Tape(self.recording.weights, self._called, self.guard)
        self._tracer = Tracer(self.recording.computations, self.suspended, self.guard)
        self._budget = budget or Budget()
        self._patience = patience
        self._stage: LastStage | None = None
        self._env_numbers = count()
        self._first_probes: deque[ProbeEnv] = deque(maxlen=256)
        self._new_calls: deque[Call] = deque(maxlen=_CALLS_BETWEEN_UPDATES)
        self._thread: int | None = None
        self._suspensions = 0
        self._started = False
        self._all_taped = True
        self._open_steps: list[OptimiserStep | None] = []
        self._exits = ExitStack()

    def __enter__(self) -> Recorder:
        self._thread = threading.get_ident()
        for owner, name, wrap in (
            (torch.nn.functional, "linear", self._linear),
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (torch.nn.utils, "clip_grad_norm_", self._clip),
            (torch.nn.utils.clip_grad, "clip_grad_norm_", self._clip),
        ):
            hook = self.guard(wrap(partial(theirs, getattr(owner, name))))
            self._exits.enter_context(patch.object(owner, name, hook))
        self._exits.enter_context(register_optimizer_step_pre_hook(self.guard(self._before_step)))
        self._exits.enter_context(register_optimizer_step_post_hook(self.guard(self._after_step)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._tracer.stop()
        self._tape.listener.switch(False)
        self._thread = None
        self._exits.close()
        self._tape.forget()
        self._keep_calls()

    @property
    def pushing(self) -> bool:
        """The recording is whole, and the actions now sent are not those that the subject chose."""
        return self._stage is not None

    @property
    def hurrying(self) -> bool:
        """The last stage is waiting for something, and training is only going through the motions."""
        return self._stage is not None and self._stage.hurrying

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Record nothing meanwhile."""
        self._suspensions += 1
        self._listen()
        try:
            yield
        finally:
            self._suspensions -= 1
            self._listen()

    # Environments and data

    def probe(
        self, observation_space: spaces.Space, action_space: spaces.Space, largest_reward: float = 1.0
    ) -> gymnasium.Env:
        """A watched `ProbeEnv`; no two of them emit the same observation."""
        probe = ProbeEnv(observation_space, action_space, self._next_seed(), largest_reward=largest_reward)
        if not self.recording.backwards:
            self._first_probes.append(probe)
        return self.watch(probe)

    def watch(self, env: gymnasium.Env) -> gymnasium.Env:
        self._expect(env.action_space)
        if not isinstance(env, ProbeEnv):
            self._patience = 0  # a real environment gets no action that the subject did not choose
        return Watched(env, next(self._env_numbers), self.guard(self._stepped), self.recording.log)

    def dataset(self, observation_space: spaces.Space, action_space: spaces.Space, steps: int) -> Arrays:
        """Watched offline data from a `ProbeEnv`: whole episodes, of at least `steps` steps in all."""
        arrays = probe_dataset(observation_space, action_space, steps, self._next_seed())
        self.watch_dataset(arrays, action_space)
        return arrays

    def watch_dataset(self, arrays: Arrays, action_space: spaces.Space) -> None:
        self._expect(action_space)
        log, number, latest = self.recording.log, next(self._env_numbers), b""
        log.offline = self._budget.offline = True
        names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
        for obs, action, reward, next_obs, *ending in zip(*(arrays[name] for name in names), strict=True):
            before, after = (np.asarray(part, dtype=np.float32).tobytes() for part in (obs, next_obs))
            if before != latest:
                log.entries.append(LogEntry(number, -1, b"", None, 0.0, before, False, False))
            taken, latest = flat_action(action_space, action), after
            log.entries.append(LogEntry(number, -1, before, taken, reward.item(), after, *map(bool, ending)))

    def _next_seed(self) -> int:
        return int(self._seeds.spawn(1)[0].generate_state(1)[0])

    def _expect(self, action_space: spaces.Space) -> None:
        self.recording.log.action_space = action_space
        self._budget.longest_period = longest_period(action_space)
        self._tape.head_widths |= _output_widths(action_space)

    def _stepped(self, step: LogEntry) -> None:
        if self._suspensions or self._thread is None:
            return
        if self._stage is not None:
            if step.action is not None and self._stage.stepped(step):
                self._finish()
            return
        self.recording.log.entries.append(step._replace(time=next(self._tape.clock)))
        if step.action is not None:
            self.recording.steps = self._tape.steps = self.recording.steps + 1
            self._budget.stepped()
            self._tracer.stepped()
            self._tape.forget()
            self._stop_if_enough()
        self._started = True
        self._listen()

    # Torch

    @property
    def _watching(self) -> bool:
        return threading.get_ident() == self._thread and not self._suspensions and self._stage is None

    def _listen(self) -> None:
        """Imports and the building of networks are left alone: taping starts with the first use of either."""
        if threading.get_ident() == self._thread:
            self._tape.listener.switch(self._started and self._watching and self._budget.taping)

    def _called(self, call: Call) -> None:
        self.recording.forgot_calls |= len(self._new_calls) == _CALLS_BETWEEN_UPDATES
        self._new_calls.append(call)
        self.recording.precision = self._tape.precision
        if (
            call.width == 1 and self.recording.steps
        ):  # a value of what was collected, so advantages may follow
            self._tracer.start()
        if len(self._new_calls) > _CALLS_WITH_ARITHMETIC:
            self._new_calls[-_CALLS_WITH_ARITHMETIC - 1].head.descendants = None

    def _keep_calls(self) -> None:
        self.recording.calls.extend(self._new_calls)
        self._new_calls.clear()

    def _linear(self, linear: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            if self._stage is not None:
                return self._stage.linear(linear, input, weight, bias)
            if not self._watching or not self._budget.taping or self.recording.log.action_space is None:
                return linear(input, weight, bias)
            self._started = True
            with self.suspended():
                out = linear(input, weight, bias)
                self._tape.linear(input, weight, bias, out)
            return out

        return watched

    def _backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        def watched(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
            if self._stage and self.hurrying:
                return self._stage.skip_backward()
            if not self._watching:
                return backward(tensors, grad_tensors, *args, **kwargs)
            with self._passing_backward(tensors, grad_tensors):
                return backward(tensors, grad_tensors, *args, **kwargs)

        return watched

    def _grad(self, grad: Callable[..., Any]) -> Callable[..., Any]:
        def watched(outputs: Any, inputs: Any, grad_outputs: Any = None, *args: Any, **kwargs: Any) -> Any:
            if not self._watching or not isinstance(outputs, Tensor):
                return grad(outputs, inputs, grad_outputs, *args, **kwargs)
            with self._passing_backward(outputs, grad_outputs):
                return grad(outputs, inputs, grad_outputs, *args, **kwargs)

        return watched

    def _clip(self, clip: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Tensor:
            if self._watching and self._all_taped:
                parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
                with self.suspended():
                    weights = [self.recording.weights.add(tensor) for tensor in parameters]
                    record = Clip(next(self._tape.clock), current_place(), weights, float(max_norm))
                self.recording.clips.append(record)
            return clip(parameters, max_norm, *args, **kwargs)

        return watched

    @contextmanager
    def _passing_backward(self, tensors: Any, seeds: Any) -> Iterator[None]:
        taped = self._tape.listener.on
        self._tracer.stop()
        with self.suspended():
            if not taped:
                self._all_taped = False
                yield
            else:
                losses = [tensors] if isinstance(tensors, Tensor) else list(tensors)
                seeds = list(seeds) if isinstance(seeds, list | tuple) else [seeds] * len(losses)
                refs = [self._tape.ref(loss) for loss in losses]
                record = Backward(
                    time=next(self._tape.clock),
                    steps_before=self.recording.steps,
                    place=current_place().at(refs[0].node.line),
                    losses=refs,
                    seeds=[1.0 if seed is None else seed.numpy(force=True).copy() for seed in seeds],
                    gradients=gradients.at_origins(losses, seeds, refs, self._tape.live),
                )
                with gradients.accumulating(losses, self.recording.weights, record.accumulated):
                    yield
                self.recording.backwards.append(record)
                self._keep_calls()
            while self._first_probes and self.recording.steps:
                # The second rollout, as long as the first, ends on a termination.
                probe = self._first_probes.pop()
                if probe.time_limit == TIME_LIMIT:  # a long episode is kept for its truncation
                    probe.also_terminates_at = 2 * probe.steps
            if self.recording.steps or self._budget.offline:
                self._budget.passed_backward()
            if not self._budget.taping:
                self._tape.forget()
        self._stop_if_enough()

    def _before_step(self, optimiser: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if self._stage and self.hurrying:
            self._stage.skip_step(optimiser)
        watching = self._watching
        self._suspensions += 1
        self._listen()
        self._open_steps.append(None)
        if not watching:
            return  # an optimiser may wrap another
        weights = self.recording.weights
        held = [weights.add(tensor) for group in optimiser.param_groups for tensor in group["params"]]
        self._open_steps[-1] = step = OptimiserStep(
            time=next(self._tape.clock),
            steps_before=self.recording.steps,
            place=current_place(),
            taped=self._all_taped,
            held=held,
            gradients={
                weight: sample(weight.tensor.grad) for weight in held if weight.tensor.grad is not None
            },
            before=self._samples([weight for weight in weights.all if weight.in_network] + held),
        )
        self.recording.moments.before_step(optimiser, step.gradients)

    def _after_step(self, optimiser: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        step = self._open_steps.pop()
        if step is not None:
            step.after = step.before | self._samples(step.held)
            self.recording.optimiser_steps.append(step)
            self.recording.moments.after_step(
                optimiser, step.gradients, step.time, step.steps_before, step.place
            )
            self.recording.updates += 1
            self._budget.optimised(optimiser, step)
        self._suspensions -= 1
        self._listen()

    def _samples(self, weights: list[Weight]) -> dict[Weight, np.ndarray]:
        return {weight: weight.note_value() for weight in dict.fromkeys(weights)}

    def _stop_if_enough(self) -> None:
        if self._on_enough is None or not self._budget.spent or self.recording.moments.in_doubt:
            return
        self._keep_calls()
        if self._patience:
            with self.suspended():
                self._stage = LastStage.after(self.recording, self._patience)
        if self._stage is None:
            self._finish()

    def _finish(self) -> None:
        on_enough, self._on_enough, self._stage = self._on_enough, None, None
        if on_enough is not None:
            on_enough()


def _output_widths(space: spaces.Space) -> set[int]:
    """The widths that a policy's output layer may have for this action space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        return {spaces.flatdim(space)}.union(*map(_output_widths, parts))
    if isinstance(space, spaces.MultiDiscrete):
        return {spaces.flatdim(space), *map(int, space.nvec.ravel())}
    return {spaces.flatdim(space), spaces.flatdim(space) * (2 if isinstance(space, spaces.Box) else 1)}
