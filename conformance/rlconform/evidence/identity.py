"""Tells which observation each row of a pass is: by its bytes, by its provenance, or by the nearest one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from rlconform.evidence.catalogue import EMPTY, UNNAMED, as_keys
from rlconform.evidence.experience import Experience
from rlconform.evidence.graph import Call, Input
from rlconform.evidence.hindsight import Hindsight

UNKNOWN = -1  # the row could not be identified
INVENTED = -2  # no environment emitted the row
_WIDE = 8  # dimensions that keep thousands of observations apart under drifting normalisation
_AT_ONCE = 2  # among the forms of normalised observations
_CACHED = 1 << 17  # distances that are computed at once, so that they stay in the processor's cache
_FEWEST_AT_ONCE = 16  # rows
_FEWEST_TO_REFINE = 16  # rows, to fit a scale and a shift to each column
_NEAR_TO_FAR = 0.4  # a match must be this much nearer than the runner-up


@dataclass(frozen=True)
class Columns:
    """Some columns of a call's input."""

    entry: Input
    span: slice

    def of(self, values: np.ndarray) -> np.ndarray:
        """These columns of an array shaped like the input, as (rows, columns)."""
        return _matrix(self.entry, values)[:, self.span]

    @property
    def value(self) -> np.ndarray:
        return self.of(self.entry.ref.value).astype(float)


@dataclass(frozen=True)
class Rows:
    obs: np.ndarray  # each row's observation, UNKNOWN or INVENTED
    exact: bool  # it was given as it was emitted
    source: Columns  # the observation as the network saw it
    extra: Columns | None  # the columns beside the observation: an action
    traced: bool = False  # it is known by its provenance
    gathered: np.ndarray | None = None  # its rows, where they entered in another order or in several pieces
    goals: np.ndarray | None = None  # of each row whose goal was replaced, a number for the new one; else 0

    @property
    def sure(self) -> bool:
        """Identification by nearness may err on a few rows."""
        return self.exact or self.traced

    @property
    def entry(self) -> Input:
        return self.source.entry

    @property
    def seen(self) -> np.ndarray:
        return self.source.value if self.gathered is None else self.gathered


def _unknown_share(rows: Rows) -> float:
    """Of the rows that are not empty."""
    if (rows.obs >= 0).all():
        return 0.0  # the usual case, for which `seen` need not be copied
    filled = rows.seen.any(1)
    return float((rows.obs[filled] < 0).sum() / max(1, filled.sum()))


def _matrix(entry: Input, values: np.ndarray) -> np.ndarray:
    if entry.member_axis is not None and values.ndim > 1:
        values = values.take(0, axis=entry.member_axis)
    return values.reshape(-1, values.shape[-1] if values.ndim else 1)


