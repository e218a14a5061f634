"""What the collecting policy computed and drew at each step of one rollout."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import torch

from rlconform.evidence.graph import Call
from rlconform.facts.rounds import Round
from rlconform.facts.run import lookup
from rlconform.facts.sampler import Distribution, Part, Sampler

_MARKS = 4


def marks(inputs: np.ndarray) -> np.ndarray:
    """A few weighted means of each row, which differ wherever the rows do."""
    weights = np.random.default_rng(0).normal(size=(inputs.shape[1], _MARKS))
    return np.asarray(inputs @ weights / np.sqrt(len(weights)))


class Passes:
    """One network's output, and the marks of its input, for each step. NaN where it was not seen."""

    def __init__(self, current: Round, like: Call, *, acting: bool) -> None:
        """`acting`: the last pass before the step. Otherwise the last one between it and training."""
        run = current.run
        steps, times = len(run.experience.time), run.experience.time
        self.outputs = np.full((steps, like.width), np.nan)
        self.inputs = np.full((steps, _MARKS), np.nan)
        self.by_rote = np.zeros(steps, dtype=bool)
        self.exact = self.sure = True  # the observations were given as emitted, and identified beyond doubt
        for call in run.calls_between(current.collected_since, current.start):
            if call.network == like.network and (rows := run.rows(call)):
                at = run.steps(call)
                kept = (at >= 0) & ((call.head.time < times[at]) == acting)
                self.outputs[at[kept]] = call.outputs[kept]
                self.inputs[at[kept]] = marks(rows.seen[kept])
                self.by_rote[at[kept]] = call.by_rote
                self.sure &= rows.sure or not kept.any()
                self.exact &= rows.exact or not kept.any()


class Collection:
    """The draws of those steps whose arithmetic was kept, in `steps`, and the passes of all of them."""

    def __init__(self, current: Round) -> None:
        self.round, self.run = current, current.run
        found = self._samplers()
        forms = Counter(_form(sampler) for sampler, rows in found.items() for _ in rows)
        self._rows = {
            sampler: np.array(rows).T
            for sampler, rows in found.items()
            if _form(sampler) == forms.most_common(1)[0][0]
        }
        self.sampler = next(iter(self._rows), None)
        self.steps = np.concatenate([np.zeros(0, dtype=int), *(steps for steps, _ in self._rows.values())])
        self._position = np.full(len(self.run.experience.time), -1)
        self._position[self.steps] = np.arange(len(self.steps))

    def _samplers(self) -> dict[Sampler, list[tuple[int, int]]]:
        """Each use of the sampling code, with the trained steps that it chose and their rows in it."""
        trained = set(np.concatenate([minibatch.steps for minibatch in self.round.minibatches]).tolist())
        read: dict[Hashable, Sampler | None] = {}
        found = defaultdict(list)
        for step, acting in self.round.acting_calls.items():
            for call, _ in acting if step in trained else ():
                if call not in read:
                    read[call] = Sampler.of(
                        self._beside(call, [other for other, _ in acting]), self.run.action_size
                    )
            for call, row in reversed(acting if step in trained else ()):
                if sampler := read[call]:
                    found[sampler].append((step, row))
                    break
        return found or self._choices_outside_torch(trained)

    def _beside(self, call: Call, acting: list[Call]) -> list[Call]:
        """The heads of one pass, and of the other networks where the policy is made of several."""
        policy = {each.network for each in self.round.minibatches[0].calls}
        latest = {each.network: each for each in acting if {each.network, call.network} <= policy}
        same_pass = {each.network: each for each in acting if each.inputs == call.inputs}
        return list((latest | same_pass).values())

    def _choices_outside_torch(self, trained: set[int]) -> dict[Sampler, list[tuple[int, int]]]:
        chosen = defaultdict(list)
        for step, acting in self.round.acting_calls.items():
            for call, row in [each for each in acting if each[0].width == self.run.choices][-1:]:
                if step in trained:
                    chosen[call].append((step, row))
        return {Sampler([Part("softmax", call.head)], 1): rows for call, rows in chosen.items()}

    @cached_property
    def actions(self) -> np.ndarray:
        """The action drawn at each of `steps`. A Beta's draw holds its complement too."""
        parts = zip(self.sampler.parts if self.sampler else (), self.drawn, strict=True)
        return np.hstack([drawn[:, ::2] if part.kind == "beta" else drawn for part, drawn in parts]).astype(
            float
        )

    def position(self, steps: np.ndarray) -> np.ndarray:
        """Of each step among those whose draw is known; −1 for the others."""
        return lookup(self._position, steps)

    @cached_property
    def acting(self) -> list[Passes]:
        """For each head of the policy that acted."""
        return [
            Passes(self.round, call, acting=True)
            for call in (self.sampler or self.round.minibatches[0]).calls
        ]

    @cached_property
    def drawn(self) -> list[np.ndarray]:
        """For each part of the action, the draw of each of `steps`."""
        if self.sampler and self.sampler.parts[0].kind == "softmax":
            return [self.run.experience.action[self.steps] - self.run.first_choice]
        parts = ([drawn[rows] for drawn in sampler.drawn] for sampler, (_, rows) in self._rows.items())
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def distributions(
        self, outputs: Sequence[np.ndarray], weights: Sequence[np.ndarray]
    ) -> list[Distribution]:
        """What each of `steps` would have been drawn from, given each head's outputs by step."""
        found = []
        for sampler, (steps, rows) in self._rows.items():
            tables = sampler.outputs
            for table, given in zip(tables, outputs, strict=True):
                table[rows] = given[steps]
            parts = sampler.for_each_row(tables, dict(zip(sampler.weights, weights, strict=True)))
            found.append([part.of_rows(rows) for part in parts])
        return [
            Distribution(same[0].kind, tuple(map(torch.cat, zip(*(d.parameters for d in same), strict=True))))
            for same in zip(*found, strict=True)
        ]

    @property
    def undrawn(self) -> int:
        """Trained steps on tape, after the first drawn one, that the sampling code did not choose."""
        trained = np.unique(np.concatenate([minibatch.steps for minibatch in self.round.minibatches]))
        later, acting = trained[trained > self.steps.min()], self.acting[0]
        # A normalised observation may simply not have been recognised.
        identified = np.isfinite(acting.outputs[later, 0]) | (acting.sure & (later < self.steps.max()))
        return int(((self.position(later) < 0) & identified & ~acting.by_rote[later]).sum())


def _form(sampler: Sampler) -> Hashable:
    parts = tuple((part.kind, part.draw.value.size // sampler.rows) for part in sampler.parts)
    return parts, tuple(call.width for call in sampler.calls), len(sampler.weights)


def log_prob(parts: Sequence[Distribution], drawn: Sequence[np.ndarray]) -> np.ndarray:
    return np.sum([part.log_prob(value).numpy() for part, value in zip(parts, drawn, strict=True)], axis=0)
