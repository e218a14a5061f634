"""The mutants in faults/*.toml and the legitimate variants in variants.toml. Reading them needs no torch.

A mutant is a table under its clause, and a variant has the same form:

    ["target.truncation".time-limit-ends]
    fault = "a time limit is taken for a termination"
    seen_in = ["garage#1118"]
    unless = ["truncated-dropped"]
    edit = [["update", "batch.terminated", "OLD | batch.truncated"]]

An edit is `[scope, old, new]`. The scope is a dotted path in `rlreference`, or `update` or `__init__` for the
agent's own method. `old` is an expression or a statement that occurs there exactly once; ending it with `...`
names a statement by its beginning. In `new`, `OLD` stands for what was matched. Edits are made to a private
copy of the package, so the checks' own reference stays right.

`algorithms` are where the fault can occur, and the first is run by default. Left out, they are all that the
clause binds, but for sac-discrete, td3-bc, awac and iql where it binds others too. `given` is a variant that
the fault needs, and `unless` lists the variants in which the edit is no fault.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from rlconform.errors import unknown
from rlconform.mutants.edits import Move, Replace
from rlconform.spec import CLAUSES

# Their losses are not the ones that most edits name, so a mutant is theirs only if it says so.
_RELATIVES = ("sac-discrete", "td3-bc", "awac", "iql", "grpo", "dpo")


class Variant(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Another right way to write the reference. Alone it raises no failure, and it rescues no mutant."""

    name: str
    algorithms: tuple[str, ...]
    change: str
    edit: tuple[Replace, ...] = ()
    move: tuple[Move, ...] = ()
    dialect: dict[str, str] = {}  # what the suite should infer
    without: tuple[str, ...] = ()  # options that its adapter leaves unread, and members that it lacks
    hides: tuple[str, ...] = ()  # families, clauses or mutants whose faults cannot occur in it, or be reached


class Mutant(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The reference with one fault, and the clause that must catch it."""

    name: str  # "clause/slug"
    clause: str
    algorithms: tuple[str, ...]
    fault: str
    edit: tuple[Replace, ...]
    seen_in: tuple[str, ...] = ()  # public reports of this fault in real code
    given: str | None = None  # the variant in which the fault can occur
    unless: tuple[str, ...] = ()  # variants in which the edit is no fault


def _read(path: Path) -> dict[str, Any]:
    return msgspec.toml.decode(path.read_text(encoding="utf-8"))


def _mutants() -> Iterator[Mutant]:
    faults: dict[str, Any] = {}
    for path in sorted(Path(__file__).with_name("faults").glob("*.toml")):
        for clause, entries in _read(path).items():
            faults.setdefault(clause, {}).update(entries)
    for clause in sorted(faults, key=list(CLAUSES).index):
        for slug, fields in faults[clause].items():
            bound = CLAUSES[clause].algorithms
            usual = tuple(name for name in bound if name not in _RELATIVES) or bound
            implied = {"name": f"{clause}/{slug}", "clause": clause, "algorithms": usual}
            yield msgspec.convert(implied | fields, Mutant)


MUTANTS = tuple(_mutants())
VARIANTS = {
    name: msgspec.convert({"name": name} | fields, Variant)
    for name, fields in _read(Path(__file__).with_name("variants.toml")).items()
}


def family(clause: str) -> str:
    return clause.partition(".")[0]


def select(names: Iterable[str]) -> list[Mutant]:
    """The mutants with any of these names, clauses or families; all of them if none is given."""
    labels = {mutant.name: {mutant.name, mutant.clause, family(mutant.clause)} for mutant in MUTANTS}
    valid, wanted = set().union(*labels.values()), {name.strip().lower() for name in names}
    if misspelt := wanted - valid:
        raise unknown("mutant, clause or family", min(misspelt), sorted(valid))
    return [mutant for mutant in MUTANTS if not wanted or wanted & labels[mutant.name]]
