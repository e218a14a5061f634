"""gae.returns: what the value loss regresses on, in every update."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlconform.checks.reading.fitting import columns, exact_fit
from rlconform.checks.reading.on_policy import Round
from rlconform.checks.reading.recursion import ROUNDING
from rlconform.checks.reading.renewal import Errors, Moved, drawn_from
from rlconform.checks.sheet import Sheet, close, count_of, example, loss_at, matching

_CLAUSE = "gae.returns"
_FEWEST_ROWS = 12
_TARGETS = {
    "gae": "raw advantages plus values",
    "reward-to-go": "the discounted reward-to-go",
    "one-step": "one-step targets, r + γ·V(s′)",
}


@dataclass(frozen=True)
class _Targets:
    """Of one value update."""

    round: Round
    time: int
    rows: np.ndarray
    seen: np.ndarray


@dataclass(frozen=True)
class _Form:
    """V plus δ summed with some decay: each of the usual targets is one."""

    name: str
    decay: float
    expected: np.ndarray


def check_returns(errors: Errors, sheet: Sheet) -> None:
    rollout, recursion = errors.rollout, errors.recursion
    targets, value = rollout.targets, rollout.value
    known = np.isfinite(targets + value + recursion.advantages)
    if sheet.broken("ppo.value"):
        sheet.unchecked(_CLAUSE, "cannot be judged while ppo.value fails")
        return
    if known.sum() < _FEWEST_ROWS:
        sheet.unchecked(_CLAUSE, "the value loss's targets could not be read")
        return
    first = next(update for current in rollout.rounds for update in current.value_updates)
    at, tolerance = loss_at(first.backward.place), 8 * ROUNDING * np.abs(targets[known]).max()
    forms = [
        _Form("gae", recursion.trace, recursion.advantages + value),
        _Form("reward-to-go", recursion.gamma, value + errors.summed(errors.delta, recursion.gamma)),
        _Form("one-step", 0.0, value + errors.delta),
    ]
    updates = list(_updates(errors))
    for form in forms:
        rows = np.isfinite(targets + form.expected)
        if rows.sum() < _FEWEST_ROWS:
            continue
        plain = np.abs(targets - form.expected)[rows].max() <= tolerance
        fit = None if plain else exact_fit(columns(form.expected, 1)[rows], targets[rows], tolerance)
        if fit and close(fit.coefficients[0], 1) and abs(np.nanmean(targets - value)) <= tolerance:
            message = f"the value target ≠ A + V on every row; {example(rows, form.expected, targets)}"
            sheet.failed(_CLAUSE, message, "This matches adding the values to centred advantages.", at)
            return
        rescaled = bool(fit and fit.coefficients[0] > 1e-3)
        stray = _first_stray(
            errors, form, targets if plain or rescaled else form.expected, updates, tolerance
        )
        if stray is None:
            sheet.dialect.setdefault(
                "value-target",
                "normalised" if rescaled or (recursion.value_offset and form.name == "gae") else form.name,
            )
            kind = _TARGETS[form.name] + ", rescaled" * rescaled
            sheet.passed(_CLAUSE, f"the value targets of {int(rows.sum())} rows are {kind}")
            return
        if plain or rescaled:
            _fail_later(targets, stray, tolerance, sheet, at)
            return
    _fail(errors, forms, tolerance, sheet, at)


def _updates(errors: Errors) -> Iterator[_Targets]:
    rollout = errors.rollout
    for current, table in zip(rollout.rounds, rollout.tables, strict=True):
        for update in current.value_updates:
            rows, seen = rollout.rows_of(current, rollout.run.obs(update.call)), update.targets(table)
            known = (rows >= 0) & np.isfinite(seen)
            yield _Targets(current, update.backward.time, rows[known], seen[known])


def _first_stray(
    errors: Errors, form: _Form, start: np.ndarray, updates: list[_Targets], tolerance: float
) -> _Targets | None:
    """The first update whose targets are neither those before it, nor recomputed from newer values."""
    latest: dict[Round, np.ndarray] = {}
    renewed_at: dict[Round, list[Moved]] = {}
    for update in updates:

        def holds(expected: np.ndarray, update: _Targets = update) -> bool:
            return not (np.abs(update.seen - expected[update.rows]) > tolerance).any()

        if holds(latest.get(update.round, start)):
            continue
        newer = [*renewed_at.get(update.round, ()), *errors.newer_values(update.round, update.time)]
        for moved in newer:
            expected = form.expected + moved[0] + errors.change(moved[0], moved[1], form.decay)
            if holds(expected):
                latest[update.round] = expected
                break
            if errors.rescaled(update.rows, update.seen, moved, form.decay, with_value=True):
                renewed_at[update.round] = [moved]
                break
        else:
            return update
    return None


def _fail_later(first: np.ndarray, update: _Targets, tolerance: float, sheet: Sheet, at: str) -> None:
    if drawn_from(first, update.seen):
        _misplaced("after the first epoch, ", sheet, at)
        return
    expected = first[update.rows]
    wrong = np.abs(update.seen - expected) > tolerance
    message = (
        f"after the first epoch, the value target changes on {count_of(wrong, np.isfinite(expected))} rows, "
        f"and not as newer values would change it; {example(wrong, expected, update.seen)}"
    )
    sheet.failed(_CLAUSE, message, at=at)


def _misplaced(when: str, sheet: Sheet, at: str) -> None:
    sheet.failed(
        "ppo.alignment",
        f"{when}the value targets belong to other rows than the observations beside them",
        at=at,
    )
    sheet.unchecked(_CLAUSE, "cannot be judged while ppo.alignment fails")


def _fail(errors: Errors, forms: list[_Form], tolerance: float, sheet: Sheet, at: str) -> None:
    rollout, advantages = errors.rollout, errors.recursion.advantages
    targets, value, expected = rollout.targets, rollout.value, forms[0].expected
    if any(drawn_from(form.expected, targets) for form in forms):
        _misplaced("", sheet, at)
        return
    for form in forms[1:]:
        carried = form.decay * rollout.after(targets - value)
        gaps = np.abs(targets - value - errors.delta - carried)[rollout.inner]
        if np.isfinite(gaps).sum() >= _FEWEST_ROWS and np.nanmax(gaps) <= tolerance:
            ends = rollout.ends & np.isfinite(targets + form.expected)
            if not (wrong := ends & (np.abs(targets - form.expected) > tolerance)).any():
                sheet.unchecked(_CLAUSE, "too few episodes end as they should for their targets to be judged")
                return
            message = (
                f"the value targets are {_TARGETS[form.name]}, but not where an episode or the rollout ends: "
                f"on {count_of(wrong, ends)} such rows; {example(wrong, form.expected, targets)}"
            )
            sheet.failed(_CLAUSE, message, at=at)
            return
    rows = np.isfinite(targets + expected)
    fit = exact_fit(columns(advantages, value, 1)[rows], targets[rows], tolerance)
    of_advantage, of_value = fit.coefficients[:2] if fit else (np.nan, np.nan)
    guesses = {
        "leaving the values out": abs(of_value) < 1e-3 < of_advantage,
        "leaving the advantages out": close(of_value, 1) and abs(of_advantage) < 1e-3,
        "adding the values to normalised advantages": close(of_value, 1)
        and of_advantage > 0
        and close(float(np.std((targets - value)[rows])), 1, 0.02),
    }
    wrong = rows & (np.abs(targets - expected) > tolerance)
    message = f"the value target ≠ A + V on {count_of(wrong, rows)} rows; {example(wrong, expected, targets)}"
    sheet.failed(_CLAUSE, message, matching(guesses), at)
