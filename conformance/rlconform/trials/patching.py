"""hybrid.restore: whatever a library's context replaces, in any module or class, it puts back."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, cast

from rlconform.findings import Finding
from rlconform.spec import algorithms_with
from rlconform.subject import Patches
from rlconform.trials.trial import Subject, trial

Snapshot = dict[int, tuple[Any, dict[str, Any]]]
"""By identity, each module or class with a copy of its attributes."""

_ABSENT = object()


class _Interruption(Exception):
    """Leaves the context as a failing training run would."""


@trial("hybrid.restore", algorithms_with("hybrid"))
def restore(subject: Subject) -> Iterator[Finding]:
    subject.require("patch")
    patch = cast(Patches, subject.adapter).patch
    before = _snapshot()
    with patch():
        replaced = _replaced(before)
    left, leaving = _replaced(before), "its context ended"
    if not left:
        with suppress(_Interruption), patch():
            raise _Interruption
        left, leaving = _replaced(before), "an exception left its context"
    if left:
        names = ", ".join(left)
        diagnosis = "Agents built later in the same process get the patched code."
        yield Finding("hybrid.restore", "fail", f"after {leaving}, still replaced: {names}", diagnosis)
    else:
        message = f"its context replaced {len(replaced)} attributes and left none so, after an exception too"
        yield Finding("hybrid.restore", "pass", message)


def _snapshot() -> Snapshot:
    # `type(...)` and not `isinstance`, which would wake lazy objects through their `__class__`.
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    snapshot: Snapshot = {id(module): (module, dict(vars(module))) for module in modules}
    for _, attributes in list(snapshot.values()):
        for value in attributes.values():
            if issubclass(type(value), type) and id(value) not in snapshot:
                snapshot[id(value)] = value, dict(vars(value))
    return snapshot


def _replaced(before: Snapshot) -> list[str]:
    """Code alone counts: caches and counters change by themselves, and imports add to a module."""
    names = []
    for owner, attributes in before.values():
        is_class = issubclass(type(owner), type)
        for name, now in list(vars(owner).items()):
            old = attributes.get(name, _ABSENT)
            if old is not now and (_is_code(old) or (is_class and _is_code(now))):
                module = f"{owner.__module__}." if is_class else ""
                names.append(f"{module}{owner.__name__}.{name}")
    return sorted(names)


def _is_code(value: object) -> bool:
    return callable(value) or issubclass(type(value), property | classmethod)
