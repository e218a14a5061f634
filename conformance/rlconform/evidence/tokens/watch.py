"""Follows a language model for the recorder: its passes, its draws, and the gradient at each token."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlconform.evidence import operators
from rlconform.evidence.gradients import graph_of
from rlconform.evidence.known import tensors_in
from rlconform.evidence.recording import Backward, OptimiserStep, Recording
from rlconform.evidence.source import Place, current_place
from rlconform.evidence.tokens.budget import TokenBudget
from rlconform.evidence.tokens.jolts import Jolts, is_jolted
from rlconform.evidence.tokens.log import Pass, spelt
from rlconform.evidence.tokens.passes import Passes
from rlconform.evidence.tokens.sampling import Sampling
from rlconform.evidence.torch_internals import Operator, OperatorListener, traits
from rlconform.own_errors import Guard, theirs

_LIMITING = frozenset({"clamp", "clamp_min", "clamp_max", "hardtanh", "gt", "ge", "lt", "le", "mul"})
_DEVIATIONS = frozenset({"std", "var", "std_mean", "var_mean"})
_MOST_LIMITS = 16
_HIGHEST_CAP = 20  # of a ratio
_NOISE = 1e-3  # of a token that is already certain, whose gradient may have either sign


class TokenWatch:
    """`on_pause` hears when the model's layers begin (False), and when they are done (True)."""

    def __init__(self, recording: Recording, clock: Iterator[int], guard: Guard, seed: int) -> None:
        self._recording, self._log = recording, recording.tokens
        self.listener = OperatorListener(guard(self._hear))
        self.budget = TokenBudget(self._log)
        self.on_pause: Callable[[bool], None] = lambda _: None
        self.diverged = False
        self._passes = Passes(recording.weights, clock, guard(self._gradient_at))
        self._sampling = Sampling(self._log)
        self._jolts = Jolts(seed)
        self._backward: tuple[Backward, float] | None = None
        self._unstepped: list[tuple[Pass, Tensor]] = []
        self._reinforcing = False  # some step has made a token less likely
        self._jolted_round = 0
        self._chances: Tensor | None = None
        self._reductions: deque[tuple[Tensor, Place]] = deque(maxlen=64)
        self._noisy = False
        self._greedy: tuple[Tensor, Place] | None = None

    def settle(self) -> None:
        """The latest pass is over, unless more is drawn from it."""
        latest, greedy, self._greedy = self._passes.latest, self._greedy, None
        if latest and greedy and not self._sampling.drew_from(latest):
            self._sampling.picked(latest, None, *greedy, greedy=True)

    def close(self) -> None:
        self.settle()
        found = self._passes.close()
        if found and not self._sampling.drew_from(found):
            self._log.passes.append(found)
        self._log.has_values = self._passes.has_values
        self._chances, self._noisy = None, False

    def dropped_out(self) -> None:
        self._passes.dropped_out()

    @property
    def in_other_network(self) -> bool:
        """The latest pass had no head, as a reward model's has not."""
        return self._passes.is_headless

    @property
    def hopeless(self) -> bool:
        return self.budget.hopeless(self._sampling.round)

    @property
    def found_a_model(self) -> bool:
        return bool(self._log.passes or self._log.streams or self._passes.latest)

    # Training

    @contextmanager
    def passing_backward(
        self, backward: Backward, losses: Sequence[Tensor], loss_scale: float
    ) -> Iterator[None]:
        behind = set(graph_of(losses))
        for place in [place for total, place in self._reductions if total.grad_fn in behind][-1:]:
            self._log.places["reduction"] = place
        self._reductions.clear()
        self.close()
        self.on_pause(False)
        self._backward = backward, loss_scale
        try:
            yield
        finally:
            self._backward = None
        self._sampling.trained()
        if reached := [(each, gradient) for each, gradient in self._unstepped if backward in each.gradients]:
            at_weights = torch.tensor([added.norm for added in backward.accumulated.values()]).norm()
            at_hidden = torch.stack([gradient.norm() for _, gradient in self._unstepped]).norm()
            lengths = reached[0][1].any(-1).sum(-1)
            summed = None if self._log.streams else float(lengths.float().mean())
            found, gain = reached[0][0], float(at_weights / at_hidden) / loss_scale
            self._jolts.measure(found, self._passes.own_head(found), gain, summed)
            self.diverged |= not at_hidden.isfinite()

    def _gradient_at(self, found: Pass, gradient: Tensor) -> None:
        if self._backward:
            backward, loss_scale = self._backward
            found.gradients[backward] = found.gradients.get(backward, 0) + gradient / loss_scale
            self._unstepped.append((found, gradient / loss_scale))

    def before_step(self, optimiser: torch.optim.Optimizer, negated: list[Backward]) -> None:
        self.close()
        for found in dict.fromkeys(each for each, _ in self._unstepped):
            found.gradients |= {each: -found.gradients[each] for each in negated if each in found.gradients}
        if negated:
            self._unstepped = [(found, -gradient) for found, gradient in self._unstepped]
        if self._unstepped and not self._reinforcing:
            self._reinforcing = not self._is_supervised()
        if self._reinforcing:
            self._jolts.before_step(optimiser)

    def _is_supervised(self) -> bool:
        """The step only makes given tokens likelier, and they are not those just sampled."""
        pulls = torch.cat([_pulls(*each) for each in self._unstepped])
        if not pulls.clamp(min=0).sum() < -_NOISE * pulls.clamp(max=0).sum():
            return False
        streams = (
            each for each in self._log.streams if each.round == self._sampling.round and not each.greedy
        )
        starts = {
            spelt([*each.fed[: draw.offset][-4:], draw.token]) for each in streams for draw in each.draws[:1]
        }
        rows = [spelt(row) for each, _ in self._unstepped for row in each.tokens]
        return 2 * sum(any(start in row for start in starts) for row in rows) <= len(rows)

    def after_step(self, step: OptimiserStep) -> None:
        unstepped, self._unstepped = self._unstepped, []
        self._passes.updates += 1
        if not self._reinforcing:
            self._log.supervised_steps += bool(unstepped)
            self._recording.forget_training()
            return
        self._jolts.after_step(weight.tensor for weight in step.gradients)
        if unstepped:
            rows = sum(int(gradient.flatten(1).any(1).sum()) for _, gradient in unstepped)
            self.budget.stepped(self._sampling.round, rows)

    # Operations

    def _hear(self, operator: Operator, args: tuple, kwargs: dict) -> Any:
        op = traits(operator)
        if op.composite:
            return theirs(self.listener.decomposed, operator, args, kwargs)
        if op.name == "embedding":
            self._look_up(*args[:2])
        result = theirs(operator, *args, **kwargs)
        for tensor in tensors_in(args):
            if isinstance(tensor, torch.nn.Parameter):
                self._passes.used(tensor)
        if op.view or op.name in operators.PICKS:
            self._passes.viewed(args[0])
        elif op.name in operators.PRODUCTS:
            *bias, left, right = args[:3]
            earlier = self._passes.latest
            self._passes.multiplied(left, right, next(iter(bias), None), result)
            if self._passes.latest is not earlier:
                self.on_pause(True)
        elif latest := self._passes.latest:
            self._after_head(op.name, op.random, latest, args, result)
        elif op.name in _DEVIATIONS and self._log.streams:
            self._note(op.name, args, result)
        return result

    def _look_up(self, table: Tensor, tokens: Tensor) -> None:
        if self._passes.begins_with(table):
            self.close()
            self.on_pause(not self._passes.is_of_model(table))
            self._jolt_before_training()
        self._passes.embedded(table, tokens)

    def _jolt_before_training(self) -> None:
        round, streams = self._sampling.round, self._log.streams
        if (
            torch.is_grad_enabled()
            and is_jolted(round)
            and round != self._jolted_round
            and not self._unstepped
        ):
            self._jolted_round = round
            if not streams[-1].draws[-1].source.differentiable:
                self._jolts.before_training(round)

    def _after_head(self, name: str, random: bool, latest: Pass, args: tuple, result: Any) -> None:
        if name == "multinomial":
            self._sampling.picked(latest, args[0], result, current_place(), greedy=False)
        elif random:
            self._noisy = True
        elif name == "_softmax":
            self._chances = result
        elif name == "tanh":
            self._passes.bent(args[0])
        elif name == "argmax" and args[0].numel() == len(latest.tokens) * len(latest.head.weight):
            if self._noisy:  # the greatest of the chances over exponential noise is a draw
                self._sampling.picked(latest, self._chances, result, current_place(), greedy=False)
            else:
                self._greedy = result, current_place()
        else:
            self._note(name, args, result, latest.differentiable)

    def _note(self, name: str, args: tuple, result: Any, in_loss: bool = False) -> None:
        """The limits that a loss may clip at, and lines for the report."""
        log, given = self._log, next(tensors_in(args), None)
        if given is None or not given.is_floating_point():
            return
        if name in _DEVIATIONS and not given.requires_grad:
            log.places.setdefault("deviation", current_place())
        elif name in _LIMITING and (given.requires_grad or in_loss):
            limits = [float(each) for each in args[1:3] if isinstance(each, int | float)]
            found = log.factors if name == "mul" else log.limits
            if len(found) < _MOST_LIMITS:
                found |= dict.fromkeys(each for each in limits if name != "mul" or (each > 0.5 and each != 1))
            if (
                name.startswith("clamp")
                and limits
                and all(0 < limit < _HIGHEST_CAP and limit != 1 for limit in limits)
            ):
                log.places.setdefault("clip", current_place())
                self.budget.clipped(given.detach(), limits)
        elif name in operators.AVERAGES and given.requires_grad and given.ndim <= 2:
            self._reductions.append((result, current_place()))


def _pulls(found: Pass, gradient: Tensor) -> Tensor:
    """At each row's most trained token: negative if it is being made likelier."""
    gradient = gradient[:, : found.tokens.shape[1] - 1 - found.first_position]
    if not gradient.numel():
        return torch.ones(1)
    rows, positions = torch.arange(len(gradient)), gradient.norm(dim=-1).argmax(1)
    following = torch.from_numpy(found.tokens)[rows, positions + found.first_position + 1]
    weight = found.head.weight
    expected = found.head.logits(found.hidden[rows, positions]).softmax(-1) @ weight
    return (gradient[rows, positions] * (weight[following.clamp(max=len(weight) - 1)] - expected)).sum(-1)
