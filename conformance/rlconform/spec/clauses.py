"""The clauses, read from clauses.toml. Their ids are public and stable."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import msgspec

from rlconform.errors import unknown
from rlconform.spec.algorithms import Traits, algorithms_with, read_table, traits_named

Level = Literal["must", "should"]


class Clause(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    id: str
    level: Level = "must"
    core: bool = False  # no run conforms until this clause is decided from observed training
    needs: Traits = frozenset()  # it binds whatever has them all
    general: bool = False  # no published algorithm departs from it, so it can fail a run that fits no row
    requirement: str  # a few words, printed beside a failure
    statement: str  # exactly when the clause holds
    source: str
    why: str  # what goes wrong without it
    look_for: str  # the usual causes in code

    def __post_init__(self) -> None:
        traits_named(self.needs)

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]

    @cached_property
    def algorithms(self) -> tuple[str, ...]:
        return algorithms_with(*self.needs)


_SPEC = read_table("clauses.toml")

SPEC_VERSION: str = _SPEC["version"]
PAPERS: Mapping[str, str] = _SPEC["papers"]
"""The full reference of each short name that a clause's `source` uses."""
FAMILIES: Mapping[str, str] = _SPEC["families"]
"""The title of each family of clauses."""
CLAUSES: Mapping[str, Clause] = {
    clause.id: clause for clause in msgspec.convert(_SPEC["clause"], list[Clause])
}


def clauses_for(algorithm: str) -> tuple[Clause, ...]:
    return tuple(clause for clause in CLAUSES.values() if algorithm in clause.algorithms)


def clause_named(name: str) -> Clause:
    """The clause that a user typed, in any case."""
    if clause := CLAUSES.get(name.strip().lower()):
        return clause
    raise unknown("clause", name, CLAUSES)
