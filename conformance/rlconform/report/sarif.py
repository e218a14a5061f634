"""Results as SARIF 2.1.0, for code scanning and editors: a rule per clause, and whatever needs attention.

A run that is inconclusive or cut off has `executionSuccessful` false.
"""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from rlconform.report import wording
from rlconform.report.places import Place, in_repository, place_of
from rlconform.report.wording import printable
from rlconform.results import Result, Results, RunHeader, Status
from rlconform.spec import CLAUSES

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render(runs: Iterable[Results]) -> str:
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [_run(results) for results in runs]}
    return json.dumps(log, indent=2, ensure_ascii=False) + "\n"


def _run(results: Results) -> dict[str, Any]:
    run, shown = results.run, list(filter(wording.needs_attention, results.results))
    driver: dict[str, Any] = {
        "name": "rlconform",
        "rules": [_rule(clause) for clause in dict.fromkeys(result.clause for result in shown)],
    }
    if version := run.versions.get("rlconform"):
        driver["version"] = printable(version)
    # An empty list of results would otherwise pass for a clean run.
    decided = results.complete and (results.status is Status.CONFORMS or bool(results.failures))
    outcome = {"level": "note" if decided else "error", "message": _text(wording.conclusion(results))}
    return {
        "tool": {"driver": driver},
        "automationDetails": {"id": printable(f"rlconform/{run.command}/{run.subject}/")},
        "invocations": [{"executionSuccessful": decided, "toolExecutionNotifications": [outcome]}],
        "results": [_result(result, run) for result in shown],
    }


def _rule(name: str) -> dict[str, Any]:
    rule: dict[str, Any] = {
        "id": printable(name),
        "shortDescription": _text(wording.requirement(name) or name),
    }
    if clause := CLAUSES.get(name):
        rule |= {
            "fullDescription": _text(clause.statement),
            "help": _text(f"{clause.why}\nLook for: {clause.look_for}\nSource: {clause.source}"),
            "defaultConfiguration": {"level": "error" if clause.level == "must" else "warning"},
        }
    return rule


def _result(result: Result, run: RunHeader) -> dict[str, Any]:
    state = wording.state(result, run.strict)
    # Code scanning refuses a result without a location, so the subject's own file stands in.
    subject = run.subject.partition(":")[0]
    place = place_of(result) or Place(in_repository(subject) or subject, 0, False)
    identity = "\n".join([result.algorithm, result.clause, *result.faults])
    entry: dict[str, Any] = {
        "ruleId": printable(result.clause),
        "level": {"should": "warning", "known": "note", "accepted": "note"}.get(state, "error"),
        "message": _text(wording.failure_text(result)),
        "locations": [
            {
                "physicalLocation": {
                    "artifactLocation": {"uri": quote(printable(place.file))},
                    "region": {"startLine": max(place.line, 1)},
                }
            }
        ],
        "partialFingerprints": {"failure/v1": sha256(printable(identity).encode()).hexdigest()},
    }
    if state in ("known", "accepted"):
        entry["suppressions"] = [{"kind": "external", "justification": printable(result.reason)}]
    return entry


def _text(text: str) -> dict[str, str]:
    return {"text": printable(text)}
