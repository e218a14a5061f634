"""What a check yields: a verdict on some part of the code, or something that it measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from rlconform.findings import NOWHERE, Finding, Location, Measured
from rlconform.spec import DIALECTS

Faults = str | Mapping[str, object]
"""The named fault that reproduces what was seen, or several with whether each does: the first that does."""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: Measured


@dataclass(frozen=True)
class Variant:
    dialect: str
    variant: str


Note = Finding | Measurement | Variant
Notes = Iterator[Note]


def passed(message: str) -> Finding:
    return Finding("", "pass", message)


def failed(message: str, faults: Faults = "", at: Location = NOWHERE, *, advisory: object = False) -> Finding:
    """An `advisory` failure of a MUST clause counts as a failed SHOULD."""
    fault = faults if isinstance(faults, str) else next((name for name, holds in faults.items() if holds), "")
    return Finding("", "fail", message, fault and f"This matches {fault}.", at, bool(advisory))


def at_any_limit(objection: Finding) -> Finding:
    """Of code that is seen to know when the task cuts an episode, so that short ones do not mislead it."""
    return replace(objection, at_any_limit=True)


def unexplained(message: str, at: Location) -> Finding:
    return Finding("", "unexplained", message, location=at)


def unchecked(reason: str) -> Finding:
    """Some part was not seen, so no pass on another part stands."""
    return Finding("", "unchecked", reason)


def inapplicable(reason: str) -> Finding:
    """The code has nothing that the clause speaks of. Any other verdict outranks this."""
    return Finding("", "inapplicable", reason)


def measured(name: str, value: Measured) -> Measurement:
    return Measurement(name, float(f"{value:.5g}") + 0.0 if isinstance(value, float | np.floating) else value)


def dialect(name: str, variant: str) -> Variant:
    assert variant in DIALECTS[name].variants, variant
    return Variant(name, variant)
