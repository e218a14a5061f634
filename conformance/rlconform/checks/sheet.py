"""Where the checks of one recording write down what they conclude."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from rlconform.evidence.source import Place
from rlconform.findings import Finding, Judgement, Measured, Outcome
from rlconform.own_errors import own_failure
from rlconform.spec import clauses_for

# Within one recording, each note is about a part of the code, and a clause passes only as a whole.
_WEIGHTIEST_LAST: tuple[Outcome, ...] = ("inapplicable", "pass", "unchecked", "unexplained", "error", "fail")


def is_recorded(clause: str) -> bool:
    """Whether a clause is judged from a recording alone; the others need an adapter's help."""
    return clause.split(".")[0] not in ("config", "state", "stats", "hybrid") and clause != "data.relabel"


class Sheet:
    def __init__(self, algorithm: str) -> None:
        self.algorithm = algorithm
        self.dialect: dict[str, str] = {}
        self._fingerprint: dict[str, Measured] = {}
        self._findings: dict[str, Finding] = {}

    def passed(self, clause: str, message: str) -> None:
        self._note(clause, "pass", message)

    def failed(
        self, clause: str, message: str, diagnosis: str = "", at: str = "", *, advisory: bool = False
    ) -> None:
        self._note(clause, "fail", message, diagnosis, at, advisory)

    def unexplained(self, clause: str, message: str, at: str = "") -> None:
        self._note(clause, "unexplained", message, "", at)

    def unchecked(self, clauses: str, reason: str) -> None:
        """Some part was not seen, so no pass on another part stands. `clauses`: ids or families."""
        self._note_all(clauses, "unchecked", reason)

    def unchecked_if_silent(self, clauses: str, reason: str) -> None:
        """A last word on those of the clauses that no check has spoken of."""
        for clause in self._named(clauses):
            if clause not in self._findings:
                self._note(clause, "unchecked", reason)

    def inapplicable(self, clauses: str, reason: str) -> None:
        """The code was seen to have nothing that the clauses speak of. Any other verdict outranks this."""
        self._note_all(clauses, "inapplicable", reason)

    def measured(self, name: str, value: Measured) -> None:
        self._fingerprint[name] = (
            float(f"{value:.5g}") + 0.0 if isinstance(value, float | np.floating) else value
        )

    def holds(self, clause: str) -> bool:
        return clause in self._findings and self._findings[clause].verdict == "pass"

    def broken(self, *clauses: str) -> bool:
        findings = (self._findings.get(clause) for clause in clauses)
        return any(
            found and found.verdict in ("fail", "unexplained") and not found.advisory for found in findings
        )

    def excuse(self, cause: str, *consequences: str) -> None:
        """Where `cause` is broken, failures of clauses that rest on it prove nothing."""
        for clause in consequences:
            if self.broken(cause) and self.broken(clause):
                self._findings[clause] = Finding(clause, "unchecked", f"cannot be judged while {cause} fails")

    @contextmanager
    def attempting(self, clauses: str) -> Iterator[None]:
        """A check that raises is our own error. The other checks still have their say."""
        try:
            yield
        except Exception as error:
            self._note_all(clauses, "error", own_failure(error))

    def judgement(self) -> Judgement:
        findings = [self._findings[c.id] for c in clauses_for(self.algorithm) if c.id in self._findings]
        return Judgement(self.algorithm, findings, self._fingerprint, self.dialect)

    def _named(self, clauses: str) -> list[str]:
        names = clauses.split()
        return [c.id for c in clauses_for(self.algorithm) if c.id in names or c.family in names]

    def _note_all(self, clauses: str, verdict: Outcome, message: str) -> None:
        for clause in self._named(clauses):
            self._note(clause, verdict, message)

    def _note(
        self,
        clause: str,
        verdict: Outcome,
        message: str,
        diagnosis: str = "",
        at: str = "",
        advisory: bool = False,
    ) -> None:
        finding = Finding(clause, verdict, message, diagnosis, at, advisory)
        earlier = self._findings.get(clause)
        noted = [replace(earlier, behind=()), *earlier.behind] if earlier else []
        front, *rest = sorted(dict.fromkeys([*noted, finding]), key=_weight, reverse=True)
        # A known failure must not hide another that it happens to precede.
        self._findings[clause] = replace(front, behind=tuple(each for each in rest if each.objects))


def _weight(finding: Finding) -> tuple[int, bool]:
    return _WEIGHTIEST_LAST.index(finding.verdict), not finding.advisory


def loss_at(place: Place) -> str:
    return place.sentence("Loss computed")


def number(value: float) -> str:
    return f"{value + 0.0:.4g}"


def apart(one: float, other: float) -> tuple[str, str]:
    """Two numbers that differ, with enough digits to show it."""
    pairs = [(f"{one + 0.0:.{digits}g}", f"{other + 0.0:.{digits}g}") for digits in range(4, 18)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def count_of(wrong: np.ndarray, among: np.ndarray) -> str:
    return f"{int((wrong & among).sum())} of {int(among.sum())}"


def example(wrong: np.ndarray, expected: np.ndarray, seen: np.ndarray) -> str:
    """The wrong row that is furthest off."""
    row = int(np.where(wrong, np.nan_to_num(np.abs(expected - seen), nan=0.0), -1).argmax())
    digits = 4 if abs(expected[row] - seen[row]) > 2e-3 * abs(seen[row]) else 7
    rounding = 1e-7 * max(abs(expected[row]), abs(seen[row]))
    wanted, found = (0.0 if abs(value) < rounding else value for value in (expected[row], seen[row]))
    return f"for one, expected {wanted:.{digits}g}, saw {found:.{digits}g}"


def close(a: float, b: float, tolerance: float = 1e-3) -> bool:
    return bool(abs(a - b) <= tolerance * max(abs(a), abs(b)) + 1e-7)


def matching(guesses: Mapping[str, object]) -> str:
    """The diagnosis: the first named fault that reproduces what was seen."""
    return next((f"This matches {name}." for name, holds in guesses.items() if holds), "")
