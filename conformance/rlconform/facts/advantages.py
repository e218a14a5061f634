"""The recursion that each rollout's advantages obey, or the wrong one that they obey instead."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rlconform.evidence.source import located
from rlconform.facts.alignment import Alignment
from rlconform.facts.boundaries import Boundaries
from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.gaps import NotSeen
from rlconform.facts.recursion import Recursion, Rollout
from rlconform.facts.renewal import Errors
from rlconform.facts.rewards import displaced_rewards
from rlconform.facts.rounds import Round
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import ADVANTAGE, DOUBTFUL, FEWEST_TO_CORRELATE, FITTED, NEARLY_ALL, STORED
from rlconform.facts.value_targets import ValueTargets
from rlconform.findings import Location

TAKEN_APART = "the advantages could not be taken apart"
_LARGE_ROUND = 48  # rows; smaller rounds are pooled
_FEWEST_PAIRS = 32  # of consecutive rows; on fewer, the fit takes some dialects for faults
_FEWEST_UNRELATED = 60  # rows, on which a true advantage is sure to go with its reward


def computed_at(rollout: Rollout, what: str, *candidates: np.ndarray) -> Location | None:
    """The line that made the first of these sets of numbers that any did."""
    lines = (
        rollout.run.recording.computations.line_of(values, ADVANTAGE * np.abs(values).max(initial=0) / 4)
        for values in (values[np.isfinite(values)] for values in candidates)
    )
    line = next(filter(None, lines), None)
    return located(f"{what} computed", line) if line else None


class Estimate:
    """One rollout whose advantages, or value targets, obey a recursion."""

    def __init__(self, rollout: Rollout, recursion: Recursion, earlier: "Estimate | None") -> None:
        self.rollout, self.recursion, self.earlier = rollout, recursion, earlier
        normalised: bool = earlier is not None and earlier.boundaries.normalised
        self.boundaries: Boundaries = Boundaries(rollout, recursion, normalised_before=normalised)
        self.errors = Errors(rollout, recursion, self.boundaries.sound)
        self.of_targets_only = False  # its λ is that of the value targets, and the advantages' is not known

    def at(self, rows: np.ndarray | None = None) -> Location:
        """Only the first rollout is traced, and the later ones run the same lines."""
        first, advantages = self, self.recursion.advantages
        while first.earlier:
            first = first.earlier
        inner = [v[first.rollout.inner] for v in (first.recursion.advantages, first.rollout.targets)]
        own = [] if rows is None else [advantages[rows]]
        return (
            computed_at(self.rollout, "Advantages", *own, *inner) or self.rollout.rounds[0].minibatches[0].at
        )

    @property
    def used_at(self) -> Location:
        """Of the advantages as the loss holds them."""
        first = self.rollout.rounds[0].minibatches[0]
        return computed_at(self.rollout, "Advantages", first.weights) or first.at

    @property
    def discounts(self) -> bool:
        return self.recursion.gamma > 0 and self.recursion.reward_scale > 0

    @cached_property
    def displaced(self) -> str:
        """Where a row's own reward has no weight: the step whose reward stands in its place."""
        rollout, recursion = self.rollout, self.recursion
        used = recursion.advantages + rollout.value - recursion.gamma * rollout.next_value
        used -= recursion.trace * rollout.after(recursion.advantages)
        for name, rewards in displaced_rewards(rollout.run, rollout.steps).items():
            rows = rollout.inner & np.isfinite(used + rewards) & (abs(recursion.reward_scale) < FITTED)
            if (
                rows.sum() >= FEWEST_TO_CORRELATE
                and np.corrcoef(used[rows], rewards[rows])[0, 1] > NEARLY_ALL
            ):
                return name
        return ""

    @property
    def ends(self) -> Boundaries:
        """For the rows where something ends, once those in mid-episode are understood."""
        if not self.discounts or (self.boundaries.wrong.any() and not self.boundaries.cut_short):
            raise NotSeen("cannot be judged while gae.recursion fails")
        return self.boundaries

    @cached_property
    def value_targets(self) -> ValueTargets:
        return ValueTargets(self.errors)

    @cached_property
    def alignment(self) -> Alignment:
        targets = self.value_targets
        right = targets.hold or targets.misplaced or not targets.readable or self.of_targets_only
        return Alignment(self.errors, right_targets=right)

    @property
    def carries_over(self) -> bool:
        """Whether the excess in the rollout's last rows is the trace of an advantage from the one before."""
        ends = self.boundaries
        if not (self.earlier and ends.interrupted.rows.any()) or ends.interrupted.bootstrap:
            return False
        excess = (ends.seen - ends.due("final"))[ends.interrupted.rows]
        gaps = np.abs(excess[:, None] - self.recursion.trace * self.earlier.rollout.residuals)
        return bool((np.fmin.reduce(gaps, axis=1, initial=np.inf) <= ends.tolerance).all())


