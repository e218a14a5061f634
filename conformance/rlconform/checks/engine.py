"""Runs each clause's one check, in the order in which the clauses rest on one another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from rlconform.checks.notes import Measurement, Note, Notes, Variant, inapplicable, unchecked
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.findings import Finding, Judgement, Outcome
from rlconform.own_errors import own_failure
from rlconform.spec import CLAUSES, DIALECTS

# Each note is about a part of the code, and a clause passes only as a whole.
_WEIGHTIEST_LAST: tuple[Outcome, ...] = ("inapplicable", "pass", "unchecked", "unexplained", "error", "fail")

CheckFunction = Callable[[Facts], Notes]


@dataclass(frozen=True)
class Check:
    function: CheckFunction
    after: tuple[str, ...]
    unseen: str


CHECKS: dict[str, Check] = {}


def check(
    clause: str, *, after: Iterable[str] = (), unseen: str = ""
) -> Callable[[CheckFunction], CheckFunction]:
    """Make a function the owner of a clause.

    While a clause that it comes `after` is broken, its own objections prove nothing and become `unchecked`.
    `unseen` is the reason to give if it comes to no verdict.
    """

    def register(function: CheckFunction) -> CheckFunction:
        if clause in CHECKS:
            raise ValueError(f"{clause} has a check already")
        CHECKS[CLAUSES[clause].id] = Check(function, tuple(CLAUSES[name].id for name in after), unseen)
        return function

    return register


def run_checks(facts: Facts, algorithm: str, clauses: Iterable[str] = CHECKS) -> Judgement:
    """Of those among `clauses` that bind the run's traits."""
    wanted = {clause for clause in clauses if CLAUSES[clause].needs <= facts.traits}
    notes: dict[str, list[Note]] = {}
    findings: dict[str, Finding] = {}
    blamed: dict[str, str] = {}  # for each broken clause: itself, or the one that explains it
    order = TopologicalSorter({clause: each.after for clause, each in CHECKS.items()}).static_order()
    for clause in (clause for clause in order if clause in wanted):
        notes[clause] = _notes(CHECKS[clause], facts)
        if (finding := _weightiest(clause, notes[clause])) is None:
            continue
        if finding.verdict in ("fail", "unexplained") and not finding.advisory:
            blamed[clause] = next(
                (blamed[cause] for cause in CHECKS[clause].after if cause in blamed), clause
            )
            if blamed[clause] != clause:
                finding = Finding(clause, "unchecked", f"cannot be judged while {blamed[clause]} fails")
        findings[clause] = finding
    in_order = [note for clause in CLAUSES for note in notes.get(clause, ())]
    variants = {note.dialect: note.variant for note in in_order if isinstance(note, Variant)}
    return Judgement(
        algorithm,
        [findings[clause] for clause in CLAUSES if clause in findings],
        {note.name: note.value for note in in_order if isinstance(note, Measurement)},
        {
            name: variants[name]
            for name, each in DIALECTS.items()
            if name in variants and each.needs <= facts.traits
        },
        traits=tuple(sorted(facts.traits)),
    )


def _notes(owner: Check, facts: Facts) -> list[Note]:
    """A check that raises is our own error. What it had said stands, and the other checks have their say."""
    notes: list[Note] = []
    try:
        for note in owner.function(facts):
            notes.append(note)
    except NotSeen as gap:
        notes.append(unchecked(str(gap)))
    except NotApplicable as absence:
        notes.append(inapplicable(str(absence)))
    except Exception as error:
        notes.append(Finding("", "error", own_failure(error)))
    silent = owner.unseen and not any(isinstance(note, Finding) for note in notes)
    return [*notes, unchecked(owner.unseen)] if silent else notes


def _weightiest(clause: str, notes: list[Note]) -> Finding | None:
    """With the other objections behind it, since a known failure must not hide them."""
    findings = dict.fromkeys(replace(note, clause=clause) for note in notes if isinstance(note, Finding))
    ranked = sorted(
        findings, key=lambda each: (_WEIGHTIEST_LAST.index(each.verdict), not each.advisory), reverse=True
    )
    return replace(ranked[0], behind=tuple(each for each in ranked[1:] if each.objects)) if ranked else None