class Identifier:
    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        self._width = experience.observations.shape[1]
        self._transformed: dict[bytes, int] = {}
        self._rows: dict[tuple[tuple[Input, ...], int], Rows | None] = {}
        self._form = _AT_ONCE * bool((experience.time[:1] < 0).any())  # as a dataset's are

    @property
    def narrow(self) -> bool:
        return self._width < _WIDE

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        return {key: i for i, key in enumerate(as_keys(self._experience.observations))}

    @cached_property
    def _hindsight(self) -> Hindsight:
        return Hindsight(self._experience)

    def rows(self, call: Call) -> Rows | None:
        key = call.inputs, call.head.value.size // call.width
        if key not in self._rows:
            self._rows[key] = self._read(call) if len(self._experience.observations) else None
        return self._rows[key]

    def _read(self, call: Call) -> Rows | None:
        form, traced = self._experience.form, self._traced(call)
        if form and (form.states or any(part.kind == "picture" for part in form.parts)):
            return traced
        if not traced and (regrouped := self._regrouped(call)):
            return regrouped
        found = self._by_values(call, exact=True)
        # A normaliser may let its first few observations through.
        if found and _unknown_share(found) > (0 if self._transformed else 0.5):
            altered = (
                traced if traced and _unknown_share(traced) <= 0.5 else self._by_values(call, exact=False)
            )
            if altered and _unknown_share(altered) <= 0.5:
                return altered
        if found and traced and len(found.obs) == len(traced.obs):
            both = (found.obs >= 0) & (traced.obs >= 0)
            return found if (found.obs == traced.obs)[both].all() else traced
        return traced or found or self._by_values(call, exact=False) or self._empty(call)

    def _empty(self, call: Call) -> Rows | None:
        """A batch of nothing but zeros, as from a replay's unfilled slots."""
        for seen, extra in self._readings(call.inputs) if len(call.outputs) > self._environments else ():
            values = seen.of(seen.entry.ref.value).astype(np.float32)
            if len(values) == len(call.outputs) and not values.any():
                return Rows(self._exactly(values), True, seen, extra)
        return None

    def _by_values(self, call: Call, *, exact: bool) -> Rows | None:
        found = []
        for seen, extra in self._readings(call.inputs):
            values = np.ascontiguousarray(seen.of(seen.entry.ref.value), dtype=np.float32)
            if len(values) != len(call.outputs):
                continue
            obs = self._exactly(values) if exact else self._nearly(values, call.head.time)
            rows = Rows(obs, exact, seen, extra)
            if exact and (obs >= 0).any() and (obs < 0).any():
                rows = replace(rows, goals=self._hindsight.restore(values, obs))
            if (obs >= 0).any():
                obs[(obs >= 0) & self._experience.repeated[obs.clip(0)]] = UNKNOWN
                found.append(rows)
        # Of stacked frames, the newest is the row's observation.
        return max(found, key=lambda rows: rows.obs.mean(), default=None)

    def _traced(self, call: Call) -> Rows | None:
        experience, rows = self._experience, self._as_given(call)
        if (
            rows is None
            or call.serials is None
            or not ((obs := experience.named_by(call.serials)) >= 0).any()
        ):
            return None
        obs[(call.serials == EMPTY) & experience.complete] = INVENTED
        rows = replace(rows, obs=obs, traced=True)
        return replace(rows, exact=self._as_emitted(rows))

    def _regrouped(self, call: Call) -> Rows | None:
        """Of normalised sequences, whose rows leave a network in another order than they entered it."""
        rows = self._as_given(call)
        if rows is None or rows.gathered is None or rows.gathered.shape[1] != self._width:
            return None
        filled, obs = rows.gathered.any(1), np.full(len(rows.gathered), UNKNOWN)
        if filled.any():
            obs[filled] = self._nearly(rows.gathered[filled].astype(np.float32), call.head.time)
        return replace(rows, obs=obs) if (obs >= 0).any() else None

    def _as_given(self, call: Call) -> Rows | None:
        """What entered the network for each row of its output."""
        carriers = [Columns(e, e.columns or slice(None)) for e in call.inputs if e.serials is not None]
        if call.serials is None or not carriers:
            return None
        rows = Rows(call.serials, False, carriers[0], self._action_among(call.inputs))
        if np.array_equal(rows.entry.serials, call.serials):  # type: ignore[arg-type]
            return rows
        alike = [
            each for each in carriers if each.entry.ref.layout.shape[-1] == rows.entry.ref.layout.shape[-1]
        ]
        serials = np.concatenate([np.asarray(each.entry.serials) for each in alike])
        ranked = np.argsort(serials)
        order = ranked[np.searchsorted(serials[ranked], call.serials).clip(max=len(ranked) - 1)]
        return replace(rows, gathered=np.concatenate([each.value for each in alike])[order])

    def _as_emitted(self, rows: Rows) -> bool:
        form, row = self._experience.form, int(rows.obs.argmax())
        assert form is not None
        emitted = self._experience.observations[rows.obs[row]]
        if not rows.entry.sampled:
            return bool(np.isin(rows.seen[row].astype(np.float32), [0, *emitted]).all())
        pictures = [np.ptp(emitted[part.span]) for part in form.parts if part.kind == "picture"]
        return not pictures or bool(2 * abs(np.ptp(rows.source.value) / pictures[0] - 1) < 1)

    def _action_among(self, inputs: tuple[Input, ...], *, unnamed: bool = False) -> Columns | None:
        """What is given beside the observation; of several things, the last that is as wide as an action."""
        beside = []
        for entry in inputs:
            width = entry.ref.layout.shape[-1:] or (1,)
            if entry.serials is None or (unnamed and entry.serials.min() >= UNNAMED):
                beside.append((width[0], Columns(entry, slice(None))))
            elif (own := entry.columns) is not None:
                span = slice(own.stop, width[0]) if own.stop < width[0] else slice(0, own.start)
                beside.append((span.stop - span.start, Columns(entry, span)))
        fitting = [pair for pair in beside if pair[0] == self._experience.action.shape[1]]
        return (fitting or beside)[-1][1] if beside else None

    def _readings(self, inputs: tuple[Input, ...]) -> Iterator[tuple[Columns, Columns | None]]:
        """The places where an observation may lie, each with what is left beside it."""
        size = self._width
        for entry in inputs:
            width = _matrix(entry, entry.ref.value).shape[1]
            others = tuple(other for other in inputs if other is not entry)
            first, last = Columns(entry, slice(0, size)), Columns(entry, slice(width - size, width))
            if width == size:
                yield first, self._action_among(others, unnamed=True)
            elif width > size:
                yield from self._beside_action(entry, width, first, last)

    def _beside_action(
        self, entry: Input, width: int, first: Columns, last: Columns
    ) -> Iterator[tuple[Columns, Columns | None]]:
        """A wider input holds stacked frames, an action before or after, or both."""
        size, columns = self._width, self._experience.action.shape[1]
        beside = columns if width > columns and (width - columns) % size == 0 else width % size
        frames = width - beside
        yield first, Columns(entry, slice(frames, width)) if beside else None
        yield last, Columns(entry, slice(0, beside)) if beside else None
        if beside and frames > size:
            yield Columns(entry, slice(frames - size, frames)), Columns(entry, slice(frames, width))

    def _exactly(self, values: np.ndarray) -> np.ndarray:
        absent = INVENTED if self._experience.complete else UNKNOWN
        return np.fromiter(map(self._ids.get, as_keys(values), repeat(absent)), dtype=int)

    def _nearly(self, values: np.ndarray, time: int) -> np.ndarray:
        keys = [row.tobytes() for row in values]
        obs = np.array([self._transformed.get(key, UNKNOWN) for key in keys], dtype=int)
        obs = np.maximum(obs, self._exactly(values)) if self._transformed else obs
        # In a long episode, a pass on next observations is new in its last row alone.
        if ((obs < 0).mean() > 0.1 or (obs[-1:] < 0).any()) and np.isfinite(values).all():
            obs = np.where(obs < 0, self._search(values.astype(float), time), obs)
            if (obs < 0).mean() > 0.5:
                return np.full(len(values), UNKNOWN)
            self._transformed.update((key, i) for key, i in zip(keys, obs, strict=True) if i >= 0)
        return obs

    def _search(self, values: np.ndarray, time: int) -> np.ndarray:
        """Match rows against the observations emitted by `time`, in each of their usual normalised forms."""
        experience = self._experience
        steps = int(np.searchsorted(experience.time, time))
        emitted = experience.next_obs[steps] if steps < len(experience.time) else len(experience.observations)
        # A few rows between two steps are the latest observations: the policy is acting on them.
        if len(values) <= self._environments and not experience.time[0] < 0:
            found = self._among(values, max(0, emitted - 4 * self._environments), emitted, acting=True)
            if len(values) < _FEWEST_TO_REFINE or (found >= 0).mean() > 0.5:
                return found  # otherwise they may be a minibatch that is no larger
        return self._among(values, 0, emitted, acting=False)

    def _among(self, values: np.ndarray, start: int, emitted: int, *, acting: bool) -> np.ndarray:
        best = np.full(len(values), UNKNOWN)
        for form in np.roll(np.arange(len(self._forms)), -self._form):
            known = self._forms[form][start:emitted]
            found = _match(values, known, refine=not acting)
            # A normaliser turns its first observation into zeros, and that need not be the first one emitted.
            found[np.isin(found, np.flatnonzero(~known.any(1)))] = UNKNOWN
            if acting and len(set(found[found >= 0])) < len(np.unique(values[found >= 0], axis=0)):
                continue  # unlike rows are not one observation
            if (found >= 0).sum() > (best >= 0).sum():
                best, self._form = np.where(found >= 0, found + start, UNKNOWN), int(form)
            if (best >= 0).mean() > 0.9:
                break
        return best

    @cached_property
    def _environments(self) -> int:
        return len(np.unique(self._experience.emitter))

    @cached_property
    def _forms(self) -> list[np.ndarray]:
        """Observations standardised by running statistics (of each environment, or of all), and at once."""
        raw, emitter = self._experience.observations.astype(float), self._experience.emitter
        each = np.empty_like(raw)
        for env in np.unique(emitter):
            each[emitter == env] = _running_standard(raw[emitter == env])
        return [each, _running_standard(raw), (raw - raw.mean(0)) / (raw.std(0) + 1e-8), raw]


