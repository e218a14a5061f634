"""How much to record in a run that repeats a script to see how it treats its own time limit."""

from abc import ABC, abstractmethod

import numpy as np

from rlconform.audit.limits import Limits
from rlconform.audit.stage import OwnLimit
from rlconform.evidence.budget import Budget
from rlconform.evidence.graph import Call
from rlconform.evidence.recording import Backward, Recording
from rlconform.evidence.rote import FIRST_STEPS

_MOST_PASSES = 20_000  # while waiting for a limit
_FEWEST_PASSES = 18  # six updates of SAC, to fit the target's form on
_MOST_TAPED_PASSES = 1500
_PASSES_PER_BATCH = 3  # at most: the critics', the actor's and the temperature's
_EXPECTED_DRAWS = 8  # leaves one chance in 3,000 that a row is never drawn
_EARLY = 128  # steps; longer episodes and evaluations move the end of a warm-up
_FEWEST_STEPS = 96  # GAE is fitted to consecutive rows, so short rollouts are pooled


class AtOwnLimit(Budget, ABC):
    """Lasts until a row that a time limit cut has been trained on.

    Where the question is `coinciding`, it also waits for one that terminated on the last allowed step.
    """

    recording: Recording

    def __init__(self, question: OwnLimit) -> None:
        super().__init__()
        self.limits = Limits()
        self._question = question
        self._steps = 0
        self._passes_in_all = 0

    def stepped(self) -> None:
        self._steps += 1
        self.limits.note(self.recording.log.entries[-1], self._steps)
        super().stepped()

    def passed_backward(self) -> None:
        self._passes_in_all += 1
        super().passed_backward()

    @property
    @abstractmethod
    def complete(self) -> bool: ...

    @property
    def spent(self) -> bool:
        return self.complete or self.limits.absent or self._passes_in_all >= _MOST_PASSES

    @property
    def may_thin(self) -> bool:
        return False

    @property
    def idling(self) -> bool:
        return not self.taping

    def worth_judging(self) -> list[Backward]:
        return self.recording.backwards

    @property
    def _kinds(self) -> tuple[bool, ...]:
        """Of rows to wait for, by whether they also terminated. The probe cannot aim at a counter."""
        by_the_task = any(step.truncated for step in self.limits.reached.values())
        return (False, True) if self._question.coinciding and by_the_task else (False,)


class Replayed(AtOwnLimit):
    def __init__(self, question: OwnLimit) -> None:
        super().__init__(question)
        self._taped = 0
        self._draws = dict.fromkeys((False, True), 0.0)
        self._ready = False

    def stepped(self) -> None:
        super().stepped()
        warm = self._passes_in_all > 0 or self._steps + _EARLY >= self._question.warm_up
        self._ready = warm and all(map(self.limits.of_kind, self._kinds))

    def passed_backward(self) -> None:
        if self.taping and self.recording.backwards:
            self._taped += 1
            calls = [head.call for head in self.recording.backwards[-1].gradients if head.call]
            for kind in self._kinds:
                self._draws[kind] += self._evidence(calls, kind)
        super().passed_backward()

    def _evidence(self, calls: list[Call], kind: bool) -> float:
        """A row that is found in a batch counts for half; a transformed one only by its odds."""
        steps = self.limits.of_kind(kind).values()
        batches = [np.float32(entry.ref.value).tobytes() for call in calls[:1] for entry in call.inputs]
        found = any(step.obs in batch for step in steps for batch in batches)
        rows = max((call.table(call.head.value).shape[1] for call in calls), default=0)
        return found * _EXPECTED_DRAWS / 2 + rows / _PASSES_PER_BATCH * len(steps) / self._steps

    @property
    def taping(self) -> bool:
        return self._ready and not self.complete

    @property
    def complete(self) -> bool:
        drawn = all(self._draws[kind] >= _EXPECTED_DRAWS for kind in self._kinds)
        return drawn and self._taped >= _FEWEST_PASSES

    @property
    def spent(self) -> bool:
        return super().spent or self._taped >= _MOST_TAPED_PASSES


class InRollouts(AtOwnLimit):
    """A script that cut no short episode most often cuts none. Its rollouts, if they are short, are left off
    the tape until it is seen to."""

    def __init__(self, question: OwnLimit) -> None:
        super().__init__(question)
        self._may_wait = not question.cuts_seen and question.warm_up <= FIRST_STEPS
        self._waiting = self._may_wait
        self._waited_until = -1  # the latest count of steps at which it was
        self._trained_at = [0]  # the step count at each round of training
        self._wanted: set[int] = set()  # those of the rounds to judge
        self._seen: set[bool] = set()
        self._until = 0

    def stepped(self) -> None:
        super().stepped()
        self._waiting = self._may_wait and not self.limits.suspected
        self._waited_until = self._steps if self._waiting else self._waited_until

    def passed_backward(self) -> None:
        if self._trained_at[-1] != self._steps:
            start = self._trained_at[-1]
            held = {step.terminated for count, step in self.limits.reached.items() if count > start}
            if held.intersection(self._kinds) - self._seen and start > self._waited_until:
                self._seen |= held
                self._until = start + _FEWEST_STEPS
            if self._waited_until < start < self._until:
                self._wanted.add(self._steps)
            self._trained_at.append(self._steps)
        super().passed_backward()

    @property
    def taping(self) -> bool:
        wanted = self._steps in self._wanted and self._passes_this_round < self._taped_passes
        return not self._waiting and (self._passes_this_round == 0 or wanted)

    @property
    def complete(self) -> bool:
        round_over = not 0 < self._passes_this_round < self._taped_passes
        # A script may train at the time limit, and then step on past it.
        cut = all(kind in self._seen and self.limits.of_kind(kind) for kind in self._kinds)
        return cut and self._trained_at[-1] >= self._until and round_over

    def worth_judging(self) -> list[Backward]:
        return [backward for backward in self.recording.backwards if backward.steps_before in self._wanted]
