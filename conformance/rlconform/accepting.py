"""`--accept`: makes the settings describe the present run.

Comments, reasons and line endings stay, the file is replaced in one step, and accepting the same run again
changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from rlconform.files import OutputFile
from rlconform.findings import Judgement
from rlconform.objections import Objection, objections_to, saw_training
from rlconform.results import Result
from rlconform.settings import KnownFailure, Settings, Verified, known_failure, spelt, verified
from rlconform.settings_file import Entry, Fields, SettingsFile
from rlconform.spec import CLAUSES
from rlconform.verdicts import conclude

NO_REASON = "Accepted as it was; no reason has been given."

# For whom an entry stands, and with which texts.
_Claim = tuple[str, tuple[str, ...]]


def accept(judgements: Sequence[Judgement], settings: Settings) -> tuple[Settings, str]:
    """The settings under which the run has status 0, and what was done. All is accepted, or nothing."""
    if obstacle := next(filter(None, (_obstacle(each, settings) for each in judgements)), ""):
        return settings, f"Nothing was accepted: {obstacle}."
    path = settings.file
    with OutputFile(path) as output:
        before = path.read_bytes()
        file = SettingsFile(path, before)
        # Read again under the lock: the run took a while, and another may have accepted meanwhile.
        changes = _Acceptance(file, settings.reloaded(), judgements).write()
        if (after := file.content()) == before:
            return settings.reloaded(), f"{path.name} already describes this run."
        output.write_bytes(after, replace=True)
    return settings.reloaded(), "\n".join([f"Accepted into {path.name}:", *(f"  {each}" for each in changes)])


def _obstacle(judgement: Judgement, settings: Settings) -> str:
    if judgement.cut_short:
        return judgement.cut_short
    if judgement.algorithm is None:
        return "no algorithm was judged"
    if judgement.account:
        return "the run is no algorithm of the spec; name the nearest with --algo"
    declared = settings.known_for(judgement.algorithm)
    for clause, objections in objections_to(judgement).items():
        for each in objections:
            if each.kind == "error" and not each.excused_by(declared):
                return f"{judgement.algorithm} {clause} ended in an error"
    return "" if saw_training(judgement) else f"{judgement.algorithm} was not seen to train"


class _Acceptance:
    def __init__(self, file: SettingsFile, settings: Settings, judgements: Sequence[Judgement]) -> None:
        self._file = file
        self._settings = settings
        self._judgements = {each.algorithm: each for each in judgements if each.algorithm}
        self._objections = {name: objections_to(each) for name, each in self._judgements.items()}
        # A `check` of every algorithm also says that the subject has no others.
        if settings.command == "check" and not settings.algorithms:
            for algorithm in settings.accepted_algorithms:
                self._objections.setdefault(algorithm, defaultdict(list))
        self._results = {
            name: [line for line in conclude(each, Settings()) if isinstance(line, Result)]
            for name, each in self._judgements.items()
        }
        self._standing: list[KnownFailure] = []  # the entries that are kept, as revised
        self._changes: list[str] = []

    def write(self) -> list[str]:
        entries = [(entry, known_failure(entry.fields)) for entry in self._file.entries("known")]
        entries = [(entry, known) for entry, known in entries if known in self._settings.own_known]
        # An entry without `matches` takes only what no other describes.
        for entry, known in sorted(entries, key=lambda pair: not pair[1].texts):
            self._revise(entry, known)
        self._add_new_failures()
        for algorithm in self._objections:
            self._record(algorithm)
        for algorithm, judgement in self._judgements.items():
            self._repin(algorithm, judgement)
        return self._changes

    def _names(self, algorithm: str) -> set[str]:
        """The subject's name, and the one that it had if its file was renamed."""
        record = self._settings.record_for(algorithm)
        file = record.subject.partition(":")[0] if record else ""
        renamed = (
            record
            and file.endswith((".py", ".ipynb"))
            and not Path(self._settings.file.parent, file).exists()
        )
        return {self._settings.name, record.subject} if record and renamed else {self._settings.name}

    def _revise(self, entry: Entry, known: KnownFailure) -> None:
        """One entry may come to mean different things for its algorithms, and is then split."""
        claims: dict[_Claim, list[str]] = defaultdict(list)
        by_algorithm = {name: self._claims(known, name) for name in known.algorithms}
        if "algorithms" not in map(spelt, entry.fields):
            self._spread(known, by_algorithm)
        for algorithm, own in by_algorithm.items():
            for claim in own:
                claims[claim].append(algorithm)
        revised = [
            msgspec.structs.replace(known, subject=subject, matches=texts, algorithms=tuple(algorithms))
            for (subject, texts), algorithms in claims.items()
        ]
        self._standing += revised
        if dropped := [name for name in self._objections if by_algorithm.get(name) == []]:
            self._changes.append(f"no longer seen: {', '.join(dropped)} {known.clause}")
        if not revised:
            epitaph = f"No longer seen: {known.clause}. {known.reason}"
            self._file.remove(entry, epitaph if known.reason != NO_REASON else "")
            return
        old, new = _fields(known), _fields(revised[0])
        if changed := {key: value for key, value in new.items() if value != old.get(key)}:
            self._file.change(entry, changed)
        for each in revised[1:]:
            self._file.add("known", _fields(each))
        for each in revised:
            if each.texts != known.texts:
                self._changes.append(f"{'revised' if known.texts else 'completed'}: {_title(each)}")

    def _spread(self, known: KnownFailure, by_algorithm: dict[str, list[_Claim]]) -> None:
        """An entry that lists no algorithms was written for those that the project has; the rest follow."""
        judged = [name for name in by_algorithm if name in self._objections]
        general = [claim for name in judged for claim in by_algorithm[name] if claim[0] == known.subject]
        recorded = {record.algorithm for record in self._settings.verified}
        for name in by_algorithm.keys() - {*judged, *recorded} if judged else ():
            by_algorithm[name] = general[:1]

    def _claims(self, known: KnownFailure, algorithm: str) -> list[_Claim]:
        settings = self._settings
        if algorithm not in self._objections or known.subject not in ("", *self._names(algorithm)):
            return [(known.subject, known.texts)]
        others = [
            record
            for record in settings.verified
            if not known.subject
            and record.algorithm == algorithm
            and record.subject not in self._names(algorithm)
        ]
        if known.texts:
            present = [each for each in self._objections[algorithm][known.clause] if each.is_of(known)]
            texts = tuple(text for text in known.texts if any(each.matches(text) for each in present))
            texts = known.texts if texts and others else texts
        else:
            texts = _descriptions([each for each in self._new(algorithm, known.clause) if each.is_of(known)])
        if texts:
            return [(known.subject and settings.name, texts)]
        # An entry that names no subject may be there for another, which sees what this one cannot.
        results = self._results.get(algorithm, [])
        decided = any(each.clause == known.clause and each.verdict != "unchecked" for each in results)
        if not (known.subject or decided):
            return [("", known.texts)]
        return [(record.subject, known.texts) for record in others if known.clause not in record.passing]

    def _new(self, algorithm: str, clause: str) -> list[Objection]:
        standing = [
            known
            for known in self._standing
            if algorithm in known.algorithms and known.subject in ("", self._settings.name)
        ]
        return [each for each in self._objections[algorithm][clause] if not each.excused_by(standing)]

    def _add_new_failures(self) -> None:
        groups: dict[tuple[str, str, str, tuple[str, ...]], list[str]] = defaultdict(list)
        for algorithm in self._judgements:
            for clause in CLAUSES:
                alike: dict[tuple[str, str], list[Objection]] = defaultdict(list)
                for each in self._new(algorithm, clause):
                    # The same failure may be explained already, of a built-in subject or of another one.
                    explained = each.excused_by(self._settings.known)
                    alike[each.kind, explained[0].reason if explained else NO_REASON].append(each)
                for (kind, reason), objections in alike.items():
                    groups[clause, kind, reason, _descriptions(objections)].append(algorithm)
        for (clause, kind, reason, texts), algorithms in groups.items():
            known = known_failure(
                {
                    "clause": clause,
                    "algorithms": algorithms,
                    "subject": self._settings.name,
                    "verdict": kind,
                    "matches": texts,
                    "reason": reason,
                }
            )
            self._file.add("known", _fields(known))
            self._changes.append(f"{'unseen' if kind == 'unchecked' else 'new failure'}: {_title(known)}")

    def _record(self, algorithm: str) -> None:
        results = self._results.get(algorithm, [])
        record = Verified(
            command=self._settings.command,
            subject=self._settings.name,
            algorithm=algorithm,
            passing=tuple(each.clause for each in results if each.verdict == "pass"),
            failing=tuple(each.clause for each in results if each.faults and each.verdict != "unchecked"),
        )
        fields = msgspec.structs.asdict(record)
        for entry in self._file.entries("verified"):
            old = verified(entry.fields)
            if old == self._settings.record_for(algorithm) and old.subject in self._names(algorithm):
                break
        else:
            self._file.add("verified", {key: value for key, value in fields.items() if value})
            self._changes.append(f"verified: {len(record.passing)} clauses of {algorithm}")
            return
        if not results:
            self._file.remove(entry)
            self._changes.append(f"no longer offered: {algorithm}")
        elif old != record:
            self._file.change(
                entry, {key: value for key, value in fields.items() if value != getattr(old, key)}
            )
            lost = [clause for clause in old.passing if clause not in record.decided]
            self._changes.append(f"verified: {len(record.passing)} clauses of {algorithm}")
            self._changes += [f"no longer verified: {algorithm} {clause}" for clause in lost]

    def _repin(self, algorithm: str, judgement: Judgement) -> None:
        for dialect, pinned in self._settings.dialect.get(algorithm, {}).items():
            if (seen := judgement.dialect.get(dialect)) != pinned:
                self._file.pin(algorithm, dialect, seen)
                self._changes.append(f"pin: {algorithm} {dialect}, from {pinned} to {seen or 'no pin'}")


def _descriptions(objections: Sequence[Objection]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.description for each in objections))


def _title(known: KnownFailure) -> str:
    return f"{', '.join(known.algorithms)} {known.clause}"


def _fields(known: KnownFailure) -> Fields:
    fields = {
        "clause": known.clause,
        "algorithms": known.algorithms,
        "subject": known.subject,
        "verdict": "" if known.verdict == "fail" else known.verdict,
        "matches": known.texts[0] if len(known.texts) == 1 else known.texts,
        "reason": known.reason,
    }
    return {key: value for key, value in fields.items() if value}
