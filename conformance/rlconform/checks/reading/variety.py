"""Tells apart the backward passes of a run that compute different things."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Protocol, TypeVar

from rlconform.checks.reading.run import both_ends, loss_calls
from rlconform.evidence.graph import upstream
from rlconform.evidence.recording import Backward


class _HasBackward(Protocol):
    @property
    def backward(self) -> Backward: ...


Update = TypeVar("Update", bound=_HasBackward)


def arithmetic(backward: Backward) -> Hashable:
    """The operations behind a loss and the actions in it, without their numbers."""
    actions = [entry.ref for call in loss_calls(backward) for entry in call.inputs]
    return tuple(
        (
            node.name,
            node.line,
            *((r.layout.offset, r.carries_gradient) for r in node.inputs if r.node.origins),
        )
        for node in upstream(ref.node for ref in (*backward.losses, *actions))
    )


def of_each_kind(updates: Iterable[Update]) -> list[Update]:
    """The first and last to do each arithmetic. What a replay shows of its form holds for those between."""
    kinds: dict[Hashable, list[Update]] = {}
    for update in updates:
        kinds.setdefault(arithmetic(update.backward), []).append(update)
    chosen = (update for kind in kinds.values() for update in both_ends(kind, 1))
    return sorted(chosen, key=lambda update: update.backward.time)
