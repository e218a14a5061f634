"""Results as one self-contained HTML page. The template escapes everything that it is given."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlconform.report import wording
from rlconform.report.charts import GateChart
from rlconform.report.profile import GRADES, Profile
from rlconform.report.review import NOT_COUNTED, LibraryReview
from rlconform.report.scoreboard import Cell, Library, in_spec_order, libraries
from rlconform.results import Gate, Results, Speed
from rlconform.spec import CLAUSES
from rlconform.spec.clauses import FAMILIES
from rlconform.spec.dialects import DIALECTS


@dataclass(frozen=True)
class _Matrix:
    """One algorithm: the libraries that have it, and its clauses by family."""

    algorithm: str
    columns: list[Library]
    families: dict[str, list[str]]
    dialects: list[str]

    def row(self, clause: str) -> list[Cell | None]:
        return [library.cells.get(self.algorithm, {}).get(clause) for library in self.columns]


def render(runs: Sequence[Results], reviews: Mapping[str, LibraryReview] = {}) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
    )
    environment.globals.update(
        wording=wording,
        clauses=CLAUSES,
        dialects={each.id: each for each in DIALECTS.values()},
        states_of=_states,
        tally_of=_tally,
        grades=GRADES,
        not_counted=NOT_COUNTED,
        in_spec_order=in_spec_order,
    )
    judged = libraries(results for results in runs if results.run.command in ("check", "audit"))
    algorithms = in_spec_order(algorithm for library in judged for algorithm in library.cells)
    profiles = [Profile(library, reviews, runs) for library in judged]
    for profile in profiles:
        for cell in (cell for cells in profile.library.cells.values() for cell in cells.values()):
            cell.set_aside = profile.is_set_aside(cell.results)
    return environment.get_template("page.html").render(
        runs=runs,
        libraries=judged,
        profiles=profiles,
        stated=in_spec_order(clause for each in judged for cells in each.cells.values() for clause in cells),
        reviewed=any(profile.review.defect for profile in profiles),
        audits=[results for results in runs if results.run.command == "audit" and _has_settings(results)],
        matrices=[_matrix(algorithm, judged) for algorithm in algorithms],
        gates=_gates(runs),
        speeds=_speeds(runs),
    )


def _matrix(algorithm: str, judged: Sequence[Library]) -> _Matrix:
    columns = [library for library in judged if algorithm in library.cells]
    families = defaultdict(list)
    for clause in in_spec_order(clause for library in columns for clause in library.cells[algorithm]):
        family = clause.partition(".")[0]
        families[FAMILIES.get(family, family.capitalize())].append(clause)
    dialects = {name: None for library in columns for name in library.dialect.get(algorithm, {})}
    return _Matrix(algorithm, columns, families, list(dialects))


def _has_settings(results: Results) -> bool:
    return any(seen.algorithm and seen.values for seen in results.fingerprints)


def _states(cells: dict[str, Cell]) -> dict[str, int]:
    counts = Counter(cell.state for cell in cells.values())
    return {state: counts[state] for state in wording.MARKS if counts[state]}


def _tally(cells: dict[str, Cell]) -> str:
    return ", ".join(f"{count} {wording.LABELS[state]}" for state, count in _states(cells).items())


def _gates(runs: Sequence[Results]) -> list[tuple[Gate, GateChart, list[tuple[Results, Gate]]]]:
    """For each gate: one of its lines, its scales, and the runs that tried it."""
    groups = defaultdict(list)
    for results in runs:
        for gate in (gate for gate in results.gates if gate.returns):  # with no seed there is nothing to draw
            groups[gate.algorithm, gate.task, gate.name].append((results, gate))
    order = in_spec_order(algorithm for algorithm, _, _ in groups)
    rows = sorted(groups.values(), key=lambda group: (order.index(group[0][1].algorithm), -len(group)))
    return [(group[0][1], GateChart.of([gate for _, gate in group]), group) for group in rows]


def _speeds(runs: Sequence[Results]) -> dict[tuple[str, str], list[Speed]]:
    groups = defaultdict(list)
    for results in runs:
        for speed in results.speeds:
            groups[speed.benchmark, speed.baseline].append(speed)
    return groups
