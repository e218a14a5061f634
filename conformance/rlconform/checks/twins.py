"""critic.distinct: whether the critics are second opinions of one another."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet, loss_at
from rlconform.evidence.graph import Call

_ROUNDING = 1e-4  # of the largest value: equal critics in one batched product may round apart


def check(reading: OffPolicy, sheet: Sheet) -> None:
    """By the latest values, since twins that start equal may part, as on batches of their own."""
    run, updates = reading.run, reading.critic_updates
    count, at = reading.count(reading.critics), loss_at(updates[-1].backward.place)
    latest = list(reversed(dict.fromkeys(call for update in updates for call in update.predictions)))
    if count == 1:
        if len(reading.identities(updates[-1].predictions)) > 1 and _bootstraps_from_twins(reading):
            message = "the twins that are regressed are one network"
            sheet.failed("critic.distinct", message, "This matches using one module for both.", at)
        else:
            sheet.inapplicable("critic.distinct", "one critic is trained")
        return
    gaps = [_gap(*pair) for call in reading.critics for pair in combinations(_values(run, call), 2)]
    for one, other in combinations(reading.critics, 2):
        gaps += _gaps_between(run, latest, one, other)
    if min(gaps) <= _ROUNDING:
        trained = len(run.steps_moving(reading.critics[0].weights))
        copied = any(_began_equal(*pair) for pair in combinations(reading.critics, 2))
        sheet.failed(
            "critic.distinct",
            f"after {trained} steps, two critics still give the same value on every row",
            "This matches making one twin as a copy of the other." if copied else "",
            at,
        )
    else:
        sheet.passed("critic.distinct", f"each of the {count} critics differs from every other")


def _bootstraps_from_twins(reading: OffPolicy) -> bool:
    return any(len(reading.identities(u.bootstrap.calls)) > 1 for u in reading.critic_updates if u.bootstrap)


def _values(run: Run, call: Call) -> np.ndarray:
    """One row for each critic in a call."""
    members = call.members(call.head.value).astype(float)
    return members.reshape(-1, members.shape[1] * (call.width if call.width == run.choices else 1))


def _gap(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).max() / max(np.abs(one).max(), np.abs(other).max(), 1e-30))


def _gaps_between(run: Run, latest: list[Call], one: Call, other: Call) -> list[float]:
    """Of two networks' values on their last common batch; failing that, of their weights."""
    ones, others = ([call for call in latest if call.network == each.network][:2] for each in (one, other))
    for a, b in ((a, b) for a in ones for b in others):
        if np.array_equal(run.obs(a), run.obs(b)):
            return [_gap(x, y) for x in _values(run, a) for y in _values(run, b)]
    if one.address != other.address or not _same_shapes(one, other):
        return [1.0]
    return [
        max(_gap(a.note_value(), b.note_value()) for a, b in zip(one.weights, other.weights, strict=True))
    ]


def _same_shapes(one: Call, other: Call) -> bool:
    return [w.tensor.shape for w in one.weights] == [w.tensor.shape for w in other.weights]


def _began_equal(one: Call, other: Call) -> bool:
    pairs = zip(one.weights, other.weights, strict=False)
    return (
        one.address == other.address
        and _same_shapes(one, other)
        and all(np.array_equal(a.first_value, b.first_value) for a, b in pairs)
    )
