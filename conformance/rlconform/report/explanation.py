"""The spec in words: a page for each clause and dialect, and the whole of it as Markdown."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rlconform.errors import unknown
from rlconform.results import PIN_PREFIX
from rlconform.spec import ALGORITHMS, CLAUSES, SPEC_VERSION, Clause, clauses_for
from rlconform.spec.clauses import FAMILIES, PAPERS
from rlconform.spec.dialects import DIALECTS, Dialect

_WIDTH = 100


class Examples(NamedTuple):
    cases: list[str]  # the source of each worked case
    faults: list[str]  # what each mutant does


def explain(name: str, examples_of: Callable[[str], Examples]) -> str:
    """The page of a clause or dialect, or the list of a family's or an algorithm's clauses."""
    key = name.strip().lower()
    if key in CLAUSES:
        return _clause_page(CLAUSES[key], examples_of(key))
    if key.removeprefix(PIN_PREFIX) in DIALECTS:
        return _dialect_page(DIALECTS[key.removeprefix(PIN_PREFIX)])
    if key in ALGORITHMS:  # before families, so that `ppo` lists all that binds PPO
        return listing(clauses_for(key))
    if key in FAMILIES:
        return listing(clause for clause in CLAUSES.values() if clause.family == key)
    raise unknown("clause", name, [*CLAUSES, *DIALECTS])


def listing(clauses: Iterable[Clause]) -> str:
    return "\n".join(f"{clause.id:<24}{clause.level.upper():<8}{clause.requirement}" for clause in clauses)


def _clause_page(clause: Clause, examples: Examples) -> str:
    page = _page(
        f"{clause.id}   {clause.level.upper()}   {_names(clause.algorithms)}",
        {
            "Holds when": clause.statement,
            "Why": clause.why,
            "Look for": clause.look_for,
            "Catches": "\n".join(f"- {fault}" for fault in examples.faults),
            "Source": _cite(clause.source),
        },
    )
    cases = [f"Worked case\n\n{textwrap.indent(case.rstrip(), '    ')}" for case in examples.cases]
    return "\n\n".join([page, *cases])


def _dialect_page(dialect: Dialect) -> str:
    return _page(
        f"{dialect.id}   dialect, never a failure unless pinned   {_names(dialect.algorithms)}",
        {
            "Varies": dialect.statement,
            "Variants": ", ".join(dialect.variants),
            "Source": _cite(dialect.source),
        },
    )


def _page(title: str, sections: dict[str, str]) -> str:
    blocks = [title]
    for heading, text in sections.items():
        lines = [line for paragraph in text.split("\n") for line in _wrap(paragraph, _WIDTH - 12)]
        if lines:
            blocks.append(heading.ljust(12) + f"\n{' ' * 12}".join(lines))
    return "\n\n".join(blocks)


def _cite(source: str) -> str:
    cited = [part.strip() for part in source.split(";")]
    papers = [paper for short, paper in PAPERS.items() if any(part.startswith(short) for part in cited)]
    return "\n".join([source, *papers])


def _names(algorithms: Iterable[str]) -> str:
    return ", ".join(algorithms).upper()


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def as_markdown() -> str:
    return "\n\n".join(_markdown_blocks()) + "\n"


def _markdown_blocks() -> Iterator[str]:
    yield "# Clauses"
    yield "<!-- Generated from the spec: rlconform explain --markdown > docs/clauses.md -->"
    yield (
        f"Version {SPEC_VERSION} of the spec has {len(CLAUSES)} clauses, whose ids are stable. A failed MUST "
        "fails a run;\na failed SHOULD is shown, and counts under `--strict`. `rlconform explain CLAUSE` "
        "adds why a clause matters\nand the usual causes of its failure."
    )
    for family, title in FAMILIES.items():
        yield f"## {title}"
        yield _table(
            ("Clause", "Level", "Binds", "Holds when", "Source"),
            [
                (f"`{each.id}`", each.level.upper(), _names(each.algorithms), each.statement, each.source)
                for each in CLAUSES.values()
                if each.family == family
            ],
        )
    yield "## Dialects"
    yield "Legitimate variants. Each is inferred and printed, and fails only where it differs from a pin."
    yield _table(
        ("Dialect", "Of", "Variants", "What varies", "Source"),
        [
            (
                f"`{each.id}`",
                _names(each.algorithms),
                f"`{'`, `'.join(each.variants)}`",
                each.statement,
                each.source,
            )
            for each in DIALECTS.values()
        ],
    )
    yield "## Papers"
    yield "\n".join(f"- **{short}**: {paper}" for short, paper in PAPERS.items())


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    """The spec's own text is Markdown already: only the column separator is escaped."""
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
