"""Explains advantages by one equation for each row, so that an error stays on the row where it is made.

A(t) = scale·r + γ·V(s′) − V(s) + γλ·A(t + 1)
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlconform.facts.fitting import columns, consensus, exact_fit
from rlconform.facts.rounds import Round, value_targets
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import ADVANTAGE, FITTED, SETTING, close

_ROWS_FOR_A_MAP = 5


@dataclass(frozen=True)
class Recursion:
    gamma: float
    trace: float  # γλ
    reward_scale: float
    advantages: np.ndarray  # in the units of V
    share: float  # of mid-episode rows that obey it
    reward_offset: float = 0.0
    value_offset: float = 0.0  # V is the network's output plus this, where values are normalised

    @property
    def says_nothing_of_lambda(self) -> bool:
        """True of value targets that are a reward-to-go, or of one step."""
        return close(self.trace, self.gamma) or abs(self.trace) < SETTING


class Rollout:
    """The trained rows of some rounds, each with its neighbours in time."""

    def __init__(self, rounds: list[Round], tables: list[np.ndarray]) -> None:
        self.run, self.rounds, self.tables = rounds[0].run, rounds, tables
        parts = [self._rows(current, table) for current, table in zip(rounds, tables, strict=True)]
        sizes = np.cumsum([0, *(len(part["steps"]) for part in parts)])
        self._spans = {current: sizes[i : i + 2] for i, current in enumerate(rounds)}
        groups = np.cumsum([0, *(len(current.first_epoch) for current in rounds)])

        def joined(name: str, offsets: np.ndarray | None = None) -> np.ndarray:
            values = [part[name] for part in parts]
            return np.concatenate(
                values
                if offsets is None
                else [np.where(v >= 0, v + o, -1) for v, o in zip(values, offsets, strict=False)]
            )

        self.obs, self.steps, self.used, self.targets = (
            joined(name) for name in ("obs", "steps", "used", "targets")
        )
        self.value, self.next_value, self.reset_value, self.last = (
            joined(name) for name in ("value", "next_value", "reset_value", "last")
        )
        self.group = joined("group", groups)
        self.next_row, self.reset_row, self.previous_row = (
            joined(name, sizes) for name in ("next_row", "reset_row", "previous_row")
        )
        experience = self.run.experience
        self.reward = lookup(experience.reward, self.steps, np.nan)
        self.terminated, self.truncated, self.ordinary = (
            lookup(kind, self.steps, False)
            for kind in (experience.terminated, experience.truncated, experience.ordinary)
        )

    @staticmethod
    def _rows(current: Round, values: np.ndarray) -> dict[str, np.ndarray]:
        experience = current.run.experience
        minibatches = current.first_epoch
        every = np.concatenate([minibatch.obs for minibatch in minibatches])
        obs, first = np.unique(every, return_index=True)
        obs, first = obs[obs >= 0], first[obs >= 0]
        targets = np.full(len(values), np.nan)
        for term in reversed(current.first_value_epoch):
            targets[term.obs[term.obs >= 0]] = value_targets(term, values)[term.obs >= 0]
        row_of = np.full(len(values), -1)
        row_of[obs] = np.arange(len(obs))
        steps = experience.step_from[obs]
        next_obs, reset_obs = lookup(experience.next_obs, steps), lookup(experience.reset_obs, steps)
        following = lookup(experience.following, steps)
        return {
            "obs": obs,
            "steps": steps,
            "used": np.concatenate([minibatch.weights for minibatch in minibatches])[first],
            "group": np.repeat(np.arange(len(minibatches)), [len(m.obs) for m in minibatches])[first],
            "targets": targets[obs],
            "value": values[obs],
            "next_value": lookup(values, next_obs, np.nan),
            "reset_value": lookup(values, reset_obs, np.nan),
            "next_row": lookup(row_of, next_obs),
            "reset_row": lookup(row_of, reset_obs),
            "previous_row": lookup(row_of, lookup(experience.obs, experience.step_to[obs])),
            "last": (steps >= 0) & ((following < 0) | (lookup(experience.time, following) > current.start)),
        }

    @property
    def residuals(self) -> np.ndarray:
        """What V leaves of its targets: the advantages, under the usual targets."""
        return self.targets - self.value

    @cached_property
    def episodes(self) -> np.ndarray:
        """(stretches, time): the rows of each unbroken stretch of an episode, padded with −1."""
        following = np.where(self.inner, self.next_row, -1)
        times = [np.setdiff1d(np.arange(len(following)), following)]
        while (times[-1] >= 0).any():
            times.append(lookup(following, times[-1]))
        return np.stack(times[:-1], axis=1)

    def rows_of(self, current: Round, obs: np.ndarray) -> np.ndarray:
        """Where these observations lie among one round's rows; −1 for those that do not."""
        start, end = self._spans[current]
        row_of = np.full(len(self.run.experience.observations), -1)
        row_of[self.obs[start:end]] = np.arange(start, end)
        return lookup(row_of, obs)

    def after(self, values: np.ndarray) -> np.ndarray:
        return lookup(values, self.next_row, np.nan)

    @cached_property
    def inner(self) -> np.ndarray:
        """Rows in mid-episode whose next row was trained on too."""
        return self.ordinary & ~self.last & (self.next_row >= 0) & np.isfinite(self.value + self.next_value)

    @cached_property
    def ends(self) -> np.ndarray:
        """Rows where an episode or the rollout ends, so that they carry no trace."""
        return (self.steps >= 0) & (self.last | ~self.ordinary)

    @cached_property
    def interrupted(self) -> np.ndarray:
        """Rows where the rollout ends in mid-episode, whether or not the environment is then reset.

        A reset elsewhere may answer a termination of the subject's own, so then none of them counts.
        """
        unended, env = (
            self.ends & ~self.terminated & ~self.truncated,
            lookup(self.run.experience.env, self.steps),
        )
        reset = np.flatnonzero(unended & ~self.ordinary)
        final = all(self.steps[row] == self.steps[env == env[row]].max() for row in reset)
        return np.asarray(unended & (self.ordinary | (final and len(self.rounds) == 1)))

    def explain(self, advantages: np.ndarray) -> Recursion | None:
        """The recursion that these numbers obey, up to one scale and shift."""
        rows = self.inner & np.isfinite(advantages + self.after(advantages))
        features = columns(1, self.reward, self.next_value, self.value, self.after(advantages))[rows]
        tolerance = ADVANTAGE * np.abs(advantages[rows]).max(initial=0)
        fit = consensus(features, advantages[rows], tolerance)
        if fit is None or abs(fit.coefficients[3]) < FITTED:
            return None
        constant, reward, next_value, value, trace = fit.coefficients
        if not fit.explained.all():
            # A reward scale that drifts can bend that fit within its tolerance. It cannot reach these rows.
            unpaid = self.reward[rows] == 0
            if exact := exact_fit(
                np.delete(features[unpaid], 1, axis=1), advantages[rows][unpaid], tolerance
            ):
                constant, next_value, value, trace = exact.coefficients
        stretch = -1 / value
        shift = -stretch * constant / (1 - trace) if abs(1 - trace) > FITTED else 0.0
        found = Recursion(
            stretch * next_value, trace, stretch * reward, stretch * advantages + shift, fit.share
        )
        return self._with_offset(found, shift)

    def _with_offset(self, found: Recursion, shift: float) -> Recursion:
        """Mid-episode rows cannot tell a constant in every advantage from one in every reward or value.

        Terminated rows measure it, and the other rows without a trace must then agree.
        """
        gamma, trace, tolerance = (
            found.gamma,
            found.trace,
            8 * ADVANTAGE * np.nanmax(np.abs(found.advantages)),
        )
        excess = found.advantages + self.value - found.reward_scale * self.reward
        # Where the reward scale may drift, a paid row would show that drift as a constant.
        ended = self.terminated & np.isfinite(excess) & ((self.reward == 0) | (found.share == 1))
        before_the_limit = ended & ~self.truncated
        ends = excess[before_the_limit if before_the_limit.any() else ended]
        if not len(ends) or np.ptp(ends) > tolerance or abs(ends[0]) < tolerance:
            return found
        cut = (excess - gamma * self.next_value)[~self.terminated & (self.truncated | self.last)]
        for name, share in (("reward_offset", 1.0), ("value_offset", 1 / (1 - gamma))):
            constant = ends.mean() / (1 - (1 - trace) * share)
            if (np.abs(cut - trace * constant) < tolerance).any() or abs(constant - shift) < tolerance:
                offset = (1 - trace) * constant * (share if name == "value_offset" else -1)
                return replace(found, advantages=found.advantages - constant, **{name: offset})
        return found

    def in_common_units(self) -> np.ndarray | None:
        """The advantages used, with each minibatch's own scale and shift undone."""
        # A short minibatch has too few rows to fix its own scale and shift.
        used = np.where(np.bincount(self.group)[self.group] >= _ROWS_FOR_A_MAP, self.used, np.nan)
        later = self.after(used)
        rows = self.inner & np.isfinite(used + later) & lookup(self.ordinary, self.next_row, False)
        own, following = (
            np.eye(self.group.max() + 1)[group] for group in (self.group, self.group[self.next_row])
        )
        rest = columns(self.reward, self.next_value)
        tolerance = 3 * ADVANTAGE * max(1, np.nanmax(np.abs(self.value)))
        # Under reward normalisation only the rows without a reward obey one equation.
        for chosen in (rows, rows & (self.reward == 0)):
            free = np.hstack([own * used[:, None], following * later[:, None], own, following, rest])[chosen]
            fit = exact_fit(free, self.value[chosen], tolerance)
            if fit is None:
                continue
            scales, later_scales = np.split(fit.coefficients[: 2 * own.shape[1]], 2)
            seen = own[chosen].any(0) & following[chosen].any(0)
            trace = -np.median(later_scales[seen] / scales[seen])
            tied = np.hstack(
                [own * used[:, None] - trace * following * later[:, None], own - trace * following, rest]
            )
            fit = exact_fit(tied[chosen], self.value[chosen], 3 * tolerance)
            if fit is not None:
                scales, shifts = np.split(-fit.coefficients[: 2 * own.shape[1]], 2)
                return np.asarray(np.sign(scales[seen][0]) * (scales[self.group] * used + shifts[self.group]))
        return None

    def maps(self, raw: np.ndarray) -> np.ndarray | None:
        """(minibatches, 2): the scale and shift that turn `raw` into the advantages used, if any do."""
        found = []
        for group in np.unique(self.group):
            rows = (self.group == group) & np.isfinite(raw + self.used)
            if rows.sum() >= _ROWS_FOR_A_MAP:
                fit = exact_fit(
                    columns(raw, 1)[rows], self.used[rows], 4 * ADVANTAGE * np.abs(self.used[rows]).max()
                )
                if fit is None or np.ptp(self.used[rows]) < FITTED * np.abs(self.used[rows]).max():
                    return None
                found.append(fit.coefficients)
        return np.array(found) if found else None
