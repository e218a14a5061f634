"""Results as Markdown, for a CI summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rlconform.report import wording
from rlconform.results import Results

# Entities for what HTML reads, a backslash for what Markdown and GitHub read.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MARKUP = re.compile(r"[\\`*\[\]|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    """`text` on one line, with nothing left that a renderer would act on."""
    one_line = wording.printable(" ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", one_line).translate(_ENTITIES)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows. Every cell is escaped."""
    lines = [f"| {' | '.join(map(escape, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if lines[1:] else ""


def render(runs: Sequence[Results]) -> str:
    return "\n\n".join(filter(None, _blocks(runs))) + "\n"


def _blocks(runs: Sequence[Results]) -> Iterator[str]:
    yield "# rlconform results"
    yield table(
        ["Subject", "Version", "Algorithms", "Outcome"],
        [
            [
                results.run.subject,
                wording.own_version(results.run),
                ", ".join(results.algorithms),
                wording.conclusion(results),
            ]
            for results in runs
            if not results.speeds or results.results or not results.complete
        ],
    )
    for results in runs:
        yield from _clauses(results)
    if gates := [(results.run, gate) for results in runs for gate in results.gates]:
        yield "## Gates"
        yield table(
            ["Subject", "Algorithm", "Task", "Verdict", "Return"],
            [
                [run.subject, gate.algorithm, gate.task, gate.verdict, wording.gate_returns(gate)]
                for run, gate in gates
            ],
        )
    if speeds := [speed for results in runs for speed in results.speeds]:
        yield "## Speed"
        yield table(
            ["Benchmark", "Implementation", "Speed"],
            [
                [speed.benchmark, speed.implementation, f"{speed.ratio:.3g}× {speed.baseline}"]
                for speed in speeds
            ],
        )


def _clauses(results: Results) -> Iterator[str]:
    if not (results.results or results.fingerprints):
        return
    yield f"## {escape(results.run.subject)}"
    yield escape(" ".join([f"Run with {wording.versions(results.run)}.", *results.run.notes]))
    rows = []
    for result in filter(wording.needs_attention, results.results):
        state = wording.state(result, results.run.strict)
        verdict = f"{wording.MARKS[state]} {wording.LABELS[state]}"
        rows.append([verdict, result.algorithm, result.clause, " — ".join(wording.evidence(result))])
    yield table(["Verdict", "Algorithm", "Clause", "Evidence"], rows)
    details = [
        table(
            ["Algorithm", "Seen", "Dialect", "Measured"],
            [
                [
                    seen.algorithm or "none",
                    seen.summary,
                    wording.settings(seen.dialect),
                    wording.settings(seen.values),
                ]
                for seen in results.fingerprints
            ],
        ),
        table(
            ["Algorithm", "Clause", "State", "Reason"],
            [
                [
                    each.algorithm,
                    each.clause,
                    wording.LABELS[wording.state(each)],
                    " — ".join(wording.evidence(each)),
                ]
                for each in results.results
                if each.verdict == "unchecked" and not wording.needs_attention(each)
            ],
        ),
    ]
    yield "<details><summary>Dialects, measured values and unchecked clauses</summary>"
    yield from details
    yield "</details>"
