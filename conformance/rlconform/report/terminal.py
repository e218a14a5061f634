"""Results for a terminal: anything wrong in full, the rest in a few lines."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from click import style, unstyle

from rlconform.report import wording
from rlconform.report.comparison import Difference
from rlconform.report.scoreboard import Library
from rlconform.report.wording import printable
from rlconform.results import Fingerprint, Result, Results, RunHeader, Status
from rlconform.spec import CLAUSES

_WIDTH = 110
_INDENT = " " * 6
_LABEL_WIDTH = 11
_COLOURS = {
    **dict.fromkeys(("fail", "stale", "lost", "error"), "red"),
    **dict.fromkeys(("unchecked", "inapplicable")),
    "pass": "green",
    "unverified": "yellow",
}
# The states that the summary lists by their reasons, with their labels.
_ROWS = {"lost": "lost", "unverified": "unverified", "unchecked": "unchecked", "inapplicable": "n/a"}


def heading(run: RunHeader) -> str:
    about = f"{wording.versions(run)}; seed {run.seed}" if run.versions else f"seed {run.seed}"
    lines = [f"{style(printable(run.subject), bold=True)}   {style(printable(about), dim=True)}"]
    return "\n".join(lines + [_INDENT + printable(note) for note in run.notes])


def section(
    results: Sequence[Result], fingerprint: Fingerprint | None, strict: bool = False, verbose: bool = False
) -> str:
    """One algorithm: its summary, then each result that needs attention, or under `verbose` each one."""
    blocks = ["\n".join(_summary(results, fingerprint, strict))]
    shown = [
        result
        for result in results
        if verbose or wording.state(result) not in ("pass", *_ROWS) or (result.note and not result.lost)
    ]
    # One crash is the error of every clause that the trial was to judge, and is told once.
    groups = defaultdict(list)
    for result in shown:
        groups[result.message if result.verdict == "error" else result].append(result)
    blocks += ["\n".join(_block(group, strict)) for group in groups.values()]
    return "\n" + "\n\n".join(blocks)


def closing(results: Results) -> str:
    colour = {Status.CONFORMS: "green", Status.INCONCLUSIVE: "yellow"}.get(results.status, "red")
    return "\n" + style(printable(wording.conclusion(results)), fg=colour, bold=True)


def render(results: Results, verbose: bool = False) -> str:
    fingerprints = {fingerprint.algorithm: fingerprint for fingerprint in results.fingerprints}
    algorithms = dict.fromkeys([*(result.algorithm for result in results.results), *fingerprints])
    parts = [heading(results.run)]
    for algorithm in algorithms:
        own = [result for result in results.results if result.algorithm == algorithm]
        parts.append(section(own, fingerprints.get(algorithm), results.run.strict, verbose))
    for gate in results.gates:
        text = f"{gate.algorithm}  gate on {gate.task}: {gate.verdict}, {wording.gate_returns(gate)}"
        parts.append("\n" + printable(text))
    for speed in results.speeds:
        text = f"{speed.benchmark}: {speed.implementation} {speed.ratio:.3g}× {speed.baseline}"
        parts.append(_INDENT + printable(text))
    return "\n".join([*parts, closing(results)])


def plain(results: Results) -> str:
    return unstyle(render(results))


def _summary(results: Sequence[Result], fingerprint: Fingerprint | None, strict: bool) -> Iterator[str]:
    if results:
        yield f"{style(printable(results[0].algorithm).ljust(5), bold=True)} {wording.tally(results, strict)}"
    if fingerprint and fingerprint.summary:
        yield textwrap.indent(printable(fingerprint.summary), _INDENT if results else "")
    if passed := [result.clause for result in results if wording.state(result) == "pass"]:
        yield _row("pass", wording.by_family(passed))
    for state, label in _ROWS.items():
        reasons = wording.by_message(result for result in results if wording.state(result) == state)
        for index, (reason, clauses) in enumerate(reasons.items()):
            yield _row("" if index else label, f"{wording.by_family(clauses)}: {reason}")
        if state == "lost" and reasons:
            notes = [result.note for result in results if wording.state(result) == state and result.note]
            yield _row("", f"{notes[0] if notes else ''} If this is meant, run with --accept.".strip())
    if fingerprint and fingerprint.dialect:
        yield _row("dialect", wording.settings(fingerprint.dialect))
    if fingerprint and fingerprint.values:
        yield _row("measured", wording.settings(fingerprint.values))


def _row(label: str, text: str) -> str:
    lines = textwrap.wrap(
        printable(text), _WIDTH - len(_INDENT) - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    label = style(label.ljust(_LABEL_WIDTH), fg=_COLOURS.get(label), dim=not _COLOURS.get(label))
    return _INDENT + label + f"\n{_INDENT}{' ' * _LABEL_WIDTH}".join(lines)


def _block(group: Sequence[Result], strict: bool) -> Iterator[str]:
    result = group[0]
    state = wording.state(result, strict)
    title = f"{result.clause}   {wording.requirement(result.clause)}"
    if len(group) > 1:
        title = f"{len(group)} clauses could not be judged"
    label = style(state.upper().ljust(5), fg=_COLOURS.get(state, "yellow"), bold=True)
    yield f"{label} {printable(result.algorithm)}  {style(printable(title), bold=True)}"
    lines = wording.evidence(result)
    if len(group) > 1:
        lines += textwrap.wrap(
            wording.by_family(each.clause for each in group),
            _WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
    elif result.clause in CLAUSES and wording.needs_attention(result):
        more = f"More: rlconform explain {result.clause}"
        lines.append(f"{lines.pop()}   {more}" if result.location else more)
    yield from (_INDENT + printable(line) for line in lines)


def comparison(before: Library, after: Library, found: Sequence[Difference], doubts: Sequence[str]) -> str:
    lines = [
        printable(f"{side}  {library.name}   {library.version}")
        for side, library in (("before", before), ("after ", after))
    ]
    names = max((len(difference.name) for difference in found), default=0)
    for (algorithm, kind), group in groupby(found, lambda each: (each.algorithm, each.kind)):
        lines.append("\n" + style(printable(f"{algorithm}  {kind}"), bold=True))
        for difference in group:
            change = printable(f"{difference.name.ljust(names)}  {difference.before} → {difference.after}")
            lines.append(
                _INDENT + (style(f"{change}   REGRESSION", fg="red") if difference.regression else change)
            )
            lines += [2 * _INDENT + printable(line) for line in difference.evidence]
    regressions = sum(difference.regression for difference in found)
    summary = f"{wording.count(len(found), 'difference')}, {wording.count(regressions, 'regression')}."
    lines.append("\n" + style(summary, fg="red" if regressions else None, bold=True))
    return "\n".join(lines + [warning(f"Inconclusive: {doubt}.") for doubt in doubts])


def warning(text: str) -> str:
    return style(printable(text), fg="yellow")
