"""gae.terminal, truncation and episode-cut: the rows where an episode or a rollout ends."""

from __future__ import annotations

from itertools import product

import numpy as np

from rlconform.checks.reading.recursion import ROUNDING, Recursion, Rollout
from rlconform.checks.reading.rewards import clip_diagnosis, drifting_scale, drifts_like_normalisation
from rlconform.checks.reading.run import lookup
from rlconform.checks.sheet import Sheet, close, count_of, example, matching
from rlconform.evidence.identity import INVENTED

_VOID = "void"  # the row's advantage is set to zero


class Boundaries:
    """Each row's own equation, with what it may have bootstrapped from and carried over."""

    def __init__(
        self, rollout: Rollout, recursion: Recursion, earlier: np.ndarray, sheet: Sheet, at: str
    ) -> None:
        self.earlier = earlier  # the advantages of the rollout before
        self.rollout, self.recursion, self.sheet, self.at = rollout, recursion, sheet, at
        advantages, gamma = recursion.advantages, recursion.gamma
        self.tolerance = 8 * ROUNDING * np.nanmax(np.abs(advantages))
        self.drift = np.zeros(len(advantages))  # further tolerance, where a reward's scale is only estimated
        self.base = (
            recursion.reward_scale * rollout.reward
            + recursion.reward_offset
            - rollout.value
            - recursion.value_offset
        )
        zero = np.zeros(len(advantages))
        values = {"final": rollout.next_value, "reset": rollout.reset_value, "own": rollout.value}
        self.bootstraps = {"nothing": zero} | {
            name: gamma * (v + recursion.value_offset) for name, v in values.items()
        }
        self.bootstraps[_VOID] = -self.base
        across = lookup(
            advantages, np.where(rollout.next_row >= 0, rollout.next_row, rollout.reset_row), np.nan
        )
        self.traces = {False: zero, True: recursion.trace * across}
        self.seen = advantages
        self.seen = np.where(np.isnan(advantages) & rollout.truncated, self._implied(), advantages)
        self.judged = np.isfinite(self.seen + rollout.value + rollout.reward)

    def _implied(self) -> np.ndarray:
        """A zero advantage leaves no mark on the loss, but the row before shows that it carries none over."""
        rollout = self.rollout
        carries_nothing = self.holds("final", False) & (self.recursion.trace > 0.1)
        return np.where(lookup(carries_nothing, rollout.previous_row, False), 0.0, np.nan)

    @property
    def sound(self) -> np.ndarray:
        """The rows that obey the spec's own equation."""
        rollout = self.rollout
        at_end = np.where(rollout.terminated, self.holds("nothing", False), self.holds("final", False))
        return np.where(rollout.ends, at_end, rollout.inner)

    def expected(self, bootstrap: str, trace: bool) -> np.ndarray:
        return np.asarray(self.base + self.bootstraps[bootstrap] + self.traces[trace])

    def holds(self, bootstrap: str, trace: bool) -> np.ndarray:
        return np.asarray(np.abs(self.seen - self.expected(bootstrap, trace)) <= self.tolerance + self.drift)

    def explanation(self, among: np.ndarray, wanted: str) -> tuple[str, bool] | None:
        """What these rows bootstrap from and whether they carry a trace; the spec's answer is tried first."""
        for bootstrap, trace in product(dict.fromkeys([wanted, *self.bootstraps]), (False, True)):
            # Where the next row was not seen, a row tells nothing about its trace.
            seen = among & (np.isfinite(self.traces[trace]) | self.holds(bootstrap, False))
            if (
                seen.any()
                and (
                    self.holds(bootstrap, trace)
                    | (self.holds(bootstrap, False) & ~np.isfinite(self.traces[True]))
                )[seen].all()
            ):
                return bootstrap, trace
        return None

    def check(self) -> None:
        if self._inner():
            rollout = self.rollout
            self._terminal(self.judged & rollout.terminated & ~rollout.truncated)
            self._truncation(self.judged & rollout.truncated & ~rollout.terminated)
            self._both(self.judged & rollout.truncated & rollout.terminated)
            self._rollout_end(self.judged & rollout.interrupted)

    def _inner(self) -> bool:
        rollout, sheet = self.rollout, self.sheet
        among = self.judged & rollout.inner & np.isfinite(self.traces[True])
        wrong = among & ~self.holds("final", True)
        used = self.seen - self.expected("final", True) + self.recursion.reward_scale * rollout.reward
        if wrong.any() and drifts_like_normalisation(
            rollout.run, rollout.steps[among], rollout.reward[among], used[among], self.tolerance
        ):
            sheet.dialect["rewards"] = "normalised"
            self._follow_drift(among & (rollout.reward != 0), used)
        elif wrong.any():
            seen = (
                f"{count_of(wrong, among)} mid-episode rows; "
                f"{example(wrong, self.expected('final', True), self.seen)}"
            )
            cut = self.holds("nothing", False) | self.holds("final", False) | self.holds("nothing", True)
            if cut[wrong].all():
                beside_an_end = (rollout.previous_row < 0) | lookup(rollout.ends, rollout.next_row, False)
                diagnosis = matching(
                    {"done flags that are one step out of place": beside_an_end[wrong].all()}
                )
                sheet.failed("gae.episode-cut", f"the recursion is cut on {seen}", diagnosis, self.at)
                sheet.unchecked("gae.recursion", "cannot be judged while gae.episode-cut fails")
                return True
            message = f"A ≠ δ + γλ·A′ on {seen}"
            if np.abs(self.seen[wrong]).max() <= self.tolerance:
                diagnosis = "This matches a backward loop whose range leaves rows out."
                sheet.failed("gae.recursion", message, diagnosis, self.at)
            elif diagnosis := clip_diagnosis(rollout.reward[among], used[among], self.tolerance):
                sheet.failed("gae.recursion", message, diagnosis, self.at)
            else:
                sheet.unexplained("gae.recursion", message, self.at)
            return False
        scale = self.recursion.reward_scale
        sheet.dialect.setdefault(
            "rewards", "raw" if close(scale, 1) and not self.recursion.reward_offset else "affine"
        )
        if sheet.dialect["rewards"] != "normalised":
            sheet.measured("reward_scale", scale)
        sheet.passed("gae.recursion", f"A = δ + γλ·A′ on all {int(among.sum())} mid-episode rows")
        return True

    def _follow_drift(self, paid: np.ndarray, used: np.ndarray) -> None:
        """Give each last row the reward scale of its neighbours in time."""
        rollout, reward = self.rollout, self.rollout.reward
        for row in np.flatnonzero(self.judged & rollout.ends & (reward != 0)):
            scale, doubt = drifting_scale(
                rollout.run, rollout.steps[paid], used[paid] / reward[paid], rollout.steps[row]
            )
            self.base[row] += (scale - self.recursion.reward_scale) * reward[row]
            self.drift[row] = doubt * abs(reward[row])
        self.bootstraps[_VOID] = -self.base

    def _seen(self, among: np.ndarray, wanted: str, kind: str) -> str:
        expected, wrong = self.expected(wanted, False), among & ~self.holds(wanted, False)
        wrong = wrong if wrong.any() else among
        known = wrong & np.isfinite(expected)
        return f"{count_of(wrong, among)} {kind} rows" + (
            f"; {example(known, expected, self.seen)}" if known.any() else ""
        )

    def _trace(self, found: tuple[str, bool], among: np.ndarray, kind: str) -> None:
        if found[1]:
            message = f"the next episode's advantage flows into {self._seen(among, found[0], kind)}"
            self.sheet.failed(
                "gae.episode-cut", message, f"This matches not resetting the trace on {kind} steps.", self.at
            )
        else:
            self.sheet.passed("gae.episode-cut", "no advantage flows across the end of an episode")

    def _terminal(self, among: np.ndarray) -> None:
        sheet, found = self.sheet, self.explanation(among, "nothing")
        if not among.any():
            return
        if (found is None or self._faintly_off(among & (self.drift == 0))) and self._padded():
            sheet.failed(
                "gae.episode-cut",
                f"values of padding flow into {self._seen(among, 'nothing', 'terminated')}",
                "This matches running GAE over padded episodes without a mask.",
                self.at,
            )
            sheet.unchecked("gae.terminal", "cannot be judged while padding reaches the terminated rows")
            return
        if found is None or found[0] != "nothing":
            guesses = {
                "leaving the terminal mask out of δ": found and found[0] in ("final", "reset"),
                "masking the whole of δ, and not V(s′) alone": found and found[0] == _VOID,
            }
            diagnosis = matching(guesses)
            sheet.failed(
                "gae.terminal",
                f"A ≠ r − V(s) on {self._seen(among, 'nothing', 'terminated')}",
                diagnosis,
                self.at,
            )
        else:
            sheet.passed("gae.terminal", f"nothing is bootstrapped on all {int(among.sum())} terminated rows")
        if found:
            self._trace(found, among, "terminated")

    def _faintly_off(self, among: np.ndarray) -> bool:
        """A young V gives padding a value near 0, so these rows are held to the others' precision."""
        inner = np.abs(self.seen - self.expected("final", True))[self.judged & self.rollout.inner]
        precision = np.nanmax(inner, initial=self.tolerance / 1000)
        off = np.abs(self.seen - self.expected("nothing", False))[among]
        return bool(among.any() and off.max() <= self.tolerance and np.median(off) > 30 * precision)

    def _padded(self) -> bool:
        run, first = self.rollout.run, self.rollout.rounds[0]
        return any(
            call.width == 1 and (run.obs(call) == INVENTED).any()
            for call in run.calls_between(first.collected_since, first.start)
        )

    def _truncation(self, among: np.ndarray) -> None:
        sheet, found, at = self.sheet, self.explanation(among, "final"), self.at
        if not among.any():
            return
        seen = self._seen(among, "final", "truncated")
        if found is None:
            sheet.unexplained("gae.truncation", f"A ≠ r + γ·V(final observation) − V(s) on {seen}", at)
            return
        self._trace(found, among, "truncated")
        if found[0] == "nothing":
            sheet.failed(
                "gae.truncation",
                f"nothing is bootstrapped on {seen}",
                "This matches using `terminated or truncated` as the done flag.",
                at,
            )
        elif found[0] == "own":
            sheet.failed("gae.truncation", f"V(s) stands in for V(s′) on {seen}", at=at, advisory=True)
        elif found[0] == _VOID:
            message = f"the advantage is zero on {seen}"
            diagnosis = "This matches masking the row that a time limit cuts, so that V(s) ends the episode."
            sheet.failed("gae.truncation", message, diagnosis, at, advisory=True)
        elif found[0] == "reset":
            for clause in ("data.final-observation", "gae.truncation"):
                sheet.failed(
                    clause,
                    f"the next episode's first observation is bootstrapped from on {seen}",
                    "This matches using the observation that the automatic reset returned.",
                    self.rollout.run.stepped_at,
                )
        else:
            sheet.passed(
                "data.final-observation",
                f"all {int(among.sum())} truncated rows bootstrap from their episode's final observation",
            )
            sheet.passed(
                "gae.truncation",
                f"all {int(among.sum())} truncated rows bootstrap from the final observation",
            )
        sheet.inapplicable("data.final-observation", "no episode's last row was bootstrapped")

    def _both(self, among: np.ndarray) -> None:
        """Termination wins over a time limit on the same step."""
        sheet, found = self.sheet, self.explanation(among, "nothing")
        if (
            not among.any()
            or sheet.broken("gae.terminal", "gae.truncation")
            or (found is None and sheet.broken("gae.episode-cut"))
        ):
            return
        seen = self._seen(among, "nothing", "terminated-and-truncated")
        if found is None:
            sheet.unexplained("gae.truncation", f"A ≠ r − V(s) on {seen}", self.at)
        elif found[0] != "nothing":
            sheet.failed(
                "gae.truncation",
                f"a value is bootstrapped on {seen}",
                "This matches treating every ending at the time limit as a time-out.",
                self.at,
                advisory=self.rollout.run.recording.log.single_done_flag,
            )
        elif found[1]:
            self._trace(found, among, "terminated-and-truncated")

    def _carried_over(self, among: np.ndarray) -> bool:
        """Whether what these rows have in excess is the trace of an advantage from the rollout before."""
        excess = (self.seen - self.expected("final", False))[among]
        gaps = np.abs(excess[:, None] - self.recursion.trace * self.earlier)
        return bool((np.fmin.reduce(gaps, axis=1, initial=np.inf) <= self.tolerance).all())

    def _lost_in_normalisation(self, among: np.ndarray) -> bool:
        doubtful = among & ~self.holds("final", False)
        unvalued = np.isnan(self.rollout.next_value[doubtful]).all()
        return bool(unvalued and self.sheet.dialect.get("observations") == "normalised")

    def _rollout_end(self, among: np.ndarray) -> None:
        found = self.explanation(among, "final")
        if among.any() and found is None and self._carried_over(among):
            message = f"an earlier rollout flows into {self._seen(among, 'final', 'last')}"
            diagnosis = "This matches a running advantage that is not set to zero for each rollout."
            self.sheet.failed("gae.recursion", message, diagnosis, self.at)
        elif among.any() and found is None and self._lost_in_normalisation(among):
            self.sheet.unchecked("gae.truncation", "the observation after a rollout could not be identified")
        elif among.any() and found != ("final", False):
            guesses = {
                "nothing": "bootstrapping nothing there",
                "own": "using the value of the last stored observation",
                _VOID: "a backward loop that leaves the last row out",
            }
            diagnosis = f"This matches {guesses[found[0]]}." if found and found[0] in guesses else ""
            message = f"at the rollout's end, A ≠ r + γ·V(s′) − V(s) on {self._seen(among, 'final', 'last')}"
            self.sheet.failed("gae.truncation", message, diagnosis, self.at)
