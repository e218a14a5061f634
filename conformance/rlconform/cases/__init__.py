"""Worked cases: literal numbers with the arithmetic beside them. They are what the reference answers to.

A new case is one decorated function in one of the modules below.

    @case("sync.polyak")
    def a_quarter_of_the_way(ref: Subject) -> Answer:
        'τ = 0.25 moves the target (4, −8) towards the online weights (8, 0).'
        return Answer(
            ref.targets.polyak([4.0, -8.0], [8.0, 0.0], 0.25),
            expected=[0.75 * 4 + 0.25 * 8, 0.75 * -8 + 0.25 * 0],
            faults={"a hard copy": [8, 0]},
        )

Cases of a single formula run on the reference. The three classic SAC cases, whose numbers are from garage's
tests, the hybrid cases and the whole updates also run on any subject whose adapter has the members for them.
"""

from types import ModuleType

from rlconform.cases import (
    actors,
    advantages,
    classic,
    distributional,
    distributions,
    hybrid,
    language,
    offline,
    policy_gradient,
    q_learning,
    relatives,
    targets,
)
from rlconform.cases.case import Case


def _cases_in(*modules: ModuleType) -> tuple[Case, ...]:
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Case))


FORMULA_CASES = _cases_in(
    targets,
    distributional,
    actors,
    distributions,
    advantages,
    offline,
    q_learning,
    policy_gradient,
    relatives,
    language,
)
"""Each is checked against the `rlreference` package."""

CLASSIC_CASES = _cases_in(classic)
"""Each is checked against an adapter class that has `sac_loss`."""

HYBRID_CASES = _cases_in(hybrid)
"""Each is checked against a `HybridDistribution` class."""


def cases_for(clause: str) -> tuple[Case, ...]:
    return tuple(case for case in (*FORMULA_CASES, *CLASSIC_CASES, *HYBRID_CASES) if case.clause == clause)
