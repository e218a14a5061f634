"""One library in words: its defects by grade, how deeply it was probed, and its gates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from rlconform.report import wording
from rlconform.report.review import COUNTED, NOT_COUNTED, Entry, LibraryReview
from rlconform.report.scoreboard import Library, in_spec_order
from rlconform.results import PIN_PREFIX, Gate, Result, Results
from rlconform.spec import CLAUSES

UNGRADED = "ungraded"
GRADES = {UNGRADED: "Not graded", **COUNTED, **NOT_COUNTED}


@dataclass
class Defect:
    """One cause, however many clauses and algorithms it fails."""

    words: str
    grade: str = UNGRADED
    at: str = ""
    source_link: str = ""
    script_link: str = ""
    results: list[Result] = field(default_factory=list)

    @property
    def algorithms(self) -> list[str]:
        return in_spec_order(result.algorithm for result in self.results)

    @property
    def clauses(self) -> list[str]:
        return in_spec_order(result.clause for result in self.results)


class Profile:
    def __init__(
        self, library: Library, reviews: Mapping[str, LibraryReview], runs: Sequence[Results]
    ) -> None:
        self.library = library
        review = reviews.get(library.name)
        is_current = review and library.version.rpartition(" ")[2] == review.version
        self.review = review if review and is_current else LibraryReview()
        self.gates: list[tuple[Results, Gate]] = [
            (results, gate)
            for results in runs
            if (results.run.subject, wording.own_version(results.run)) == (library.name, library.version)
            for gate in results.gates
        ]
        order = in_spec_order(gate.algorithm for _, gate in self.gates)
        self.gates.sort(key=lambda pair: order.index(pair[1].algorithm))
        self.defects = self._defects()

    @property
    def date(self) -> str:
        """Of the oldest run."""
        return min(results.run.date for results in self.library.runs)

    @property
    def audited_only(self) -> bool:
        return all(results.run.command == "audit" for results in self.library.runs)

    @property
    def depth(self) -> tuple[int, int]:
        """How many clauses were decided, and how many bind the algorithms that were judged.

        The total is the spec's, so that a run gains nothing by leaving a clause out or not meeting it.
        """
        decided = bound = 0
        for algorithm, cells in self.library.cells.items():
            own = {clause: cell for clause, cell in cells.items() if not clause.startswith(PIN_PREFIX)}
            decided += sum(cell.result.verdict in ("pass", "fail", "known") for cell in own.values())
            bound += len(own.keys() | {each.id for each in CLAUSES.values() if algorithm in each.algorithms})
        return decided, bound

    def is_set_aside(self, results: Sequence[Result]) -> bool:
        """Whether all that is wrong in a cell is a failure that the review does not count."""
        wrong = list(filter(wording.needs_attention, results))
        entries = [self._entries(result) for result in wrong]
        return bool(wrong) and all(each and all(e.grade in NOT_COUNTED for e in each) for each in entries)

    def _entries(self, result: Result) -> list[Entry]:
        excused = wording.state(result) in ("known", "accepted")
        return [entry for entry in self.review.defect if excused and entry.is_cited_in(result.reason)]

    def _defects(self) -> dict[str, list[Defect]]:
        found: dict[object, Defect] = {}
        for result in (result for results in self.library.runs for result in results.results):
            if result.verdict not in ("fail", "known"):
                continue
            for entry in self._entries(result):
                found.setdefault(entry, self._reviewed(entry)).results.append(result)
            if not self._entries(result):
                words = result.reason or ". ".join([*wording.evidence(result)[:1], result.diagnosis]).strip()
                at = result.place if result.file else ""
                found.setdefault(words, Defect(words, at=at)).results.append(result)
        graded = defaultdict(list)
        for defect in found.values():
            graded[defect.grade].append(defect)
        return {grade: graded[grade] for grade in GRADES if grade in graded}

    def _reviewed(self, entry: Entry) -> Defect:
        file, _, line = entry.at.partition(":")
        source, scripts = self.review.source, self.review.reproductions
        links = source and f"{source}{quote(file)}#L{line}", scripts and scripts + quote(entry.script)
        return Defect(entry.words, entry.grade, entry.at, *links)