class Unread:
    """One rollout that obeys no recursion of the spec's form."""

    def __init__(self, rollout: Rollout, *, slopes_are_advantages: bool) -> None:
        self.rollout, residuals = rollout, rollout.residuals
        by_targets = (
            np.isfinite(residuals).sum() > FEWEST_TO_CORRELATE and np.nanstd(rollout.targets) > STORED / 10
        )
        self.values = values = residuals if by_targets else rollout.used
        self.rows = rollout.inner & np.isfinite(values + rollout.after(values))
        self.at = (
            computed_at(rollout, "Advantages", values[self.rows], rollout.targets[self.rows])
            or rollout.rounds[0].minibatches[0].at
        )
        self.flaw, self.detail = self._diagnosis() if by_targets or slopes_are_advantages else ("", "")

    def _diagnosis(self) -> tuple[str, str]:
        rollout, values, rows = self.rollout, self.values, self.rows
        if rows.any() and np.abs(values[rows]).max() < ADVANTAGE:
            return "zero", ""
        later, displaced = rollout.after(values), displaced_rewards(rollout.run, rollout.steps)
        guesses = {("displaced", name): (rewards, later) for name, rewards in displaced.items()}
        guesses["other", "accumulating forwards in time"] = (
            rollout.reward,
            lookup(values, rollout.previous_row, np.nan),
        )
        guesses["other", "leaving V(s) out of δ"] = rollout.reward, later
        for guess, (rewards, neighbour) in guesses.items():
            table = columns(rewards, neighbour, 1, rollout.next_value, rollout.value)
            usable = rows & np.isfinite(table).all(1)
            fit = exact_fit(table[usable], values[usable], ADVANTAGE * np.nanmax(np.abs(values)))
            if fit and abs(fit.coefficients[0]) > FITTED:
                return guess
        if rows.sum() < FEWEST_TO_CORRELATE:
            return "", ""
        # A row's advantage holds its own reward, whatever else is wrong; another row's does not.
        tie = abs(np.corrcoef(values[rows], rollout.reward[rows])[0, 1]) * np.sqrt(rows.sum())
        return "unrelated" if tie < DOUBTFUL and rows.sum() >= _FEWEST_UNRELATED else "unknown", ""

    @property
    def transposed(self) -> bool:
        """Whether they obey a recursion once time and environments trade places."""
        rollout, envs = self.rollout, lookup(self.rollout.run.experience.env, self.rollout.steps)
        count, restored = len(np.unique(envs)), np.empty_like(self.values)
        for order in (
            () if len(envs) % count else (np.argsort(rollout.steps), np.lexsort((rollout.steps, envs)))
        ):
            for shape in ((count, -1), (-1, count)):
                restored[order] = self.values[order].reshape(shape).T.ravel()
                if rollout.explain(restored):
                    return True
        return False


