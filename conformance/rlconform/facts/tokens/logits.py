"""Log-probabilities and their gradients, in float64, from recorded hidden states."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.tokens.log import Head

_NEGLIGIBLE = 28.0  # nats below the likeliest token; a whole vocabulary of such has a chance of 1e-7
_MOST_LOGITS = 1 << 22  # at once


class Spot(NamedTuple):
    """Some positions of one row."""

    head: Head
    hidden: Tensor  # (positions, width)
    labels: Sequence[int]  # the token that each one scores


class Reading(NamedTuple):
    log_prob: np.ndarray
    entropy: np.ndarray
    of_log_prob: np.ndarray  # its gradient at the hidden state
    of_entropy: np.ndarray
    reach: np.ndarray  # the length that `of_log_prob` would have if the token were unlikely


class Scored:
    """The tokens of many spots, end to end. `banned` are kept out of every softmax."""

    def __init__(self, spots: Sequence[Spot], banned: Sequence[int] = ()) -> None:
        self._spots, self._banned = spots, list(banned)
        self._readings: dict[float, Reading] = {}

    def at(self, temperature: float) -> Reading:
        if temperature not in self._readings:
            parts = [_read(*chunk, temperature) for _, chunk in self._chunks]
            order = np.argsort(np.concatenate([places for places, _ in self._chunks]))
            self._readings[temperature] = Reading(
                *(torch.cat(columns).numpy()[order] for columns in zip(*parts, strict=True))
            )
        return self._readings[temperature]

    @cached_property
    def _chunks(self) -> list[tuple[np.ndarray, tuple[Head, Tensor, Tensor, Tensor]]]:
        """Positions that share a head, with the tokens that have any chance there."""
        ends = np.cumsum([len(spot.labels) for spot in self._spots])
        by_head = defaultdict(list)
        for spot, end in zip(self._spots, ends, strict=True):
            by_head[id(spot.head.weight), id(spot.head.bias)].append(
                (spot, np.arange(end - len(spot.labels), end))
            )
        chunks = []
        for members in by_head.values():
            head, places = members[0][0].head, np.concatenate([places for _, places in members])
            hidden = torch.cat([spot.hidden for spot, _ in members])
            labels = torch.tensor([label for spot, _ in members for label in spot.labels], dtype=torch.long)
            for rows in torch.arange(len(labels)).split(max(1, _MOST_LOGITS // len(head.weight))):
                logits = head.logits(hidden[rows])
                likely = (logits - logits.amax(1, keepdim=True)).amax(0) > -_NEGLIGIBLE
                likely[self._banned] = False
                known = labels[rows].clamp(max=len(head.weight) - 1)
                chunks.append(
                    (places[rows.numpy()], (head, hidden[rows].double(), known, likely.nonzero()[:, 0]))
                )
        return chunks


def _read(head: Head, hidden: Tensor, labels: Tensor, columns: Tensor, temperature: float) -> list[Tensor]:
    def slope(logits: Tensor) -> Tensor:
        return (1 - (logits / head.cap).square() if head.cap else torch.ones(())) / temperature

    logits, own = head.logits(hidden, columns), head.logits(hidden, labels).diagonal()
    total = (logits / temperature).logsumexp(1, keepdim=True)
    log_chances = logits / temperature - total
    chances, weight = log_chances.exp(), head.weight[columns].double()
    entropy = -(chances * log_chances).sum(1, keepdim=True)
    towards = slope(own[:, None]) * head.weight[labels].double()
    return [
        own / temperature - total[:, 0],
        entropy[:, 0],
        towards - (chances * slope(logits)) @ weight,
        -(chances * (log_chances + entropy) * slope(logits)) @ weight,
        towards.norm(dim=1),
    ]


def label_of(head: Head, hidden: Tensor, gradient: Tensor) -> int:
    """The token that a gradient is about, where the network was never given it."""
    towards = head.weight - head.logits(hidden[None]).softmax(-1) @ head.weight
    return int(((towards @ gradient).abs() / towards.norm(dim=1).clamp(min=1e-12)).argmax())
