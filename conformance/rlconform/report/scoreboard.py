"""Runs gathered by library: the model behind the page and `compare`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rlconform.findings import Measured
from rlconform.report import wording
from rlconform.results import Gate, Result, Results, Status
from rlconform.spec import ALGORITHMS, CLAUSES

_WORST_FIRST = list(wording.MARKS)


@dataclass
class Cell:
    """One clause of one algorithm in one library. Several runs may have judged it, and the worst decides."""

    results: list[Result] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)  # for each result, what was audited
    set_aside: bool = False  # by a review

    @property
    def result(self) -> Result:
        return min(self.results, key=lambda result: _WORST_FIRST.index(_state(result)))

    @property
    def state(self) -> str:
        return "aside" if self.set_aside else _state(self.result)

    @property
    def evidence(self) -> dict[tuple[str, ...], list[str]]:
        """Each distinct state and its lines, worst first, with the scripts that gave it if others differ."""
        found: dict[tuple[str, ...], list[str]] = defaultdict(list)
        pairs = zip(self.results, self.scripts, strict=True)
        for result, script in sorted(pairs, key=lambda pair: _WORST_FIRST.index(_state(pair[0]))):
            told = (wording.state(result), *wording.evidence(result))
            found[told].append(script)
        return {
            told: list(filter(None, scripts)) if len(found) > 1 else [] for told, scripts in found.items()
        }


def _state(result: Result) -> str:
    """Beside other libraries a failed SHOULD must not look like a failed MUST, declared or not."""
    return "should" if result.verdict == "known" and result.level == "should" else wording.state(result)


@dataclass
class Library:
    """One version of one subject, from all of its runs."""

    name: str
    version: str = ""
    runs: list[Results] = field(default_factory=list)
    cells: dict[str, dict[str, Cell]] = field(default_factory=dict)  # algorithm -> clause -> cell
    dialect: dict[str, dict[str, str]] = field(default_factory=dict)  # algorithm -> dialect -> variant
    measured: dict[str, dict[str, Measured | None]] = field(default_factory=dict)
    gates: list[Gate] = field(default_factory=list)

    def add(self, results: Results) -> None:
        self.runs.append(results)
        self.gates += results.gates
        script = results.run.notes[0] if results.run.command == "audit" and results.run.notes else ""
        for result in results.results:
            cell = self.cells.setdefault(result.algorithm, {}).setdefault(result.clause, Cell())
            cell.results.append(result)
            cell.scripts.append(script)
        for seen in results.fingerprints:
            if seen.algorithm:
                self.dialect[seen.algorithm] = seen.dialect | self.dialect.get(seen.algorithm, {})
                self.measured[seen.algorithm] = seen.values | self.measured.get(seen.algorithm, {})

    def variants(self, algorithm: str, dialect: str) -> list[str]:
        """Several, where its runs had different settings."""
        own = [seen for results in self.runs for seen in results.fingerprints if seen.algorithm == algorithm]
        return list(dict.fromkeys(seen.dialect[dialect] for seen in own if dialect in seen.dialect))

    @property
    def absent(self) -> str:
        """Why the library could not be run, if no run of it could."""
        reasons = [results.run.absent for results in self.runs]
        return reasons[0] if all(reasons) else ""

    @property
    def complete(self) -> bool:
        return all(results.complete for results in self.runs)

    @property
    def doubt(self) -> str:
        """In a word, why its cells do not tell the whole story: they may all be passes."""
        if not self.complete:
            return "incomplete"
        doubtful = [
            results
            for results in self.runs
            if not results.run.absent
            and (results.results or not results.gates)
            and results.status in (Status.ERROR, Status.INCONCLUSIVE)
        ]
        return wording.standing(doubtful[0]).lower() if doubtful else ""


def libraries(runs: Iterable[Results]) -> list[Library]:
    grouped: dict[tuple[str, str], list[Results]] = defaultdict(list)
    for results in runs:
        grouped[results.run.subject, wording.own_version(results.run)].append(results)
    return [gather(name, version, own) for (name, version), own in grouped.items()]


def gather(name: str, version: str, runs: Iterable[Results]) -> Library:
    library = Library(name, version)
    for results in runs:
        library.add(results)
    return library


def in_spec_order(names: Iterable[str]) -> list[str]:
    """Algorithms or clauses, once each. Those that this release does not know come last."""
    order = {name: position for position, name in enumerate((*ALGORITHMS, *CLAUSES))}
    return sorted(set(names), key=lambda name: (order.get(name, len(order)), name))
