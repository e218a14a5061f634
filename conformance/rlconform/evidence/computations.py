"""Which line first computed each number, between the first rollout and its training.

Advantages are made from stored values, often in NumPy, where the tape cannot follow. This only locates a
fault: no verdict rests on it.
"""

import dis
import inspect
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from rlconform.evidence.source import Line, is_subjects
from rlconform.evidence.torch_internals import has_storage
from rlconform.own_errors import Guard

_MOST_VISITS = 256  # of one line
_LARGEST = 1 << 16  # elements
_FEWEST_MATCHES = 3
_ASIDE = 4  # tolerances; numbers so far off are matched only by chance
_LEAST_SHARE = 0.05  # of the numbers sought; a long loop is followed only for a while


class Computations:
    def __init__(self) -> None:
        self.by_line: dict[Line, list[np.ndarray]] = defaultdict(list)  # in the order of their first runs

    def line_of(self, values: np.ndarray, tolerance: float) -> Line | None:
        """The first to have made more of these numbers than chance would."""
        values = np.unique(values[np.abs(values) > tolerance])
        for line, parts in self.by_line.items():
            made = np.sort(np.concatenate(parts))
            matches, *by_chance = (
                (np.searchsorted(made, sought + tolerance) > np.searchsorted(made, sought - tolerance)).sum()
                for sought in (values + step * _ASIDE * tolerance for step in (0, -3, -2, -1, 1, 2, 3))
            )
            if matches >= max(_LEAST_SHARE * len(values), _FEWEST_MATCHES + _ASIDE * np.mean(by_chance)):
                return line
        return None


class Tracer:
    """Follows the subject's arithmetic lines: each at its first run, and in loops between two steps."""

    def __init__(
        self, into: Computations, untaped: Callable[[], AbstractContextManager], guard: Guard
    ) -> None:
        self._into, self._untaped = into, untaped
        self._on_line: Any = guard(self._line)
        self._on = self._over = self._past_round_count = False
        self._thread: int | None = None  # once it has started
        self._visits: Counter[Line] = Counter()
        self._since_step: set[Line] = set()
        self._running: dict[FrameType, Line] = {}
        self._latest: dict[tuple[str, int], np.ndarray] = {}

    def start(self) -> None:
        """A debugger or a coverage tool keeps its place."""
        if not (self._on or self._over or sys.gettrace()):
            self._on, self._thread = True, threading.get_ident()
            sys.settrace(self._enter)
            for frame in _stack():
                frame.f_trace = self._enter(frame)

    def stop(self) -> None:
        self._pause()
        self._over = True

    def _pause(self) -> None:
        if self._on and sys.gettrace() == self._enter:
            sys.settrace(None)
            for frame in _stack():
                frame.f_trace = None
        self._on = False
        self._running.clear()

    def stepped(self, steps: int, ended: bool, sparingly: bool) -> None:
        """Tracing halves Python's speed, so a long rollout is traced only where it may end.

        That is at a round count of steps, or at the first end of an episode after one.
        """
        self._since_step.clear()
        if sparingly and threading.get_ident() == self._thread:
            at_round_count = steps % 32 == 0 or steps % 50 == 0
            (self.start if at_round_count or (ended and self._past_round_count) else self._pause)()
            self._past_round_count = at_round_count or (self._past_round_count and not ended)

    def _enter(self, frame: FrameType, *_: Any) -> Any:
        return self._on_line if is_subjects(frame.f_code.co_filename) and _results(frame.f_code) else None

    def _line(self, frame: FrameType, event: str, _: Any) -> Any:
        if finished := self._running.pop(frame, None):
            self._note(frame, finished)
        if event == "line" and self._on and frame.f_lineno in _results(frame.f_code):
            line = Line(frame.f_code.co_filename, frame.f_lineno)
            if self._visits[line] < (_MOST_VISITS if line in self._since_step else 1):
                self._visits[line] += 1
                self._running[frame] = line
            self._since_step.add(line)
        return self._on_line

    def _note(self, frame: FrameType, line: Line) -> None:
        names, variables = _results(frame.f_code)[line.number], frame.f_locals
        named = [(name, variables[name]) for name in names if name in variables]
        owners = [inspect.getattr_static(value, "__dict__", None) and vars(value) for _, value in named]
        named += [(name, owner[name]) for owner in owners if owner for name in names if name in owner]
        for name, value in named:
            if (numbers := self._numbers(value[-1] if type(value) is list and value else value)) is not None:
                before = self._latest.get((name, numbers.size))
                self._latest[name, numbers.size] = numbers
                self._into.by_line[line].append(numbers if before is None else numbers[numbers != before])

    def _numbers(self, value: Any) -> np.ndarray | None:
        if (
            type(value) is torch.Tensor
            and has_storage(value)
            and value.dtype in (torch.float32, torch.float64)
        ):
            with self._untaped():
                value = value.numpy(force=True)
        if isinstance(value, float | np.floating | np.ndarray) and np.asarray(value).dtype.kind == "f":
            return np.array(value, dtype=float).ravel() if np.size(value) <= _LARGEST else None
        return None


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


@cache
def _results(code: CodeType) -> dict[int, set[str]]:
    """For each line that ends a statement with arithmetic in it, the names that may hold the result."""
    found: dict[int, set[str]] = defaultdict(set)
    lines, names, computes, line = dict(dis.findlinestarts(code)), set(), False, 0
    for instruction in dis.get_instructions(code):
        operation, line = instruction.opname, lines.get(instruction.offset) or line
        own = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        names |= {name for name in own if isinstance(name, str)}
        computes |= operation.startswith(("BINARY_", "INPLACE_")) and not operation.endswith(
            ("SUBSCR", "SLICE")
        )
        if operation.startswith(("STORE_", "POP_", "RETURN_")):
            if computes or line in found:
                found[line] |= names
            names, computes = set(), False
    return dict(found)
