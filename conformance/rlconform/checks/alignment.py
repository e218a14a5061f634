"""ppo.alignment: whether each row's ratio meets that row's advantage, in every update."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlconform.checks.reading.fitting import columns, least_squares
from rlconform.checks.reading.on_policy import Minibatch, Round
from rlconform.checks.reading.ratio_node import broadcasts
from rlconform.checks.reading.recursion import ROUNDING
from rlconform.checks.reading.renewal import Errors, Moved, drawn_from
from rlconform.checks.sheet import Sheet, matching

_BOTH = "ppo.alignment gae.normalise"
_FEWEST_ROWS = 12  # beyond the two of each minibatch that any scale and shift would fit


@dataclass(frozen=True)
class Weighting:
    """How one minibatch's advantages were made of GAE's."""

    minibatch: Minibatch
    scale: float
    shift: float
    renewed: bool  # from newer values than the rollout's


class Alignment:
    def __init__(self, errors: Errors, *, right_targets: bool = True) -> None:
        """Of `right_targets`, what the present V leaves is an advantage too."""
        self._right_targets = right_targets
        self.errors, self.rollout = errors, errors.rollout
        self.weightings: dict[Round, list[Weighting]] = {}
        self.stray: tuple[Round, Minibatch] | None = None  # the first that is weighted by something else
        self._compared = 0
        self._rescaled: list[Moved] = []  # behind the latest update whose values were also rescaled
        for current in self.rollout.rounds:
            self.weightings[current], raw = [], errors.recursion.advantages
            for minibatch in current.minibatches:
                found = self._follow(current, minibatch, raw)
                if found is None:
                    self.stray = current, minibatch
                    return
                raw = found

    def _rows(self, current: Round, minibatch: Minibatch) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rollout.rows_of(current, minibatch.obs)
        known = (rows >= 0) & np.isfinite(minibatch.advantages)
        return rows[known], minibatch.advantages[known]

    def _follow(self, current: Round, minibatch: Minibatch, latest: np.ndarray) -> np.ndarray | None:
        """The advantages that this minibatch uses: the `latest` that were seen, or recomputed ones."""
        errors, (rows, used) = self.errors, self._rows(current, minibatch)
        for raw in self._candidates(current, minibatch, latest):
            if (fitted := _affine(raw[rows], used)) is not None and fitted[0] > 0:
                known = int(np.isfinite(raw[rows]).sum())
                self._compared += max(0, known - 2)
                if known > 2:
                    renewed = raw is not errors.recursion.advantages
                    self.weightings[current].append(Weighting(minibatch, *fitted, renewed))
                return raw
        for moved in (*self._rescaled, *errors.newer_values(current, minibatch.backward.time)):
            if errors.rescaled(rows, used, moved, errors.recursion.trace):
                self._rescaled = [moved]
                return latest
        return None

    def _candidates(self, current: Round, minibatch: Minibatch, latest: np.ndarray) -> Iterator[np.ndarray]:
        errors, rollout = self.errors, self.rollout
        yield latest
        for value, next_value in errors.newer_values(current, minibatch.backward.time):
            if self._right_targets and np.isfinite(rollout.targets).any():
                yield rollout.targets - rollout.value - value
            yield errors.recursion.advantages + errors.change(value, next_value, errors.recursion.trace)

    def report(self, sheet: Sheet, at: str) -> bool:
        """Returns whether the advantages in the loss are GAE's."""
        if self.stray:
            self._fail(*self.stray, sheet, at)
        elif self._compared < _FEWEST_ROWS:
            sheet.unchecked(_BOTH, "too few rows' advantages could be compared within a minibatch")
        else:
            if self._rescaled or any(each.renewed for found in self.weightings.values() for each in found):
                sheet.dialect["advantage-refresh"] = "each-epoch"
            elif any(len(each.first_epoch) < len(each.minibatches) for each in self.rollout.rounds):
                sheet.dialect.setdefault("advantage-refresh", "once")
            sheet.passed("ppo.alignment", "each row's ratio is weighted by that row's advantage")
            return True
        return False

    def _fail(self, current: Round, minibatch: Minibatch, sheet: Sheet, at: str) -> None:
        rollout, (rows, used) = self.rollout, self._rows(current, minibatch)
        raw = self.errors.recursion.advantages[rows]
        when = "" if minibatch in current.first_epoch else "after the first epoch, "
        if np.ptp(used) <= 1e-6 * max(1, np.abs(used).max()):
            diagnosis = matching(
                {"multiplying shapes (B,) and (B, 1)": broadcasts(minibatch.backward, len(minibatch.obs))}
            )
            sheet.failed(
                "ppo.alignment",
                f"{when}every row of a minibatch is weighted by the same advantage",
                diagnosis,
                at,
            )
        elif sheet.broken("ppo.clip"):
            sheet.unchecked(_BOTH, "cannot be judged while ppo.clip fails")
        elif _affine(raw, used) is not None:
            message = f"{when}the advantages in the loss have the wrong sign"
            sheet.failed("gae.recursion", message, "This matches V − R in place of R − V.", at)
        elif self._of_other_rows(current, minibatch):
            message = f"{when}the advantages in the loss belong to other rows"
            sheet.failed(
                "ppo.alignment", message, "This matches indexing them apart from the observations.", at
            )
        else:
            fitted = _affine(rollout.targets[rows], used)
            guesses = {
                "using the returns, with no baseline, as advantages": np.isfinite(rollout.targets[rows]).sum()
                > 4
                and fitted
                and fitted[0] > 0
            }
            message = (
                f"{when}the advantages in the policy's loss are not δ summed along time with one decay γλ"
            )
            sheet.failed("gae.recursion", message, matching(guesses), at)
        sheet.unchecked(_BOTH, "the advantages in the loss are not GAE's")

    def _of_other_rows(self, current: Round, minibatch: Minibatch) -> bool:
        """Value targets may say nothing of λ, so every round value of it is tried too."""
        errors, recursion = self.errors, self.errors.recursion
        lambdas = np.append(np.linspace(0, 1, 101), self.rollout.run.told.get("gae_lambda", 1.0))
        pools = [recursion.advantages, *errors.summed(errors.delta, recursion.gamma * lambdas).T]
        own = self.rollout.rows_of(current, self.rollout.obs) == np.arange(len(self.rollout.obs))
        return any(drawn_from(pool[own], minibatch.advantages) for pool in pools)


def _affine(raw: np.ndarray, used: np.ndarray) -> tuple[float, float] | None:
    """The scale and shift that make `used` of `raw`, on every row where that is known."""
    known = np.isfinite(raw)
    if known.sum() < 2:
        return 1.0, 0.0
    fit = least_squares(columns(raw[known], 1), used[known], 4 * ROUNDING * np.abs(used).max())
    scale, shift = fit.coefficients
    alike = np.ptp(used[known]) < 1e-4 * np.abs(used).max() and known.sum() > 2
    return (float(scale), float(shift)) if fit.explained.all() and not alike else None
