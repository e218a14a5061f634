"""The record of a language model's run. Logits are not kept, and may never exist: hidden states give them."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.source import Place
from rlconform.evidence.weights import Weight

if TYPE_CHECKING:
    from rlconform.evidence.recording import Backward

Text = tuple[int, ...]
MOST_KEPT = 8192  # of a long evaluation or a supervised warm-up


def spelt(tokens: Iterable[int]) -> str:
    """One character for each token, so that `str.find` can search for them."""
    return "".join(map(chr, tokens))


@dataclass(eq=False)
class Head:
    """A copy of the layer that turns a hidden state into logits."""

    weight: Tensor
    bias: Tensor | None = None
    cap: float = 0.0  # logits are bent by cap·tanh(z / cap)

    def logits(self, hidden: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        logits = hidden @ self.weight[columns].to(hidden.dtype).T
        if self.bias is not None:
            logits += self.bias[columns]
        return self.cap * torch.tanh(logits / self.cap) if self.cap else logits


@dataclass(eq=False)
class Pass:
    """Rows of tokens through one network, as far as its head."""

    time: int
    place: Place
    tokens: np.ndarray  # (rows, positions)
    hidden: Tensor  # (rows, positions, width), of the last positions if the others were left out
    head: Head
    network: frozenset[Weight]
    state: int  # the same for equal weights, whichever network holds them
    updates: int  # optimiser steps before it
    dropout: bool  # was asked for, and left off
    differentiable: bool
    gradients: dict[Backward, Tensor] = field(default_factory=dict)  # of a loss, at `hidden`

    @property
    def first_position(self) -> int:
        return self.tokens.shape[1] - self.hidden.shape[1]


@dataclass(frozen=True)
class Draw:
    """One token, drawn from the logits at the end of one row of a pass."""

    source: Pass
    row: int
    token: int
    offset: int  # where it belongs in its stream
    coldness: np.ndarray  # 1/τ, as each gap between the likeliest tokens shows it; NaN where none does
    left_out: float  # the logit of the likeliest token that had no chance, less the greatest


@dataclass(eq=False)
class Stream:
    """One row of a sampler: the tokens that it was fed, and those that it drew."""

    fed: list[int]
    round: int  # sampling and training take turns
    place: Place
    greedy: bool
    draws: list[Draw] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    """One number that a function gave one completion."""

    source: str  # the function, and which of its results
    place: Place
    stream: Stream
    value: float
    context: tuple[Hashable, ...] = ()  # its other arguments for this row
    by_order: bool = False  # nothing but the order of the calls ties it to its stream
    outer: bool = False  # made from other scores


@dataclass(eq=False)
class TokenLog:
    passes: deque[Pass] = field(
        default_factory=lambda: deque(maxlen=MOST_KEPT)
    )  # that nothing was drawn from
    streams: deque[Stream] = field(default_factory=lambda: deque(maxlen=MOST_KEPT))
    scores: list[Score] = field(default_factory=list)
    possible: Tensor | None = None  # the tokens that had a chance in some draw
    limits: dict[float, None] = field(default_factory=dict)  # numbers at which a loss clamped something
    factors: dict[float, None] = field(default_factory=dict)  # a clip may be written as (1 + ε)·A too
    places: dict[str, Place] = field(default_factory=dict)  # of a "clip", a "reduction" and a "deviation"
    preferences: set[tuple[Text, Text]] = field(default_factory=set)  # (chosen, rejected), where known
    supervised_steps: int = 0  # they only made given tokens likelier, and are not kept
    has_values: bool = False  # a network with one output for each token is trained too
    lost_draws: int = 0  # they followed a pass, and did not come from its last logits

    @property
    def sampling_passes(self) -> list[Pass]:
        return list(dict.fromkeys(draw.source for stream in self.streams for draw in stream.draws))

    @property
    def trained(self) -> list[Pass]:
        return [each for each in (*self.passes, *self.sampling_passes) if each.gradients]
