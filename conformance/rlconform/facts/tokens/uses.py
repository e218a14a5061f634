"""Finds the sampled completions in the trained rows, which may be shuffled, repadded or packed."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.recording import Backward, Recording
from rlconform.evidence.tokens.completions import Completion, Completions
from rlconform.evidence.tokens.log import Pass, Text, spelt
from rlconform.facts.tokens.logits import Spot
from rlconform.facts.tolerances import SETTING

_NOTHING = 1e-7  # of the greatest gradient in a pass


@dataclass(frozen=True, eq=False)
class Row:
    """One row of a pass, and one loss's gradient at it."""

    source: Pass
    number: int
    backward: Backward
    step: int  # optimiser steps before it

    @cached_property
    def tokens(self) -> list[int]:
        return self.source.tokens[self.number].tolist()

    @cached_property
    def moved(self) -> np.ndarray:
        """The positions that have a gradient."""
        sizes = self.source.gradients[self.backward].norm(dim=-1).nan_to_num(1.0, 1.0)
        return np.flatnonzero(sizes[self.number] > _NOTHING * sizes.max()) + self.source.first_position

    def spot(self, positions: np.ndarray, labels: Text) -> Spot:
        return Spot(
            self.source.head, self.source.hidden[self.number, positions - self.source.first_position], labels
        )

    def gradient(self, positions: np.ndarray) -> Tensor:
        return self.source.gradients[self.backward][self.number, positions - self.source.first_position]

    def use(self, context: Text, start: int, labels: Text, completion: Completion | None = None) -> Use:
        positions = start - 1 + np.arange(len(labels))
        return Use(self, context, start, self.spot(positions, labels), self.gradient(positions), completion)


@dataclass(frozen=True, eq=False)
class Use:
    """One completion in one backward pass."""

    row: Row
    context: Text  # the tokens before it
    start: int  # in its row
    spot: Spot
    gradient: Tensor
    sampled: Completion | None

    @property
    def completion(self) -> Completion:
        assert self.sampled is not None, "preferences are not sampled"
        return self.sampled

    @property
    def labels(self) -> Text:
        return tuple(self.spot.labels)

    @property
    def fresh(self) -> bool:
        """The weights are still those that sampled it."""
        return self.row.source.state == self.completion.state


def trained_rows(recording: Recording) -> list[Row]:
    """Those of the policy: the network that sampled, or else the first to be stepped."""
    times = [step.time for step in recording.optimiser_steps]
    stepped = {weight for step in recording.optimiser_steps for weight in step.gradients}
    passes = sorted(recording.tokens.trained, key=lambda each: each.time)
    passes = [each for each in passes if each.network & stepped] or passes
    samplers = {each.network for each in recording.tokens.sampling_passes}
    policy = next((each for each in passes if each.network in samplers), next(iter(passes), None))
    passes = _merged([each for each in passes if policy and each.network == policy.network])
    return [
        Row(each, number, backward, bisect_left(times, backward.time))
        for each in passes
        for backward in each.gradients
        for number in range(len(each.tokens))
    ]


def _merged(passes: list[Pass]) -> list[Pass]:
    """A batch may go through twice for one loss, as for an entropy. One row twice may be two completions."""
    alike = defaultdict(list)
    for each in passes:
        key = (each.state, each.tokens.tobytes(), each.hidden.shape, *each.gradients)
        alike[key if min(each.hidden.shape[:2]) > 1 else each].append(each)
    for first, *others in alike.values():
        for other in others:
            for backward, gradient in other.gradients.items():
                total = first.gradients[backward] + gradient
                first.gradients[backward] = total * (total.norm() > SETTING * gradient.norm())
                other.gradients[backward] = torch.zeros_like(gradient)
    return [first for first, *_ in alike.values()]


