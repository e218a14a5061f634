"""Results as workflow commands, which GitHub Actions shows beside the lines of a pull request.

A failed SHOULD is a warning. A package that tox installed is traced to its source in the repository, up to
two folders deep. A notebook is annotated as a whole.
"""

from collections.abc import Iterator

from rlconform.report import wording
from rlconform.report.places import place_of
from rlconform.results import Results

_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {":": "%3A", ",": "%2C"}


def render(results: Results) -> Iterator[str]:
    for group in wording.problems(results):
        result = group[0]
        state = wording.state(result, results.run.strict)
        if state in wording.HARMLESS and state != "should":
            continue
        properties = {"title": f"rlconform: {result.algorithm} {wording.title(group)}"}
        if (place := place_of(result)) and place.in_repository:
            properties |= {"file": place.file} | ({"line": str(place.line)} if place.line else {})
        listed = ",".join(f"{name}={_escaped(value, _IN_PROPERTY)}" for name, value in properties.items())
        message = _escaped("\n".join(wording.evidence(result)), _IN_MESSAGE)
        yield f"::{'warning' if state == 'should' else 'error'} {listed}::{message}"


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return wording.printable(text).translate(str.maketrans(escapes))
