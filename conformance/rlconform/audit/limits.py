"""Finds the steps at which episodes reach a time limit: the task's, or a counter of the script's own."""

from collections import Counter

from rlconform.evidence.experience import LogEntry
from rlconform.evidence.probe import LONG_EPISODE

# The clauses that such steps bear on.
TRUNCATION = ("target.truncation", "gae.truncation")
AT_TIME_LIMITS = (
    *TRUNCATION,
    "data.transition",
    "data.final-observation",
    "data.autoreset",
    "target.terminal",
    "gae.episode-cut",
)
_IRREGULAR_RESETS = 8  # this many, at no one length, are owed to something other than a counter


class Limits:
    """Follows the steps of a run whose episodes last until something other than the probe ends them."""

    def __init__(self) -> None:
        self.reached: dict[int, LogEntry] = {}  # by the number of steps so far
        self._latest: dict[int, tuple[int, LogEntry]] = {}
        self._lengths: Counter[int] = Counter()
        self._cuts: list[int] = []  # the lengths of episodes that the script ended
        self._outlasted = False
        self._truncation_ignored = False

    def note(self, step: LogEntry, count: int) -> None:
        earlier, previous = self._latest.get(step.env, (0, None))
        if previous and previous.next_obs == step.obs:
            self.reached.pop(earlier, None)  # the episode went on after all
            self._truncation_ignored |= previous.truncated
        else:
            if previous and not previous.terminated and not self._obeyed(previous):
                # One reset may have any cause. It is the next, at the same length, that shows a counter.
                self._cuts.append(self._lengths[step.env])
            self._lengths[step.env] = 0
        self._lengths[step.env] += 1
        self._latest[step.env] = count, step
        length = self._lengths[step.env]
        if self._obeyed(step) or (length == max(self._cuts, default=0) and not step.terminated):
            self.reached[count] = step
        self._outlasted |= step.terminated and length > LONG_EPISODE

    @property
    def absent(self) -> bool:
        return not self.reached and (self._outlasted or len(self._cuts) >= _IRREGULAR_RESETS)

    @property
    def suspected(self) -> bool:
        return bool(self.reached or self._cuts)

    def of_kind(self, also_terminated: bool) -> dict[int, LogEntry]:
        return {count: step for count, step in self.reached.items() if step.terminated == also_terminated}

    def _obeyed(self, step: LogEntry) -> bool:
        return step.truncated and not self._truncation_ignored