def in_common(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the start that they share."""
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def is_finite(row: Row) -> bool:
    return bool(row.source.gradients[row.backward].isfinite().all())


def as_sampled(completion: Completion, length: int) -> Spot:
    """The sampler's own states. A token that was put in takes the first one's, and is never judged."""
    first = next(filter(None, completion.draws))
    draws = [draw or first for draw in completion.draws[:length]]
    hidden = torch.stack([draw.source.hidden[draw.row, -1] for draw in draws])
    return Spot(first.source.head, hidden, completion.tokens[:length])


class _Match(NamedTuple):
    """In order of merit."""

    plausible: bool  # what differs from the completion has no gradient
    round: int
    whole: bool
    extent: int
    missing: int
    at: int
    start: int
    length: int
    completion: Completion


class Matching:
    def __init__(self, rows: list[Row], completions: Completions) -> None:
        self.completions = completions
        self.uses: list[Use] = []
        self.altered: list[Row] = []  # a sampled prompt, and then other tokens than were sampled
        self.unknown: list[Row] = []  # no sampled prompt
        self._by_prompt: dict[str, list[tuple[str, Completion]]] = defaultdict(list)
        for each in completions.all:
            # A single padding token cannot be told from a prompt's first, unless padding was seen.
            prompt = each.prompt[completions.pad is None and len(each.prompt) > 2 :]
            self._by_prompt[spelt(prompt)].append((spelt(each.tokens), each))
        drawn = {(d.source, d.row): each for each in completions.all for d in each.stream.draws[:1]}
        sampling = {draw.source for each in completions.all for draw in each.stream.draws}
        for row in rows:
            if row.source not in sampling:
                self._place(row)
            elif completion := drawn.get((row.source, row.number)):
                self.uses.append(_while_sampling(row, completion))

    def _place(self, row: Row) -> None:
        taken: list[_Match] = []
        matches = sorted(self._matches(row), key=lambda each: each[:5], reverse=True)
        for match in matches:
            if match.plausible and match.length and all(_are_apart(match, other) for other in taken):
                taken.append(match)
        for match in taken:
            labels = match.completion.tokens[: match.length]
            self.uses.append(
                row.use(tuple(row.tokens[match.at : match.start]), match.start, labels, match.completion)
            )
        if not taken and row.moved.size:
            (self.altered if matches else self.unknown).append(row)

    def _matches(self, row: Row) -> Iterator[_Match]:
        text = spelt(row.tokens)
        for prompt, completions in self._by_prompt.items():
            at = text.find(prompt)
            while at >= 0:
                start = at + len(prompt)
                for tokens, each in completions:
                    if (
                        each.stream.draws[-1].source.time < row.source.time
                        and start > row.source.first_position
                    ):
                        same = in_common(tokens, text[start:])
                        # The last token need not be given to the network.
                        length = min(len(tokens), same + (start + same == len(text)))
                        whole = length == len(tokens)
                        plausible = whole or not (row.moved >= start + length - 1).any()
                        extent, missing = len(prompt) + length, length - len(tokens)
                        yield _Match(plausible, each.round, whole, extent, missing, at, start, length, each)
                at = text.find(prompt, at + 1)

    def stops_in_masks(self) -> set[int]:
        """Of a sampler that runs past its stop: the token at, or just before, which training always ends."""
        if self.completions.stops:
            return set()
        ends = [
            (use.completion.tokens, int(use.row.moved[-1]) - use.start + 1)
            for use in self.uses
            if use.fresh and use.row.moved.size
        ]
        early = [(tokens, last) for tokens, last in ends if 0 <= last < len(tokens) - 2]
        for beyond in (0, 1):
            for token, count in Counter(tokens[last + beyond] for tokens, last in early).most_common(1):
                always = all(token not in tokens[: last + beyond] for tokens, last in ends)
                if always and count == len(early) > 1:
                    return {token}
        return set()


def _are_apart(one: _Match, other: _Match) -> bool:
    """Packed side by side, or an earlier turn of the same conversation."""
    ends = [each.start + each.length for each in (one, other)]
    earlier_turn = one.whole and one.at == other.at and ends[0] <= other.start
    return (one.whole and (ends[0] <= other.at or ends[1] <= one.at)) or earlier_turn


def _while_sampling(row: Row, completion: Completion) -> Use:
    """The loss was built from the sampler's own passes."""
    spot = as_sampled(completion, len(completion.tokens))
    gradient = torch.zeros_like(spot.hidden)
    for number, draw in enumerate(completion.draws):
        if draw and row.backward in draw.source.gradients:
            gradient[number] = draw.source.gradients[row.backward][draw.row, -1]
    return Use(row, completion.prompt, len(row.tokens), spot, gradient, completion)