def _running_standard(values: np.ndarray) -> np.ndarray:
    count = np.arange(1, len(values) + 1)[:, None]
    mean = values.cumsum(0) / count
    return (values - mean) / np.sqrt((np.square(values).cumsum(0) / count - mean**2).clip(0) + 1e-4)


def _match(values: np.ndarray, known: np.ndarray, *, refine: bool) -> np.ndarray:
    """Each row's position in `known`, where one is clearly nearest."""
    if len(known) < 2:
        return np.full(len(values), UNKNOWN)
    found = _nearest(values, known)
    if refine and len(values) >= _FEWEST_TO_REFINE and (found < 0).any():
        # One scale and shift per column may lie between the two: start from the moments, then fit it.
        moved = (values - values.mean(0)) / (values.std(0) + 1e-12) * known.std(0) + known.mean(0)
        for start in (values, moved):
            guess = _nearest(start, known, ratio=0.8)
            for _ in range(4):
                if (guess >= 0).sum() < 8:
                    break
                x, y = values[guess >= 0], known[guess[guess >= 0]]
                slope = ((x - x.mean(0)) * y).sum(0) / (np.square(x - x.mean(0)).sum(0) + 1e-12)
                start = (values - x.mean(0)) * slope + y.mean(0)
                guess = _nearest(start, known, ratio=0.8)
            refined = _nearest(start, known)
            if (refined >= 0).sum() > (found >= 0).sum():
                found = refined
            if (found >= 0).mean() > 0.9:
                break
    # In few dimensions, some rows pass for a neighbour by chance unless nearly all are matched.
    trusted = not refine or values.shape[1] >= _WIDE or (found >= 0).mean() > 0.97
    return found if trusted else np.full(len(values), UNKNOWN)


def _nearest(values: np.ndarray, known: np.ndarray, ratio: float = _NEAR_TO_FAR) -> np.ndarray:
    known = np.hstack([known, np.square(known).sum(1, keepdims=True)])
    found = []
    for chunk in np.array_split(values, 1 + len(values) // max(_FEWEST_AT_ONCE, _CACHED // len(known))):
        squares = np.hstack([-2 * chunk, np.ones((len(chunk), 1))]) @ known.T  # less the row's own length
        nearest, each, own = squares.argmin(1), np.arange(len(chunk)), np.square(chunk).sum(1)
        first = squares[each, nearest] + own
        squares[each, nearest] = np.inf
        clear = (first < ratio**2 * (squares.min(1) + own)) & (first < 0.25 * values.shape[1])
        found.append(np.where(clear, nearest, UNKNOWN))
    return np.concatenate(found)
