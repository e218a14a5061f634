"""Results as JUnit XML: a suite per run and a test case per clause. It is green only if the run conforms.

A `fail`, a stale known failure, and an accepted clause or a pin no longer seen are a `<failure>`. An `error`,
`unexplained`, an unverified core clause, and a run that was cut off, is absent or checked nothing are an
`<error>`. `known`, any other `unchecked` and a failed SHOULD are `<skipped>`, with the reason.
"""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rlconform.report import wording
from rlconform.report.places import Place, place_of
from rlconform.report.wording import printable
from rlconform.results import Results, Status

_ELEMENT_OF_STATE = {
    "fail": "failure",
    "stale": "failure",
    "lost": "failure",
    "error": "error",
    "unexplained": "error",
    "inconclusive": "error",
    "unverified": "error",
    "should": "skipped",
    "known": "skipped",
    "accepted": "skipped",
    "unchecked": "skipped",
    "inapplicable": "skipped",
    "pass": "system-out",
}
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(runs: Iterable[Results]) -> str:
    root = Element("testsuites", name="rlconform")
    root.extend([_suite(results) for results in runs])
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(len(element.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # which the schema gives only to a suite
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(results: Results) -> Element:
    run = results.run
    suite = Element("testsuite", name=printable(run.subject))
    properties = SubElement(suite, "properties")
    for name, value in {**run.versions, "spec": run.spec, "seed": str(run.seed)}.items():
        SubElement(properties, "property", name=printable(name), value=printable(value))

    def add_case(group: str, name: str, state: str, summary: str, text: str, at: Place | None = None) -> None:
        case = SubElement(suite, "testcase", classname=printable(f"rlconform.{group}"), name=printable(name))
        if at:
            case.attrib |= {"file": printable(at.file)} | ({"line": str(at.line)} if at.line else {})
        outcome = SubElement(case, _ELEMENT_OF_STATE[state])
        outcome.text = printable(text)
        if state != "pass":
            outcome.set("message", printable(f"{wording.LABELS.get(state, state)}: {summary}"))

    for result in results.results:
        state = wording.state(result, run.strict)
        summary = result.reason or result.message
        text = result.message if state == "pass" else wording.failure_text(result)
        add_case(result.algorithm, result.clause, state, summary, text, place_of(result))
    for gate in results.gates:
        returns = wording.gate_returns(gate)
        add_case(
            gate.algorithm, f"gate.{gate.name or gate.task}", gate.verdict, returns, gate.message or returns
        )
    only_measured = results.complete and results.speeds and not (results.results or results.gates)
    looks_green = suite.find(".//failure") is None and suite.find(".//error") is None
    hides_its_status = looks_green and results.status is not Status.CONFORMS and not only_measured
    if hides_its_status or results.unjudged or not results.complete:
        seen = "\n".join(fingerprint.summary for fingerprint in results.fingerprints)
        add_case("run", "conclusive", "inconclusive", wording.conclusion(results), seen)
    return suite
