"""Each row's own advantage equation, with what it may have bootstrapped from and carried over."""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from rlconform.evidence.identity import INVENTED
from rlconform.facts.oracle import expected
from rlconform.facts.recursion import Recursion, Rollout
from rlconform.facts.rewards import drifting_scale, drifts_like_normalisation
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import ADVANTAGE
from rlreference.returns import gae

_VISIBLE_TRACE = 0.1
_FAINT = 30  # times the error of the mid-episode rows


class Ending(NamedTuple):
    """What some rows do. `bootstrap` is None where nothing that is known explains them."""

    rows: np.ndarray
    bootstrap: str | None  # nothing, final, reset, own, or void where the advantage is set to zero
    trace: bool


class Boundaries:
    def __init__(self, rollout: Rollout, recursion: Recursion, *, normalised_before: bool) -> None:
        self.rollout, self.recursion, advantages = rollout, recursion, recursion.advantages
        self.tolerance = 8 * ADVANTAGE * np.nanmax(np.abs(advantages))
        self.drift = np.zeros(len(advantages))  # further tolerance, where a reward's scale is only estimated
        self._reward = recursion.reward_scale * rollout.reward + recursion.reward_offset
        self._later = lookup(
            advantages, np.where(rollout.next_row >= 0, rollout.next_row, rollout.reset_row), np.nan
        )
        self._due: dict[tuple[str, bool], np.ndarray] = {}
        self.seen = advantages
        # A zero advantage leaves no mark on the loss, but the row before shows that it carries none over.
        implied = lookup(
            self.holds("final") & (recursion.trace > _VISIBLE_TRACE), rollout.previous_row, False
        )
        self.seen = np.where(np.isnan(advantages) & rollout.truncated & implied, 0.0, advantages)
        self.judged = np.isfinite(self.seen + rollout.value + rollout.reward)
        self.inner = self.judged & rollout.inner & np.isfinite(self._later)
        self.wrong = self.inner & ~self.holds("final", True)
        self.rewards_used = self.seen - self.due("final", True) + recursion.reward_scale * rollout.reward
        steps, given, used = (
            values[self.inner] for values in (rollout.steps, rollout.reward, self.rewards_used)
        )
        # A settled normaliser drifts within the tolerance of most rows, and may still pass it on the last.
        self.normalised = bool(self.wrong.any() or normalised_before) and drifts_like_normalisation(
            rollout.run, steps, given, used, self.tolerance
        )
        if self.normalised:
            self._follow_drift()

    def due(self, bootstrap: str, trace: bool = False) -> np.ndarray:
        """The spec's advantage of each row, taken with one more step that stands for all the later ones."""
        if (bootstrap, trace) not in self._due:
            rollout, recursion, zero = self.rollout, self.recursion, np.zeros(len(self.seen))
            next_value = {"reset": rollout.reset_value, "own": rollout.value}.get(
                bootstrap, rollout.next_value
            )
            void, unvalued = bootstrap == "void", bootstrap in ("void", "nothing")
            steps = (
                (zero if void else self._reward, self._later),
                (zero if void else rollout.value + recursion.value_offset, zero),
                (zero if unvalued else next_value + recursion.value_offset, zero),
                (np.full(len(zero), unvalued and not trace), zero == 0),
                (np.full(len(zero), not trace), zero == 0),
            )
            gamma = recursion.gamma or ADVANTAGE
            sums = expected(gae, *(np.stack(pair, axis=1) for pair in steps), gamma, recursion.trace / gamma)
            self._due[bootstrap, trace] = sums[:, 0]
        return self._due[bootstrap, trace]

    def holds(self, bootstrap: str, trace: bool = False) -> np.ndarray:
        drift = 0 if bootstrap == "void" else self.drift  # a zeroed advantage holds no reward
        return np.asarray(np.abs(self.seen - self.due(bootstrap, trace)) <= self.tolerance + drift)

    def _follow_drift(self) -> None:
        """Give each last row the reward scale of its neighbours in time."""
        rollout, reward = self.rollout, self.rollout.reward
        paid = self.inner & (reward != 0)
        for row in np.flatnonzero(self.judged & rollout.ends & (reward != 0)):
            known = rollout.steps[paid], self.rewards_used[paid] / reward[paid]
            scale, doubt = drifting_scale(rollout.run, *known, rollout.steps[row])
            self._reward[row] += (scale - self.recursion.reward_scale) * reward[row]
            self.drift[row] = doubt * abs(reward[row])
        self.wrong = np.zeros_like(self.wrong)
        self._due.clear()

    @property
    def sound(self) -> np.ndarray:
        """The rows that obey the spec's own equation.

        Where V(s′) happens to be near 0 a wrong ending looks right, until newer values show otherwise.
        """
        rollout = self.rollout
        obeys = np.where(rollout.terminated, self.holds("nothing"), self.holds("final"))
        for ending in (self.terminated, self.truncated, self.both, self.interrupted):
            if 2 * obeys[ending.rows].sum() < ending.rows.sum():
                obeys &= ~ending.rows
        return np.where(rollout.ends, obeys, rollout.inner)

    @property
    def cut_short(self) -> bool:
        """Whether the wrong mid-episode rows are all treated as the end of an episode."""
        cut = self.holds("nothing") | self.holds("final") | self.holds("nothing", True)
        return bool(self.wrong.any() and cut[self.wrong].all())

    def _ending(self, rows: np.ndarray, wanted: str) -> Ending:
        rows, followed = rows & self.judged, np.isfinite(self._later)
        others = product(("nothing", "final", "reset", "own", "void"), (False, True))
        # Zeros come early: with no next row to go by, the unpaid rows alone would pass for V(s)'s.
        for bootstrap, trace in dict.fromkeys([(wanted, False), (wanted, True), ("void", False), *others]):
            # Where the next row was not seen, a row tells nothing about its trace.
            untraced = self.holds(bootstrap)
            telling = rows & (followed | untraced | (not trace))
            shown = telling & ~untraced if trace else telling
            if shown.any() and (self.holds(bootstrap, trace) | (untraced & ~followed))[telling].all():
                return Ending(rows, bootstrap, trace)
        return Ending(rows, None, False)

    @cached_property
    def terminated(self) -> Ending:
        return self._ending(self.rollout.terminated & ~self.rollout.truncated, "nothing")

    @cached_property
    def truncated(self) -> Ending:
        rollout = self.rollout
        rows, valued = rollout.truncated & ~rollout.terminated, np.isfinite(rollout.next_value)
        if (rows & valued).any() and not rollout.run.is_sure(rollout.rounds[0].minibatches[0].calls[0]):
            # Some normalised final observations may have had values too, and not been recognised.
            otherwise = self.holds("nothing") | self.holds("own") | self.holds("reset") | self.holds("void")
            otherwise &= rows & ~valued & (self.drift == 0)
            rows &= valued | (otherwise & (otherwise.sum() > 1))  # one may do so by chance
        return self._ending(rows, "final")

    @cached_property
    def both(self) -> Ending:
        return self._ending(self.rollout.truncated & self.rollout.terminated, "nothing")

    @cached_property
    def interrupted(self) -> Ending:
        return self._ending(self.rollout.interrupted, "final")

    @cached_property
    def padded(self) -> bool:
        """Whether values of padding reach the terminated rows.

        A young V gives padding a value near 0, so these rows are held to the others' precision.
        """
        run, first, ending = self.rollout.run, self.rollout.rounds[0], self.terminated
        precision = np.nanmax(
            np.abs(self.seen - self.due("final", True))[self.inner], initial=self.tolerance / 1000
        )
        off = np.abs(self.seen - self.due("nothing"))[ending.rows & (self.drift == 0)]
        faint = off.size and off.max() <= self.tolerance and np.median(off) > _FAINT * precision
        calls = (
            run.calls_between(first.collected_since, first.start)
            if ending.rows.any() and (faint or not ending.bootstrap)
            else []
        )
        return any(call.width == 1 and (run.obs(call) == INVENTED).any() for call in calls)

    @property
    def ends_wrongly(self) -> bool:
        """Whether a termination is mishandled, or a trace crosses an episode's end."""
        unmasked = self.terminated.rows.any() and self.terminated.bootstrap != "nothing"
        return bool(
            unmasked or self.padded or self.cut_short or self.terminated.trace or self.truncated.trace
        )
