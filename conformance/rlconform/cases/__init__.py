"""Worked cases: literal numbers with the arithmetic beside them. They are what the reference answers to.

A new case is one decorated function in one of the modules below.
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
