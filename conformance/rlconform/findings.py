"""What a check concludes, before known failures and dialect pins are applied."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

# `inapplicable`: the code has nothing that the clause speaks of. `unchecked`: it has, or may have, unseen.
Outcome = Literal["inapplicable", "unchecked", "pass", "unexplained", "error", "fail"]
Measured = float | int | str | bool

_WORST_LAST: tuple[Outcome, ...] = ("inapplicable", "unchecked", "pass", "unexplained", "error", "fail")


@dataclass(frozen=True)
class Location:
    """Where in the subject's code to look."""

    sentence: str = ""  # such as "Loss computed at train.py:212."
    file: str = ""
    line: int = 0
    excerpt: tuple[str, ...] = ()  # the source of that line, amid its neighbours


IN_CELL = ":cell "  # a notebook's cell is compiled as the file "lesson.ipynb:cell 3"
NOWHERE = Location()


@dataclass(frozen=True)
class Finding:
    clause: str
    verdict: Outcome
    message: str  # what was seen, or why nothing was
    diagnosis: str = ""  # the named fault that reproduces what was seen
    location: Location = NOWHERE
    advisory: bool = False  # this failure of a MUST clause counts as a failed SHOULD
    # "case": from a worked case or another staged experiment. "nothing": the subject declined the trial.
    basis: Literal["training", "case", "nothing"] = "training"
    at_any_limit: bool = False  # an objection that the length of the episodes has no bearing on
    behind: tuple[Finding, ...] = ()  # further objections to the clause, from the same recording

    @property
    def objects(self) -> bool:
        return self.verdict in ("unexplained", "error", "fail")


@dataclass
class Judgement:
    """Everything learned about one algorithm of one subject."""

    algorithm: str | None  # None: nothing could be judged, and `summary` says what was seen
    findings: list[Finding] = field(default_factory=list)
    fingerprint: dict[str, Measured] = field(default_factory=dict)
    dialect: dict[str, str] = field(default_factory=dict)
    summary: str = ""
    cut_short: str = ""  # why the run ended before enough was seen; such a run does not conform
    traits: tuple[str, ...] = ()  # those that it was judged by
    account: Finding | None = None  # of a run that fits no algorithm: what it is


def worst(findings: Iterable[Finding]) -> Finding:
    """The finding that decides a clause observed in several runs; the earliest wins a tie."""
    return max(findings, key=lambda finding: (_WORST_LAST.index(finding.verdict), not finding.advisory))
