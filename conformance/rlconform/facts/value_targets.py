"""What an on-policy value loss regresses on, in every update."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.oracle import expected
from rlconform.facts.renewal import Errors, Moved, drawn_from
from rlconform.facts.rounds import Round, value_targets
from rlconform.facts.tolerances import ADVANTAGE, FEWEST_ROWS, MAJORITY, SETTING, close
from rlreference.returns import lambda_return


@dataclass(frozen=True)
class Update:
    round: Round
    time: int
    rows: np.ndarray
    seen: np.ndarray


@dataclass(frozen=True)
class Form:
    """V plus δ summed with some decay: each of the usual targets is one."""

    name: str
    decay: float
    expected: np.ndarray


class ValueTargets:
    def __init__(self, errors: Errors) -> None:
        self.errors, rollout, recursion = errors, errors.rollout, errors.recursion
        self.seen = rollout.targets
        known = np.isfinite(rollout.targets + rollout.value + recursion.advantages)
        self.readable = known.sum() >= FEWEST_ROWS
        self.tolerance = 8 * ADVANTAGE * np.abs(rollout.targets[known]).max(initial=0)
        sums = {"gae": recursion.trace, "reward-to-go": recursion.gamma, "one-step": 0.0}
        self.forms = [
            Form(
                name,
                decay,
                expected(
                    lambda_return,
                    recursion.advantages if name == "gae" else errors.summed(errors.delta, decay),
                    rollout.value,
                ),
            )
            for name, decay in sums.items()
        ]
        self.form: Form | None = None  # of the first epoch's targets
        self.rescaled = self.centred = False
        self.stray: Update | None = None  # a later one that departs from it
        for form in self.forms if self.readable else ():
            if np.isfinite(self.seen + form.expected).sum() >= FEWEST_ROWS and self._try(form):
                self.form = form
                break

    def _try(self, form: Form) -> bool:
        rows, residuals = np.isfinite(self.seen + form.expected), self.errors.rollout.residuals
        plain = np.abs(self.seen - form.expected)[rows].max() <= self.tolerance
        fit = None if plain else exact_fit(columns(form.expected, 1)[rows], self.seen[rows], self.tolerance)
        self.centred = bool(
            fit and close(fit.coefficients[0], 1) and abs(np.nanmean(residuals)) <= self.tolerance
        )
        self.rescaled = bool(fit and fit.coefficients[0] > SETTING)
        # Only newer values could explain them, and no sum is known over a row that ends wrongly.
        summable = np.isfinite(self.errors.summed(self.errors.delta, form.decay))[rows]
        if not (plain or self.rescaled or self.centred) and summable.mean() < MAJORITY:
            return False
        stray = (
            None
            if self.centred
            else self._first_stray(form, self.seen if plain or self.rescaled else form.expected)
        )
        self.stray = stray if plain or self.rescaled else None
        return bool(stray is None or self.stray)

    @cached_property
    def _updates(self) -> list[Update]:
        return list(self._read_updates())

    def _read_updates(self) -> Iterator[Update]:
        rollout = self.errors.rollout
        for current, table in zip(rollout.rounds, rollout.tables, strict=True):
            for term in current.values:
                rows, seen = rollout.rows_of(current, term.obs), value_targets(term, table)
                known = (rows >= 0) & np.isfinite(seen)
                yield Update(current, term.backward.time, rows[known], seen[known])

    def _first_stray(self, form: Form, start: np.ndarray) -> Update | None:
        """The first update whose targets are neither those before it, nor recomputed from newer values."""
        errors = self.errors
        latest: dict[Round, np.ndarray] = {}
        renewed_at: dict[Round, list[Moved]] = {}
        for update in self._updates:
            if self._holds(update, latest.get(update.round, start)):
                continue
            for moved in [*renewed_at.get(update.round, ()), *errors.newer_values(update.round, update.time)]:
                if self._holds(
                    update,
                    renewed := form.expected + moved[0] + errors.change(moved[0], moved[1], form.decay),
                ):
                    latest[update.round] = renewed
                    break
                if errors.rescaled(update.rows, update.seen, moved, form.decay, with_value=True):
                    renewed_at[update.round] = [moved]
                    break
            else:
                return update
        return None

    def _holds(self, update: Update, targets: np.ndarray) -> bool:
        return not (np.abs(update.seen - targets[update.rows]) > self.tolerance).any()

    @property
    def hold(self) -> bool:
        return bool(self.form and not self.centred and not self.stray)

    @cached_property
    def misplaced(self) -> bool:
        """Whether they are right numbers, beside the wrong rows."""
        if self.stray:
            return drawn_from(self.seen, self.stray.seen)
        return bool(
            self.readable and not self.form and any(drawn_from(f.expected, self.seen) for f in self.forms)
        )

    @cached_property
    def inner_form(self) -> Form | None:
        """Where no form holds throughout: one other than GAE's that holds in mid-episode."""
        rollout = self.errors.rollout
        for form in [] if self.form else self.forms[1:]:
            carried = form.decay * rollout.after(rollout.residuals)
            gaps = np.abs(rollout.residuals - self.errors.delta - carried)[rollout.inner]
            if np.isfinite(gaps).sum() >= FEWEST_ROWS and np.nanmax(gaps) <= self.tolerance:
                return form
        return None
