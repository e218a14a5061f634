"""Reads each draw against the logits that it came from, and strings a sampler's steps into streams."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.source import Place
from rlconform.evidence.tokens.log import Draw, Pass, Stream, TokenLog

_LIKELIEST = 5  # tokens whose chances show the temperature
_NEAR_TOP = 8  # a penalty on repeats may reorder so many
_CLEAR_GAP = 0.05  # between two logits; rounding blurs the slope over a smaller one
_PADDED_VOCABULARY = 0.9  # of a head's rows, the fewest that are tokens


class _Picks(NamedTuple):
    tokens: np.ndarray
    coldness: np.ndarray
    left_out: np.ndarray


class Sampling:
    def __init__(self, log: TokenLog) -> None:
        self._log = log
        self._source: Pass | None = None
        self._fed: list[Stream] = []  # one for each row of that pass
        self._live: list[Stream] = []  # those that drew from it
        self._trained = False
        self.round = 0

    def trained(self) -> None:
        self._trained, self._live = True, []

    def drew_from(self, source: Pass | None) -> bool:
        return source is not None and source is self._source

    def picked(
        self, source: Pass, chances: Tensor | None, chosen: Tensor, place: Place, greedy: bool
    ) -> None:
        """`chosen` indexes each row of `chances`, which may be sorted or cut, or else the vocabulary."""
        rows = self._rows(source, chosen.numel())
        picks = None if rows is None else self._read(source, rows, chances, chosen.flatten().cpu())
        if rows is None or picks is None:
            self._log.lost_draws += not greedy
            return
        if not self.drew_from(source):
            self.round += self._trained
            self._source, self._fed, self._trained = source, self._continued(source, place, greedy), False
            self._live = []
            source.hidden = source.hidden[:, -1:].clone()
        for row, token, coldness, left_out in zip(rows.tolist(), *picks, strict=True):
            stream = self._fed[row]
            if stream.draws and stream.draws[-1].source is source:  # one prompt's logits serve a whole group
                stream = self._branch(stream, stream.draws[:-1])
            stream.draws.append(Draw(source, row, int(token), len(stream.fed), coldness, float(left_out)))
            self._live.append(stream)

    def _rows(self, source: Pass, count: int) -> np.ndarray | None:
        rows = len(source.tokens)
        if count % rows == 0:
            return np.arange(rows).repeat(count // rows)
        done = len(self._live) * self.drew_from(source)
        return np.array([done]) if count == 1 and done < rows else None

    def _read(self, source: Pass, rows: np.ndarray, chances: Tensor | None, chosen: Tensor) -> _Picks | None:
        logits = source.head.logits(source.hidden[rows, -1])
        if chances is None:
            unknown = np.full((len(rows), _LIKELIEST - 1), np.nan)
            return _Picks(chosen.numpy(), unknown, np.full(len(rows), -np.inf))
        chances = chances.detach().reshape(len(rows), -1).float().cpu()
        width, vocabulary = chances.shape[1], logits.shape[1]
        if not 1 < width <= vocabulary:
            return None
        top = chances.topk(min(_LIKELIEST, width))
        is_sorted = bool((top.values == chances[:, : top.values.shape[1]]).all())
        if width >= _PADDED_VOCABULARY * vocabulary and not is_sorted:
            logits = logits[:, :width]
            top_logits, tokens = logits.gather(1, top.indices), chosen
            greatest = logits.amax(1)
            belongs = top_logits[:, 0] == greatest
            if not belongs.all():
                belongs = (logits > top_logits[:, :1]).sum(1) < _NEAR_TOP
            left_out = torch.full((len(rows),), -torch.inf)
            if not chances.amin() > 0:
                left_out = logits.masked_fill(chances > 0, -torch.inf).amax(1) - greatest
            coldness = _coldness(top.values, top_logits)
            possible = torch.nn.functional.pad(chances.amax(0) > 0, (0, vocabulary - width))
        else:  # a token's rank among the chances is its rank among the logits
            kept = (chances > 0).sum(1, keepdim=True)
            ranked = logits.topk(min(max(int(kept.max()) + 1, _LIKELIEST), vocabulary))
            ranks = (chances > chances.gather(1, chosen[:, None])).sum(1, keepdim=True)
            tokens = ranked.indices.gather(1, ranks)[:, 0]
            beyond = torch.nn.functional.pad(ranked.values, (0, 1), value=-torch.inf).gather(1, kept)[:, 0]
            left_out = beyond - ranked.values[:, 0]
            coldness = _coldness(top.values, ranked.values[:, : top.values.shape[1]])
            steps = coldness.diff().abs() > 0.01 * coldness[:, 1:].abs()
            belongs = ~(steps.any(1) | (coldness <= 0).any(1))
            possible = torch.ones(vocabulary, dtype=torch.bool)
        if belongs.float().mean() <= 0.5:
            return None
        earlier = self._log.possible
        self._log.possible = possible if earlier is None or len(earlier) != vocabulary else earlier | possible
        return _Picks(tokens.numpy(), coldness.numpy(), left_out.numpy())

    def _continued(self, source: Pass, place: Place, greedy: bool) -> list[Stream]:
        """The stream of each row: one of the last step's, or a new one."""
        rows: list[list[int]] = source.tokens.tolist()
        earlier = self._from_cache(rows) if len(rows[0]) == 1 else self._from_prefixes(rows)
        streams = []
        for row, stream in zip(rows, earlier, strict=True):
            if stream is None:
                stream = Stream(row[:-1], self.round, place, greedy)
                self._log.streams.append(stream)
            streams.append(stream)
        for row, stream in zip(rows, streams, strict=True):
            stream.fed.append(row[-1])
        return streams

    def _from_cache(self, rows: list[list[int]]) -> list[Stream | None]:
        live = self._live
        starts_again = all(
            stream.draws[0].offset == 1 and row == stream.fed[:1]
            for stream, row in zip(live, rows, strict=False)
        )
        if starts_again:
            return [None] * len(rows)
        if len(rows) >= len(live) and len(rows) % len(live) == 0:
            copies = range(len(rows) // len(live))
            return [self._branch(stream, stream.draws) if n else stream for stream in live for n in copies]
        waiting = iter(live)  # the finished rows have been taken out
        return [next((each for each in waiting if each.draws[-1].token == row[0]), None) for row in rows]

    def _from_prefixes(self, rows: list[list[int]]) -> list[Stream | None]:
        """Each row is given again whole, or as much of its end as the model takes."""
        given, waiting = len(rows[0]) - 1, defaultdict(list)
        for stream in self._live:
            waiting[tuple(stream.fed[-given:])].append(stream)
        found: list[Stream | None] = []
        for row in rows:
            alike = waiting[tuple(row[:-1])]
            found.append(next((each for each in alike if each.draws[-1].token == row[-1]), None))
            if found[-1]:
                alike.remove(found[-1])
        if any(found) or len(rows) > 1:  # the others were overruled, as a finished row is by padding
            for number, row in enumerate(rows):
                if not found[number] and (alike := waiting[tuple(row[:-1])]):
                    found[number] = alike.pop(0)
        return found

    def _branch(self, stream: Stream, draws: list[Draw]) -> Stream:
        self._log.streams.append(branch := replace(stream, fed=list(stream.fed), draws=list(draws)))
        return branch


def _coldness(chances: Tensor, logits: Tensor) -> Tensor:
    gaps = logits.diff()
    slopes = (chances.double().log().diff() / gaps).masked_fill(gaps.abs() < _CLEAR_GAP, torch.nan)
    slopes = slopes.masked_fill(chances[:, 1:] < 1e-30, torch.nan)
    return torch.nn.functional.pad(slopes, (0, _LIKELIEST - 1 - slopes.shape[1]), value=torch.nan)
