"""Settles the clauses about time limits, from a run whose episodes have the script's own length.

The probe's short episodes can mislead either way. A script that hard-codes `t == 1000` looks wrong on them,
and one that ends episodes by its own counter never gets that far.
"""

from dataclasses import replace

from rlconform.audit.child import Attempt
from rlconform.audit.limits import AT_TIME_LIMITS, TRUNCATION
from rlconform.findings import Finding, Judgement, worst
from rlconform.objections import binds
from rlconform.spec import CLAUSES

# These pass for want of a wrong row, and long episodes leave too few such rows for a replay to draw.
_BY_ABSENCE = ("data.transition", "data.autoreset")
_WRONG = ("fail", "unexplained")


def acquits(short: Judgement, own: Judgement) -> bool:
    """The objection may then have been about a termination on the last allowed step, which `own` lacks."""
    pairs = ((_decisive(short, clause), _decisive(own, clause)) for clause in AT_TIME_LIMITS)
    sampled = "replay" in short.traits
    return any(
        first.verdict in _WRONG and second.verdict == "pass" and _overrules(second, first, sampled=sampled)
        for first, second in pairs
    )


def settle(short: Attempt, own: Attempt) -> None:
    """Amend the judgement of the run on `short` episodes."""
    judgement = short.judgement
    for clause in AT_TIME_LIMITS:
        first, second = _decisive(judgement, clause), _decisive(own.judgement, clause)
        # On so few updates, the second run may have been taken for an algorithm that it is not.
        counts = not judgement.account or (CLAUSES[clause].general and binds(CLAUSES[clause], judgement))
        if counts and _overrules(second, first, sampled="replay" in judgement.traits):
            _replace(judgement, second)
        elif (
            counts
            and clause in TRUNCATION
            and first.message
            and second.verdict != "pass"
            and not first.objects
        ):
            _replace(judgement, _unseen(first, second, short, own))
        # A known failure of the clause must not excuse an error that it outranks.
        judgement.findings += [each for each in (second, *second.behind) if each.verdict == "error"]


def _overrules(second: Finding, first: Finding, *, sampled: bool) -> bool:
    if second.verdict == "pass":
        if first.at_any_limit or (sampled and first.objects and first.clause in _BY_ABSENCE):
            return False
        return first.verdict not in ("pass", "error")
    if second.at_any_limit and not first.at_any_limit:
        return True  # the rows that its own limit cut were right, whatever the short episodes showed
    return second.objects and worst([first, second]) is second


def _unseen(first: Finding, second: Finding, short: Attempt, own: Attempt) -> Finding:
    """The verdict where the script's own episodes gave none."""
    if short.limit == own.limit == "absent":
        return replace(first, verdict="inapplicable", message="the script ends no episode at a time limit")
    if own.limit in ("absent", "never trained on") or first.verdict != "pass":
        return first
    cause = own.judgement.cut_short or second.message or "no row that it cut was trained on"
    message = f"it holds on short episodes, but was not seen at the script's own time limit: {cause}"
    return replace(first, verdict="unchecked", message=message)


def _decisive(judgement: Judgement, clause: str) -> Finding:
    findings = [finding for finding in judgement.findings if finding.clause == clause]
    return worst(findings) if findings else Finding(clause, "unchecked", "")


def _replace(judgement: Judgement, finding: Finding) -> None:
    judgement.findings = [*(other for other in judgement.findings if other.clause != finding.clause), finding]
