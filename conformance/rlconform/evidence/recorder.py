"""Watches a training run without changing it."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import count, takewhile
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rlconform.evidence import gradients
from rlconform.evidence.ascent import Ascent
from rlconform.evidence.budget import Budget, longest_period
from rlconform.evidence.computations import Tracer
from rlconform.evidence.experience import LogEntry, Watched, flat_action
from rlconform.evidence.graph import Call
from rlconform.evidence.last_stage import LastStage
from rlconform.evidence.observations import Form
from rlconform.evidence.probe import TIME_LIMIT, ProbeEnv, probe_dataset
from rlconform.evidence.recording import Backward, Clip, OptimiserStep, Recording
from rlconform.evidence.regrouping import Maker, regrouped
from rlconform.evidence.shortcuts import Shortcuts
from rlconform.evidence.source import current_place
from rlconform.evidence.tape import Tape
from rlconform.evidence.thinning import Thinning
from rlconform.evidence.tokens.dropout import dropout_left_off
from rlconform.evidence.tokens.probe import probe_task
from rlconform.evidence.tokens.watch import TokenWatch
from rlconform.evidence.torch_internals import GradScaler, has_storage, script_as
from rlconform.evidence.weights import Weight, sample
from rlconform.own_errors import Guard, theirs
from rlconform.subject import Arrays
from rlreference.tokens import Task

_CALLS_WITH_ARITHMETIC = 1024  # while acting; older ones keep only their inputs and outputs
_CALLS_BETWEEN_UPDATES = 1 << 15


class SeenEnough(BaseException):
    """Ends a run whose recording is complete. Not an `Exception`, so that a subject does not swallow it."""


def _stop() -> None:
    raise SeenEnough


class Recorder:
    """Records the training that this thread does on the environments and data given out by this object.

    Autocast is left off. Otherwise the run stays bit-identical, unless `patience` allows it a `LastStage`
    of up to so many steps. A stretch of acting is followed by `Rote` after `rote_after` steps, which suits
    only a run that can be made again should it outrun the tape. A run with no environment or data set is
    watched for a language model, whose dropout is left off and whose weights get `Jolts`.
    """

    def __init__(
        self,
        on_enough: Callable[[], None] | None = None,
        *,
        seed: int = 0,
        patience: int = 0,
        budget: Budget | None = None,
        rote_after: float = math.inf,
    ) -> None:
        self.recording = Recording()
        self._on_enough: Callable[[], None] | None = on_enough or _stop
        self._seeds = np.random.SeedSequence(seed)
        self.guard = Guard()
        self._tape = Tape(self.recording.weights, self.recording.log.catalogue, self._called, self.guard)
        self._tape.rote.first_steps = rote_after
        self._tracer = Tracer(self.recording.computations, self._untaped, self.guard)
        self.tokens = TokenWatch(self.recording, self._tape.clock, self.guard, seed)
        self._ascent = Ascent(self.recording)
        self._embeds = False
        self._loss_scale = 1.0
        self._budget = budget or Budget()
        self._patience = patience
        self._stage: LastStage | None = None
        self._shortcuts = Shortcuts()
        self._thinning = Thinning(self.recording.log)
        self._skipped = False  # the latest backward pass was
        self._env_numbers = count()
        self._first_probes: deque[ProbeEnv] = deque(maxlen=256)
        self._new_calls: deque[Call] = deque(maxlen=_CALLS_BETWEEN_UPDATES)
        self._with_arithmetic: deque[Call] = deque()
        self._thread: int | None = None
        self._suspensions = self._pauses = 0
        self._started = False
        self._all_taped = True
        self._unread = False  # the latest loss came from layers not yet known to be outputs
        self._unscaled: tuple[Tensor, Tensor] | None = (
            None  # the latest loss that a GradScaler scaled, and before
        )
        self._unused_states = count()
        self._open_steps: list[OptimiserStep | None] = []
        self._exits = ExitStack()

    def __enter__(self) -> Recorder:
        self._thread = threading.get_ident()
        for owner, name, wrap in (
            (torch.nn.functional, "linear", self._linear),
            (torch.nn.functional, "conv2d", self._convolution),
            (torch.nn.functional, "embedding", self._embedding),
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (torch.nn.utils, "clip_grad_norm_", self._clip),
            (torch.nn.utils.clip_grad, "clip_grad_norm_", self._clip),
            (torch.optim.Optimizer, "add_param_group", self._add_group),
            (torch, "set_autocast_enabled", self._autocast),
            (GradScaler, "scale", self._scale),
            (torch.distributions.Distribution, "__init__", self._validate),
            (torch.distributions.Distribution, "_validate_sample", self._validate),
            (torch.inference_mode, "__enter__", self._unheard),
            (torch.inference_mode, "__exit__", self._unheard),
        ):
            hook = self.guard(wrap(partial(theirs, getattr(owner, name))))
            self._exits.enter_context(patch.object(owner, name, hook))
        for name in ("linear", "conv2d"):
            script_as(getattr(torch.nn.functional, name), name)
        self._exits.enter_context(register_optimizer_step_pre_hook(self.guard(self._before_step)))
        self._exits.enter_context(register_optimizer_step_post_hook(self.guard(self._after_step)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._tracer.stop()
        if threading.get_ident() == self._thread:  # code that hangs is ended from another
            self._tape.listener.switch(False)
            self.tokens.listener.switch(False)
            self.tokens.close()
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
        try:
            with self._untaped():
                yield
        finally:
            self._suspensions -= 1
            self._listen()

    @contextmanager
    def _untaped(self) -> Iterator[None]:
        """For our own use of torch. Other threads may step their environments meanwhile."""
        if threading.get_ident() != self._thread:
            yield
            return
        self._pauses += 1
        self._tape.listener.switch(False)
        self.tokens.listener.switch(False)
        try:
            yield
        finally:
            self._pauses -= 1
            self._listen()

    # Environments and data

    def probe(
        self, observation_space: spaces.Space, action_space: spaces.Space, largest_reward: float = 1.0
    ) -> gymnasium.Env:
        """A watched `ProbeEnv`; no two of them emit the same observation."""
        probe = ProbeEnv(
            observation_space,
            action_space,
            self._next_seed(),
            largest_reward=largest_reward,
            unused_states=self._unused_states,
        )
        if not self.recording.backwards:
            self._first_probes.append(probe)
        return self.watch(probe)

    def watch(self, env: gymnasium.Env) -> gymnasium.Env:
        self._expect(env.observation_space, env.action_space)
        if not isinstance(env, ProbeEnv):
            self._patience = 0  # a real environment gets no action that the subject did not choose
        return Watched(env, next(self._env_numbers), self.guard(self._stepped), self.recording.log)

    def dataset(self, observation_space: spaces.Space, action_space: spaces.Space, steps: int) -> Arrays:
        """Watched offline data from a `ProbeEnv`: whole episodes, of at least `steps` steps in all."""
        arrays = probe_dataset(observation_space, action_space, steps, self._next_seed())
        self.watch_dataset(arrays, action_space, observation_space)
        return arrays

    def task(self) -> Task:
        """Prompts, rewards and preferences for a language model."""
        return probe_task(self.recording.tokens, self._next_seed())

    def watch_dataset(
        self, arrays: Arrays, action_space: spaces.Space, observation_space: spaces.Space | None = None
    ) -> None:
        form = self._expect(observation_space or _space_of(arrays["obs"]), action_space)
        log, number, latest = self.recording.log, next(self._env_numbers), b""
        log.offline = self._budget.offline = True
        names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
        for obs, action, reward, next_obs, *ending in zip(*(arrays[name] for name in names), strict=True):
            before, after = form.summary(obs), form.summary(next_obs)
            if before != latest:
                log.add(LogEntry(number, 0, b"", None, 0.0, before, False, False), -1)
            taken, latest = flat_action(action_space, action), after
            log.add(LogEntry(number, 0, before, taken, reward.item(), after, *map(bool, ending)), -1)

    def _next_seed(self) -> int:
        return int(self._seeds.spawn(1)[0].generate_state(1)[0])

    def _expect(self, observation_space: spaces.Space, action_space: spaces.Space) -> Form:
        form, passes = Form(observation_space), self._tape.passes
        self.recording.log.catalogue.expect(form)
        self.recording.log.action_space = action_space
        self._budget.longest_period = longest_period(action_space)
        passes.head_widths |= _output_widths(action_space)
        passes.action_widths |= {spaces.flatdim(action_space), int(np.prod(action_space.shape or ()))}
        passes.choices = int(action_space.n) if isinstance(action_space, spaces.Discrete) else 0
        return form

    def _stepped(self, step: LogEntry) -> None:
        if self._suspensions or self._thread is None:
            return
        if self._stage is not None:
            if step.action is not None and self._stage.stepped(step):
                self._finish()
            return
        self.recording.log.add(step, next(self._tape.clock))
        if step.action is not None:
            self.recording.steps = self._tape.passes.steps = self.recording.steps + 1
            self._budget.stepped()
            self._thinning.stepped(self._budget.may_thin)
            self._tape.rote.stepped = step.env
            self._tracer.stepped(
                self.recording.steps, step.terminated or step.truncated, self._tape.rote.settled
            )
            if self._tape.used:
                with self._untaped():
                    self._tape.forget()
            self._stop_if_enough()
        self._started = True
        self._listen()

    # Torch

    @property
    def _watching(self) -> bool:
        paused = self._suspensions or self._pauses or self._stage is not None
        return threading.get_ident() == self._thread and not paused

    @property
    def _idling(self) -> bool:
        return self.hurrying or (self._watching and self._budget.idling)

    @property
    def _taping(self) -> bool:
        return self._watching and self._budget.taping and not self._thinning.in_batch

    def _listen(self) -> None:
        """Imports and the building of networks are left alone: taping starts with the first use of either."""
        if threading.get_ident() == self._thread:
            self._tape.listener.switch(self._started and self._taping)
            self.tokens.listener.switch(self._follows_tokens and self._watching)

    @property
    def _follows_tokens(self) -> bool:
        return self._embeds and self.recording.log.action_space is None

    def _called(self, call: Call) -> None:
        self.recording.forgot_calls |= len(self._new_calls) == _CALLS_BETWEEN_UPDATES
        self._new_calls.append(call)
        self.recording.precision = self._tape.passes.precision
        if call.by_rote:
            return
        if call.width == 1 and self.recording.steps:  # a value of what was collected: advantages may follow
            self._tracer.start()
        self._with_arithmetic.append(call)
        if len(self._with_arithmetic) > _CALLS_WITH_ARITHMETIC:
            self._with_arithmetic.popleft().head.descendants = None

    def _keep_calls(self) -> None:
        self.recording.calls.extend(self._new_calls)
        self._new_calls.clear()
        self._with_arithmetic.clear()

    def _weights_since_step(self) -> set[Weight]:
        calls = takewhile(lambda call: call.steps_before == self.recording.steps, reversed(self._new_calls))
        return {weight for call in calls for weight in call.weights}

    def _linear(self, linear: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            if self._stage is not None:
                return self._stage.linear(linear, input, weight, bias)
            if self._idling:
                return Shortcuts.layer(linear, -2, input, weight, bias)
            if self._thinning.skips and self._watching and input.ndim:
                self._thinning.layer(input.numel() // max(1, input.shape[-1]), input.shape[-1])
                self._listen()
            if not self._taping or self.recording.log.action_space is None:
                return linear(input, weight, bias)
            self._started = True
            with self._untaped():
                out = linear(input, weight, bias)
                self._tape.linear(input, weight, bias, out)
            return out

        return watched

    def _convolution(self, convolve: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            if self._idling:
                return Shortcuts.layer(convolve, -4, input, *args, **kwargs)
            if self._thinning.skips and self._watching and input.ndim > 3:
                self._thinning.layer(len(input), 0)
            self._started |= self._watching and self.recording.log.action_space is not None
            self._listen()
            return convolve(input, *args, **kwargs)

        return watched

    def _embedding(self, embed: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def watched(*args: Any, **kwargs: Any) -> Tensor:
            if not self._embeds and self._watching and self.recording.log.action_space is None:
                self._embeds = True
                self._exits.enter_context(
                    dropout_left_off(lambda: self._follows_tokens, self.tokens.dropped_out)
                )
                self._listen()
            if self._follows_tokens and self._watching and self.tokens.hopeless:
                self._finish()
            return embed(*args, **kwargs)

        return watched

    def _backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        def watched(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
            if not (self._watching or self.hurrying):
                return backward(tensors, grad_tensors, *args, **kwargs)
            self._skipped = self._idling
            with self._passing_backward(tensors, grad_tensors) if self._watching else nullcontext():
                if self._skipped:
                    return self._shortcuts.backward(_listed(tensors))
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
            if not (self._watching and self._all_taped):
                return clip(parameters, max_norm, *args, **kwargs)
            parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
            with self._untaped():
                weights = [self.recording.weights.add(tensor) for tensor in parameters]
                norm = clip(parameters, max_norm, *args, **kwargs)
                record = Clip(next(self._tape.clock), current_place(), weights, float(max_norm), float(norm))
            self.recording.clips.append(record)
            return norm

        return watched

    def _add_group(self, add: Callable[..., None]) -> Callable[..., None]:
        """A weight must be known before it acts through a detached alias."""

        def watched(optimiser: torch.optim.Optimizer, group: Any) -> None:
            add(optimiser, group)
            if self._watching:
                with self._untaped():
                    for tensor in filter(has_storage, optimiser.param_groups[-1]["params"]):
                        self.recording.weights.add(tensor)

        return watched

    def _autocast(self, switch: Callable[..., None]) -> Callable[..., None]:
        """Half precision keeps three digits, which cannot tell γ = 0.99 from 0.995."""

        def left_off(*args: Any) -> None:
            self.recording.autocast |= args[-1]
            switch(*args[:-1], False)

        return left_off

    def _validate(self, validate: Callable[..., None]) -> Callable[..., None]:
        """A distribution's checks of its arguments reach no loss, and are a third of the cost of acting."""

        def untaped(*args: Any, **kwargs: Any) -> None:
            with self._untaped():
                validate(*args, **kwargs)

        return untaped

    def _unheard(self, switch: Callable[..., None]) -> Callable[..., None]:
        """Leaving inference mode restores its entry's dispatch keys, which must not be a listener's."""

        def untaped(mode: Any, *exception: Any) -> None:
            heard = self._tape.listener.is_current or self.tokens.listener.is_current
            with self._untaped() if heard else nullcontext():
                switch(mode, *exception)

        return untaped

    def _scale(self, scale: Callable[..., Any]) -> Callable[..., Any]:
        def watched(scaler: Any, outputs: Any) -> Any:
            scaled = scale(scaler, outputs)
            self._loss_scale = scaler.get_scale() if self._follows_tokens else 1.0
            self._unscaled = (scaled, outputs) if self._watching and isinstance(outputs, Tensor) else None
            return scaled

        return watched

    @contextmanager
    def _passing_backward(self, tensors: Any, seeds: Any) -> Iterator[None]:
        if self._follows_tokens and self.tokens.found_a_model:
            with self._untaped(), self._passing_tokens(_listed(tensors)):
                yield
            if self.tokens.diverged:
                self._finish()
            return
        taped = self._tape.listener.on and not self._thinning.skips
        self._thinning.passed_backward()
        self._tracer.stop()
        with self._untaped():
            self._tape.rote.trained()
            if not taped:
                self._all_taped = False
                yield
            else:
                self._shortcuts.end()
                losses = _listed(tensors)
                if self._unscaled and self._unscaled[0] is losses[0]:
                    losses, self._unscaled = [self._unscaled[1]], None
                record = self._read_loss(losses, seeds)
                with gradients.accumulating(
                    gradients.leaves(losses), self.recording.weights, record.accumulated
                ):
                    yield
                self.recording.backwards += [] if self._unread else [record]
                self.recording.outran_tape |= self._tape.rote.differentiated
                self._budget.consulted(self._weights_since_step())
                self._keep_calls()
                self._thinning.taped(record, self._tape.known.copied)
                self._budget.afford(self._tape.known.copied, self._tape.passes.work)
            while self._first_probes and self.recording.steps:
                # The second rollout, as long as the first, ends on a termination.
                probe = self._first_probes.pop()
                if probe.time_limit == TIME_LIMIT:  # a long episode is kept for its truncation
                    probe.also_terminates_at = 2 * probe.steps
            if self.recording.steps or self._budget.offline:
                self._budget.passed_backward()
            if not self._budget.taping:
                self._tape.forget()
        if self.recording.outran_tape:
            self._finish()
        self._stop_if_enough()

    @contextmanager
    def _passing_tokens(self, losses: list[Tensor]) -> Iterator[None]:
        record = Backward(next(self._tape.clock), self.recording.updates, current_place(), [], [], {})
        # Checkpointed layers are in no graph until the backward pass itself.
        trainable = [weight.tensor for weight in self.recording.weights.all if weight.tensor.requires_grad]
        with (
            self.tokens.passing_backward(record, losses, self._loss_scale),
            gradients.accumulating(trainable, self.recording.weights, record.accumulated),
        ):
            yield
        self.recording.backwards.append(record)

    def _read_loss(self, losses: list[Tensor], seeds: Any) -> Backward:
        seeds = list(seeds) if isinstance(seeds, list | tuple) else [seeds] * len(losses)
        refs = [self._tape.ref(loss) for loss in losses]
        found = gradients.at_origins(losses, seeds, refs, self._tape.known.live)
        unread = [call for ref in refs for call in self._tape.passes.learn_outputs(ref.node)]
        fed = any(entry.ref.node.origins for call in unread for entry in call.inputs)
        self._unread = bool(unread) and (fed or not any(head.call and head.call.from_layer for head in found))
        steps = self.recording.steps
        self.recording.keeps_graphs |= any(head.call and head.call.steps_before < steps for head in found)
        refs, found = regrouped(Maker(self._tape.clock, self._called, steps), refs, found)
        return Backward(
            time=next(self._tape.clock),
            steps_before=steps,
            place=current_place().at(refs[0].node.line),
            losses=refs,
            seeds=[1.0 if seed is None else seed.numpy(force=True).copy() for seed in seeds],
            gradients=found,
        )

    def _before_step(self, optimiser: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return None
        self._open_steps.append(None)
        self._open_step(optimiser)
        if (closure := args[1] if len(args) > 1 else kwargs.get("closure")) is None:
            return None

        def watched() -> Any:
            """The step begins only once its closure has made the gradients."""
            self._pauses -= 1
            self._listen()
            try:
                return theirs(closure)
            finally:
                self._open_step(optimiser)

        return args[:1], {**kwargs, "closure": self.guard(watched)}

    def _open_step(self, optimiser: torch.optim.Optimizer) -> None:
        if self._skipped:
            self._shortcuts.step(optimiser)
        watching = self._watching
        self._pauses += 1
        self._listen()
        if not watching:
            return  # an optimiser may wrap another
        weights = self.recording.weights
        held = [weights.add(tensor) for group in optimiser.param_groups for tensor in group["params"]]
        self._open_steps[-1] = step = OptimiserStep(
            time=next(self._tape.clock),
            steps_before=self.recording.steps,
            place=current_place(),
            taped=self._all_taped and not self._unread,
            held=held,
            gradients={
                weight: sample(weight.tensor.grad) for weight in held if weight.tensor.grad is not None
            },
            before=self._samples([weight for weight in weights.all if weight.in_network] + held),
        )
        negated = self._ascent.before_step(optimiser, step)
        if self._follows_tokens:
            self.tokens.before_step(optimiser, negated)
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
            self._budget.optimised(optimiser, step, taped=self._budget.taping and not self._thinning.skips)
            self._thinning.in_batch = False
            if self._follows_tokens and self.tokens.found_a_model:
                self.tokens.after_step(step)
        self._pauses -= 1
        self._listen()
        if step is not None and self._follows_tokens and self.tokens.budget.spent:
            self._finish()

    def _samples(self, weights: list[Weight]) -> dict[Weight, np.ndarray]:
        return {weight: weight.note_value() for weight in dict.fromkeys(weights)}

    def _stop_if_enough(self) -> None:
        if self._on_enough is None or not self._budget.spent or self.recording.moments.in_doubt:
            return
        self._keep_calls()
        self._ascent.finish()
        if self._patience:
            with self._untaped():
                self._stage = LastStage.after(self.recording, self._patience)
        if self._stage is None:
            self._finish()

    def _finish(self) -> None:
        on_enough, self._on_enough, self._stage = self._on_enough, None, None
        if on_enough is not None:
            on_enough()


def _listed(tensors: Any) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _space_of(rows: np.ndarray) -> spaces.Box:
    rows = np.asarray(rows[:1])
    low, high, kind = (0, 255, rows.dtype) if rows.dtype == np.uint8 else (-np.inf, np.inf, np.float32)
    return spaces.Box(low, high, rows.shape[1:], kind)


def _output_widths(space: spaces.Space) -> set[int]:
    """The widths that a policy's output layer may have for this action space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        return {spaces.flatdim(space)}.union(*map(_output_widths, parts))
    if isinstance(space, spaces.MultiDiscrete):
        return {spaces.flatdim(space), *map(int, space.nvec.ravel())}
    return {spaces.flatdim(space), spaces.flatdim(space) * (2 if isinstance(space, spaces.Box) else 1)}