class Advantages:
    """Rollouts are read until one has a wrong recursion, since the later ones would only repeat it."""

    def __init__(self, rounds: list[Round], *, slopes_are_advantages: bool) -> None:
        rounds[0].run.require_precision(ADVANTAGE, "the advantages")
        self._rounds, self.slopes_are_advantages = rounds, slopes_are_advantages
        self.estimates: list[Estimate] = []
        self.unread: Unread | None = None
        for rollouts in self._rollouts():
            if (estimate := self._estimate(rollouts)) is None:
                self.unread = Unread(rollouts[0], slopes_are_advantages=slopes_are_advantages)
                break
            self.estimates.append(estimate)
            if estimate.displaced or estimate.boundaries.wrong.any() or estimate.alignment.stray:
                break

    def __iter__(self) -> Iterator[Estimate]:
        """Each estimate, and then `NotSeen` if they are not all that was trained on."""
        for estimate in self.estimates:
            if estimate.displaced:
                raise NotSeen("cannot be judged while data.transition fails")
            yield estimate
        if self.unread or any(estimate.of_targets_only for estimate in self.estimates):
            raise NotSeen(TAKEN_APART)
        if not self.estimates:
            raise NotSeen("too few consecutive steps with known, differing values were trained on")

    def _rollouts(self) -> Iterator[list[Rollout]]:
        """For each large round and for the small ones together: one for each V that may be the one used."""
        large = [
            one for one in self._rounds if sum(len(term.obs) for term in one.first_epoch) >= _LARGE_ROUND
        ]
        for chosen in filter(
            None, [*([one] for one in large), [one for one in self._rounds if one not in large]]
        ):
            tables = zip(*(one.value_tables() for one in chosen), strict=False)
            rollouts = (Rollout(chosen, list(values)) for values in tables)
            if found := [
                r for r in rollouts if r.inner.sum() >= _FEWEST_PAIRS and np.nanstd(r.value) > STORED
            ]:
                yield found

    def _estimate(self, rollouts: list[Rollout]) -> Estimate | None:
        earlier = self.estimates[-1] if self.estimates else None
        if readings := [
            (rollout, recursion) for rollout in rollouts if (recursion := self._recursion(rollout))
        ]:
            return Estimate(*max(readings, key=lambda reading: reading[1].share), earlier)
        if (of_targets := rollouts[0].explain(rollouts[0].residuals)) is None:
            return None
        estimate = Estimate(rollouts[0], of_targets, earlier)
        # The advantages may still be what the present V leaves of these targets.
        estimate.of_targets_only = of_targets.says_nothing_of_lambda and bool(
            Alignment(estimate.errors).stray
        )
        return estimate

    def _recursion(self, rollout: Rollout) -> Recursion | None:
        """That of the advantages in the loss, read by the surest way that is open."""
        if of_targets := rollout.explain(rollout.residuals):
            if rollout.maps(rollout.residuals) is not None:
                return of_targets
            if of_targets.says_nothing_of_lambda:
                summed = Errors(rollout, of_targets, rollout.inner | rollout.ends).as_used()
                if (
                    np.isfinite(summed.advantages).mean() > NEARLY_ALL
                    and rollout.maps(summed.advantages) is not None
                ):
                    return summed
        if not self.slopes_are_advantages:
            return None
        found = rollout.explain(rollout.used)
        if found and found.share == 1:
            return found
        # Rows whose neighbours share their minibatch obey a recursion even where its units are its own.
        common = rollout.in_common_units()
        readings = filter(None, [found, None if common is None else rollout.explain(common)])
        return max(readings, key=lambda reading: reading.share, default=None)

    @property
    def end_unseen(self) -> bool:
        """Whether a rollout ended in mid-episode, and the recording before its last row was trained on."""
        experience = self._rounds[0].run.experience
        in_mid_episode = ~experience.ended[
            np.searchsorted(experience.time, [one.start for one in self._rounds]) - 1
        ]
        seen = any(e.rollout.interrupted.any() for e in self.estimates) or any(
            one.whole for one in self._rounds
        )
        return bool(in_mid_episode.any() and not seen)
