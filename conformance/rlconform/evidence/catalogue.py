"""Recognises, while a run goes on, the observations in a tensor. Each is named by its serial in the log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlconform.evidence import observations
from rlconform.evidence.observations import Form, Part

if TYPE_CHECKING:
    from rlconform.evidence.experience import LogEntry

# Where serials are merged the greatest wins, so the first of these gives way and the others prevail.
SILENT = -1  # the row says nothing of where it is from
UNNAMED = 2**40  # from here on: rows as wide as an observation, which the judge may yet identify
EMPTY = 2**62  # it is all zeros
FOREIGN = EMPTY + 1  # it is none of the observations, or parts of several

WHOLE = -1  # in place of a part's number
_UNSURE = -3
_MIXED = -2  # the rows are of several parts
_EXCERPT = -4  # from here down: some of an observation's numbers, the others being dropped or zeroed
_SEARCHES = 3  # for an excerpt of each width
_SEARCHED = 1 << 15  # entries
_TRIED_FIRST = 16  # rows, before all of a tensor's are looked up
_FEWEST_BITS = 24  # with fewer, chance makes one part equal another observation's
_MOST_ROWS = 1 << 19
_FEWEST_IN_ORDER = 16  # states, which chance does not put in the order of the log
_LATEST = 4  # entries of each environment, among which lies a state that is acted on or valued

Found = tuple[np.ndarray, int]  # serials, with one axis for each of the tensor's, and the part


class Catalogue:
    def __init__(self, entries: Sequence[LogEntry]) -> None:
        self._entries = entries
        self.form: Form | None = None
        self._tables: dict[int, dict[bytes, int]] = {}
        self._widths: dict[int, list[int]] = {}  # the parts that have each
        self._pictures: list[int] = []
        self._excerpts: dict[int, np.ndarray] = {}  # for each column, the observation's; −1 for a zero
        self._searches: Counter[int] = Counter()
        self._learned = -1  # the newest observation whose altered form is known
        self._environments = 1
        self._unnamed = UNNAMED

    def expect(self, form: Form) -> None:
        if self.form and self.form.width == form.width:
            return
        self.form, self._widths, self._excerpts = form, {}, {}
        self._pictures = [n for n, part in enumerate(form.parts) if part.kind == "picture"]
        numbers = {n: part for n, part in enumerate(form.parts) if part.kind == "numbers"}
        vectors = {n: part.span for n, part in numbers.items() if part.bits >= _FEWEST_BITS}
        if len(numbers) == len(form.parts) > 1 and sum(part.bits for part in form.parts) >= _FEWEST_BITS:
            vectors[WHOLE] = slice(0, form.width)
        for number, span in vectors.items():
            self._widths.setdefault(span.stop - span.start, []).append(number)
        self._tables = {number: {} for number in (*self._pictures, *vectors, *[0] * bool(form.states))}

    def add(self, entry: LogEntry) -> None:
        self._environments = max(self._environments, entry.env + 1)
        for table, key in self._keys(entry):
            table[key] = SILENT if key in table else entry.serial

    def remove(self, entry: LogEntry) -> None:
        for table, key in self._keys(entry):
            if table.get(key) == entry.serial:
                del table[key]

    def _keys(self, entry: LogEntry) -> Iterator[tuple[dict[bytes, int], bytes]]:
        if self.form is None or len(entry.next_obs) != 4 * self.form.width:
            return
        for number, table in self._tables.items():
            if number in self._excerpts:
                yield table, self._excerpt(entry, number)
                continue
            span = slice(0, self.form.width) if number == WHOLE else self.form.parts[number].span
            key = entry.next_obs[4 * span.start : 4 * span.stop]
            if number in self._pictures:
                key = self._shades(np.frombuffer(key, np.float32), self.form.parts[number]).tobytes()
            yield table, key

    def _excerpt(self, entry: LogEntry, number: int) -> bytes:
        return np.frombuffer(entry.next_obs + bytes(4), np.float32)[self._excerpts[number]].tobytes()

    def learn(self, rows: np.ndarray, serials: np.ndarray, part: int) -> None:
        """The newest observations as a normaliser left them, since a buffer may store those."""
        new = (serials > self._learned) & (serials < UNNAMED) & rows.any(1)
        if new.any() and part in self._widths.get(rows.shape[1], ()):
            self._learned = int(serials[new].max())
            for key, serial in zip(as_keys(rows[new].astype(np.float32)), serials[new].tolist(), strict=True):
                self._tables[part].setdefault(key, serial)

    def are_as_emitted(self, rows: Tensor, serials: np.ndarray) -> bool:
        back = serials - self._entries[-1].serial - 1
        if not (self._widths and ((-len(self._entries) <= back) & (back < 0)).all()):
            return False
        return _numbers(rows).tobytes() == b"".join(self._entries[n].next_obs for n in back.tolist())

    # Vectors and pictures

    def find(self, tensor: Tensor) -> Found | None:
        shape = tuple(tensor.shape)
        if self._pictures and observations.looks_like_picture(shape) and (found := self._planes(tensor)):
            return found
        for axes in range(1, min(len(shape), 3) + 1):
            width = prod(shape[-axes:])
            if width in self._widths and 0 < tensor.numel() <= width * _MOST_ROWS:
                orders = [tensor] + [tensor.movedim(-3, -1) for _ in range(axes == 3)]
                for rows in (_numbers(each).reshape(-1, width) for each in orders):
                    if found := self._vectors(rows):
                        return found[0].reshape(*shape[:-axes], *[1] * axes), found[1]
        return None

    def find_excerpt(self, tensor: Tensor) -> Found | None:
        """Learn which numbers a network is given of an observation, as where velocities are hidden."""
        form, width = self.form, tensor.shape[-1] if tensor.ndim else 0
        if not form or not 0 < width <= form.width or not tensor.is_floating_point() or not tensor.numel():
            return None
        self._searches[width] += 1
        if self._searches[width] > _SEARCHES or not self._widths:
            return None
        row = _numbers(tensor).reshape(-1, width)[0]
        whole = [entry for entry in self._entries if len(entry.next_obs) == 4 * form.width]
        known = np.frombuffer(b"".join(entry.next_obs for entry in whole[-_SEARCHED:]), np.float32)
        places = [np.flatnonzero(known == value) for value in row[row != 0][:1]]
        if not places or len(places[0]) != 1:
            return None
        obs = known.reshape(-1, form.width)[places[0][0] // form.width]
        equal = (row[:, None] == obs) & (row[:, None] != 0)
        if (equal.any(1) != (row != 0)).any() or np.array_equal(row, obs):
            return None
        number = _EXCERPT - len(self._excerpts)
        self._excerpts[number] = np.where(row != 0, equal.argmax(1), -1)
        self._tables[number] = {self._excerpt(entry, number): entry.serial for entry in whole}
        self._widths.setdefault(width, []).append(number)
        return self.find(tensor)

    def number(self, tensor: Tensor) -> Found | None:
        """Rows that may be observations which were normalised outside torch."""
        if self.form is None or tensor.shape[-1:] != (self.form.width,) or not tensor.is_floating_point():
            return None
        filled = _numbers(tensor).any(-1, keepdims=True)
        self._unnamed += filled.size
        serials = np.arange(self._unnamed - filled.size, self._unnamed).reshape(filled.shape)
        return np.where(filled, serials, EMPTY), _UNSURE

    def _vectors(self, rows: np.ndarray) -> Found | None:
        rows = rows + np.float32(0) if self._excerpts else rows  # a mask leaves negative zeros
        some = as_keys(rows[:: 1 + len(rows) // _TRIED_FIRST])
        parts = [
            part
            for part in self._widths[rows.shape[1]]
            if any(self._tables[part].get(key, SILENT) >= 0 for key in some)
        ]
        if not parts:
            return None
        keys = as_keys(rows)
        serials = np.min([[self._tables[part].get(key, FOREIGN) for key in keys] for part in parts], axis=0)
        serials[(serials == FOREIGN) & ~rows.any(1)] = EMPTY
        return serials, parts[0] if len(parts) == 1 else _MIXED

    def _planes(self, tensor: Tensor) -> Found | None:
        assert self.form is not None
        last = observations.channels_last(tuple(tensor.shape))
        centres = _numbers(observations.fields(tensor, last))
        for part in self._pictures if centres.size <= _MOST_ROWS * centres.shape[-1] else ():
            shades = self._shades(centres, self.form.parts[part]).reshape(-1, centres.shape[-1])
            serials = np.array([self._tables[part].get(key, FOREIGN) for key in as_keys(shades)])
            serials[~shades.any(1)] = SILENT  # such as the frames before an episode's first
            if ((serials >= 0) & (serials < EMPTY)).any():
                serials = serials.reshape(centres.shape[:-1])
                return (serials.max(-1)[..., None, None, None] if last else serials[..., None, None]), part
        return None

    @staticmethod
    def _shades(centres: np.ndarray, part: Part) -> np.ndarray:
        assert isinstance(part.space, spaces.Box)
        return observations.shades(centres, observations.steps_of(part.space))

    # Discrete states, which come again, so that most are known only by their order

    def find_states(self, tensor: Tensor, *, entering: bool) -> Found | None:
        """Of a tensor that is `entering` a network, or that rows are picked from."""
        space = self.form.states if self.form else None
        if space is None or not 0 < tensor.numel() <= _MOST_ROWS * int(space.n):
            return None
        values, shape = _numbers(tensor), tuple(tensor.shape)
        if shape[-1:] == (space.n,) and (values.max(-1) == 1).all() and (values.sum(-1) == 1).all():
            states, shape = values.argmax(-1).ravel() + space.start, (*shape[:-1], 1)
        elif tensor.numel() <= _MOST_ROWS:
            states = values.ravel()
        else:
            return None
        keys = as_keys(states.astype(np.float32)[:, None])
        serials = self._in_order(keys) if entering or len(keys) >= _FEWEST_IN_ORDER else None
        if serials is None and entering:
            serials = [self._tables[0].get(key, SILENT) for key in keys]
        return (np.reshape(serials, shape), 0) if serials and max(serials) >= 0 else None

    def _in_order(self, keys: list[bytes]) -> list[int] | None:
        latest = list(islice(reversed(self._entries), 2 * len(keys) + _LATEST * self._environments))[::-1]
        if len(keys) == 1:
            recent = reversed(latest[-_LATEST * self._environments :])
            return next(([entry.serial] for entry in recent if entry.next_obs == keys[0]), None)
        held: dict[int, LogEntry] = {}
        steps = []
        for entry in latest:
            if entry.action is not None and entry.env in held:
                steps.append((held[entry.env], entry))
            held[entry.env] = entry
        orders = [[held[env] for env in sorted(held)][: len(keys)], [held[env] for env in held][-len(keys) :]]
        for rollout in (steps[-len(keys) :], sorted(steps[-len(keys) :], key=lambda step: step[1].env)):
            orders += map(list, zip(*rollout, strict=True))
        matching = (order for order in orders if [entry.next_obs for entry in order] == keys)
        return next(([entry.serial for entry in order] for order in matching), None)


def _numbers(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().to(torch.float32).numpy(force=True))


def as_keys(rows: np.ndarray) -> list[bytes]:
    rows = np.ascontiguousarray(rows)
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
