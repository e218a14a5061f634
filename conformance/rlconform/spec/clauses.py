"""The clauses, read from clauses.toml. Their ids are public and stable."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from rlconform.errors import unknown

ALGORITHMS = ("sac", "td3", "ddpg", "ppo", "crr")
Level = Literal["must", "should"]


class Clause(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    level: Level = "must"
    core: bool = False  # no run conforms until this clause is decided from observed training
    algorithms: tuple[str, ...] = ALGORITHMS
    requirement: str  # a few words, printed beside a failure
    statement: str  # exactly when the clause holds
    source: str
    why: str  # what goes wrong without it
    look_for: str  # the usual causes in code

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]


_SPEC = tomllib.loads(Path(__file__).with_name("clauses.toml").read_text(encoding="utf-8"))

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


def algorithm_named(name: str) -> str:
    """The algorithm that a user typed, in any case."""
    if (algorithm := name.strip().lower()) in ALGORITHMS:
        return algorithm
    raise unknown("algorithm", name, ALGORITHMS)
