"""From findings to results: every clause gets one verdict, under the user's known failures and pins."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from rlconform.findings import Finding, Judgement, worst
from rlconform.results import PIN_PREFIX, Fingerprint, Result
from rlconform.settings import Settings
from rlconform.spec import CLAUSES, Clause

NOT_OBSERVED = "nothing in this run exercised it"
NOT_TRAINED = "training did not exercise it, and worked cases do not stand in for that"
_NUMBER = re.compile(r"[-−+]?\b\d[\d.]*(e[-+]?\d+)?")


def conclude(judgement: Judgement, settings: Settings) -> list[Result | Fingerprint]:
    """One result for each clause that binds the algorithm, one for each pin, and the fingerprint."""
    algorithm = judgement.algorithm
    fingerprint = Fingerprint(
        algorithm=algorithm,
        values=dict(judgement.fingerprint),
        dialect=dict(judgement.dialect),
        summary=judgement.summary,
        cut_short=judgement.cut_short,
    )
    if algorithm is None:
        return [fingerprint]
    findings = defaultdict(list)
    for finding in judgement.findings:
        findings[CLAUSES[finding.clause].id].append(finding)
    results = [
        _result(algorithm, clause, findings[clause.id], settings)
        for clause in CLAUSES.values()
        if algorithm in clause.algorithms
        or any(seen.objects or seen.verdict == "pass" for seen in findings[clause.id])
    ]
    return [*results, *_pin_results(algorithm, judgement.dialect, settings), fingerprint]


def clause_ids(algorithm: str, settings: Settings) -> list[str]:
    """The clauses and pins that get a result whatever is observed."""
    lines = conclude(Judgement(algorithm), settings)
    return [line.clause for line in lines if isinstance(line, Result)]


def _result(algorithm: str, clause: Clause, findings: list[Finding], settings: Settings) -> Result:
    declared = [k for k in settings.known if k.clause == clause.id and algorithm in k.algorithms]

    def reason_for(finding: Finding) -> str:
        verdict = "fail" if finding.verdict == "unexplained" else finding.verdict
        text = f"{finding.message} {finding.diagnosis}"
        return next((k.reason for k in declared if k.verdict == verdict and k.matches in text), "")

    # A known failure must not hide a second, undeclared one of the same clause.
    problems = [finding for finding in findings if finding.objects]
    undeclared = [finding for finding in problems if not reason_for(finding)]
    # Nor may a failed SHOULD, which fails no run, hide a crash or a doubt.
    serious = [each for each in undeclared if each.verdict != "fail" or not _is_should(clause, each)]
    gap = _gap_in_training(clause, findings) if clause.core and not serious else None
    deciding = [gap] if gap else serious or undeclared or problems
    finding = worst(deciding or _telling(clause, findings))
    result = Result(
        algorithm=algorithm,
        clause=clause.id,
        level="should" if _is_should(clause, finding) else "must",
        verdict="unchecked" if finding.verdict == "inapplicable" else finding.verdict,
        applies=finding.verdict != "inapplicable",
        required=gap is not None,
        message="\nAlso: ".join(
            _distinct(each.message for each in (finding, *deciding) if each.verdict == finding.verdict)
        ),
        diagnosis=finding.diagnosis,
        location=finding.location,
    )
    if problems and not undeclared and not gap:
        return replace(result, verdict="known", reason=" ".join(dict.fromkeys(map(reason_for, problems))))
    if declared and finding.verdict == "pass":
        return replace(result, stale=True, reason=declared[0].reason)
    return result


def _gap_in_training(clause: Clause, findings: list[Finding]) -> Finding | None:
    """Why training did not decide a clause, if it did not."""
    trained = [finding for finding in findings if finding.basis == "training"]
    if trained and worst(trained).verdict != "unchecked":
        return None
    reasons = trained or [finding for finding in findings if finding.basis == "nothing"]
    return worst(reasons or [Finding(clause.id, "unchecked", NOT_TRAINED if findings else NOT_OBSERVED)])


def _telling(clause: Clause, findings: list[Finding]) -> list[Finding]:
    """A declined trial says nothing of whether a clause applies. Of a core clause, nor does a case."""
    silent = ("nothing", "case") if clause.core else ("nothing",)
    telling = [each for each in findings if each.verdict == "pass" or each.basis not in silent]
    return telling or findings or [Finding(clause.id, "unchecked", NOT_OBSERVED)]


def _distinct(messages: Iterable[str]) -> list[str]:
    """Messages that differ only in their numbers tell of one fault, seen in several runs."""
    first_of_kind: dict[str, str] = {}
    for message in messages:
        first_of_kind.setdefault("".join(_NUMBER.sub("", message).split()), message)
    return list(first_of_kind.values())


def _is_should(clause: Clause, finding: Finding) -> bool:
    return clause.level == "should" or (finding.advisory and finding.verdict == "fail")


def _pin_results(algorithm: str, seen: Mapping[str, str], settings: Settings) -> Iterator[Result]:
    for dialect, pinned in settings.dialect.get(algorithm, {}).items():
        result = Result(
            algorithm=algorithm,
            clause=PIN_PREFIX + dialect,
            level="must",
            verdict="pass",
            message=f"{pinned}, as pinned",
        )
        if dialect not in seen:
            yield replace(result, verdict="unchecked", message=f"pinned to {pinned}, but not observed")
        elif seen[dialect] != pinned:
            yield replace(result, verdict="fail", message=f"pinned to {pinned}, saw {seen[dialect]}")
        else:
            yield result
