"""Leaves most later updates of a replay off the tape, while the acting between them stays on it.

A learner that trains at every step makes a hundred updates before its exploration can be measured, and
they repeat the first ones. Thinning waits until rows collected during training have been drawn, since
otherwise every batch is evidence that they never are.
"""

from __future__ import annotations

from rlconform.evidence.experience import Log
from rlconform.evidence.recording import Backward

_FEWEST_PASSES = 48  # as many as `check` judges on
# Past either, updates are dear. Cheap ones all stay on tape, as priorities show only in an unbroken run.
_MOST_VALUES, _MOST_BYTES = 5000, 32 << 20
_STRIDE = 7  # rounds; it shares no factor with the usual delays


class Thinning:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.skips = False  # the round of training that follows the latest step
        self.in_batch = False  # its arithmetic is under way
        self._start: tuple[int, int, int] | None = None  # the time, bytes and serial at the first pass
        self._passes = self._rounds = 0
        self._steps = self._gap = 0  # since the latest round, and before it
        self._batch = 0  # rows
        self._dear = self._drew_new_rows = False

    def stepped(self, allowed: bool) -> None:
        self._steps += 1
        replays = self._batch > 2 * self._gap > 0
        ripe = self._dear and self._drew_new_rows and self._passes >= _FEWEST_PASSES
        self.skips, self.in_batch = allowed and replays and ripe and self._rounds % _STRIDE > 0, False

    def layer(self, rows: int, width: int) -> None:
        form = self._log.catalogue.form
        if rows >= self._batch:
            self.in_batch = True
        elif form and width == form.width:
            self.in_batch = False

    def passed_backward(self) -> None:
        self._passes += 1
        if self._steps:
            self._rounds, self._steps, self._gap = self._rounds + 1, 0, self._steps

    def taped(self, backward: Backward, taped_bytes: int) -> None:
        newest = self._log.entries[-1].serial if self._log.entries else 0
        self._start = time, held, first = self._start or (backward.time, taped_bytes, newest)
        self._dear = backward.time - time > _MOST_VALUES or taped_bytes - held > _MOST_BYTES
        drawn = [
            head.call.serials for head in backward.gradients if head.call and head.call.serials is not None
        ]
        self._batch = min(map(len, drawn), default=self._batch)
        # The rows of the latest steps may each be in a slot that the next overwrites.
        settled = newest - 4 * self._gap
        self._drew_new_rows |= any(((first < rows) & (rows < settled)).any() for rows in drawn)
