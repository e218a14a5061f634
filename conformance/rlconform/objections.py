"""What stands between a clause and conforming, and which known failure excuses it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rlconform.descriptions import describe_failure, describe_gap
from rlconform.findings import Finding, Judgement, worst
from rlconform.own_errors import OWN_FAILURE
from rlconform.settings import KnownFailure
from rlconform.spec import ALGORITHMS, CLAUSES, Clause

NOT_OBSERVED = "nothing in this run exercised it"
NOT_TRAINED = "training did not exercise it, and worked cases do not stand in for that"


@dataclass(frozen=True)
class Objection:
    """A failure, a crash, or a core clause that training did not decide."""

    finding: Finding
    behind: bool = False  # another finding of the same recording came first
    excusable: bool = True

    @property
    def kind(self) -> str:
        """The `verdict` of a known failure that declares it."""
        return "fail" if self.finding.verdict == "unexplained" else self.finding.verdict

    @property
    def should(self) -> bool:
        finding = self.finding
        return finding.verdict == "fail" and (finding.advisory or CLAUSES[finding.clause].level == "should")

    @cached_property
    def description(self) -> str:
        if self.kind == "unchecked":
            return describe_gap(self.finding.message)
        return describe_failure(self.finding.message, self.finding.diagnosis, self.should)

    def is_of(self, known: KnownFailure) -> bool:
        return (known.clause, known.verdict) == (self.finding.clause, self.kind) and self.excusable

    def matches(self, text: str) -> bool:
        """`text` is the whole description, or a piece that someone chose from the message or diagnosis."""
        return text == self.description or text in f"{self.finding.message} {self.finding.diagnosis}"

    def excused_by(self, declared: Iterable[KnownFailure]) -> list[KnownFailure]:
        return [known for known in declared if self.is_of(known) and any(map(self.matches, known.texts))]


def findings_by_clause(judgement: Judgement) -> defaultdict[str, list[Finding]]:
    findings = defaultdict(list)
    for finding in judgement.findings:
        findings[CLAUSES[finding.clause].id].append(finding)
    return findings


def binds(clause: Clause, judgement: Judgement) -> bool:
    row = ALGORITHMS.get(judgement.algorithm or "")
    return judgement.algorithm is not None and clause.needs <= (row.traits if row else set(judgement.traits))


def saw_training(judgement: Judgement) -> bool:
    return any(
        CLAUSES[finding.clause].core and finding.basis == "training" and finding.verdict in ("pass", "fail")
        for finding in judgement.findings
    )


def objections_to(judgement: Judgement) -> defaultdict[str, list[Objection]]:
    """By clause. No setting excuses our own error, or a subject that was never seen to train."""
    findings, trained = findings_by_clause(judgement), saw_training(judgement)
    objections: defaultdict[str, list[Objection]] = defaultdict(list)
    for clause in CLAUSES.values():
        for front in findings[clause.id]:
            objections[clause.id] += [
                Objection(each, behind=each is not front, excusable=OWN_FAILURE not in each.message)
                for each in (front, *front.behind)
                if each.objects
            ]
        if clause.core and binds(clause, judgement):
            gap = _gap_in_training(clause.id, findings[clause.id])
            objections[clause.id] += [Objection(gap, excusable=trained)] if gap else []
    return objections


def _gap_in_training(clause: str, findings: list[Finding]) -> Finding | None:
    """Why training did not decide a clause, if it did not. A crash decides nothing."""
    trained = [each for each in findings if each.basis == "training" and each.verdict != "error"]
    if trained and worst(trained).verdict != "unchecked":
        return None
    if reasons := trained or [finding for finding in findings if finding.basis == "nothing"]:
        return Finding(clause, "unchecked", worst(reasons).message)
    return Finding(clause, "unchecked", NOT_TRAINED if findings else NOT_OBSERVED)
