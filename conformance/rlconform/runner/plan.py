"""What there is to run on a subject, as plain data that can leave the process which imported it."""

from dataclasses import dataclass

from rlconform import adapters
from rlconform.runner.in_process import answerable, trials_for
from rlconform.subject import Adapter
from rlconform.versions import installed_versions


@dataclass(frozen=True)
class PlannedTrial:
    """One trial of one algorithm."""

    algorithm: str
    position: int  # among the algorithm's trials
    name: str
    clauses: list[str]


@dataclass(frozen=True)
class Plan:
    versions: dict[str, str]
    notes: tuple[str, ...]
    steps: dict[str, list[PlannedTrial]]  # by algorithm


def plan_for(adapter: type[Adapter]) -> Plan:
    declared = adapters.versions(adapter)
    steps = {
        algorithm: [
            PlannedTrial(algorithm, position, trial.name, answerable(trial, algorithm))
            for position, trial in enumerate(trials_for(algorithm))
        ]
        for algorithm in adapter.algorithms
    }
    notes = tuple(map(str, getattr(adapter, "notes", ())))
    return Plan({**declared, **installed_versions(), **declared}, notes, steps)
