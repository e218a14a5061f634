"""The rows of many batches together, each target split into reward, next value and entropy."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.bootstrap import Explanation, Lesson

_CLEAR = 30  # tolerances: a change that no drift of a normaliser cancels by chance


class Rows:
    """The rows of every explained lesson together, each target split into its parts."""

    def __init__(self, explained: list[tuple[Lesson, Explanation]]) -> None:
        parts = [self._parts(lesson, explanation) for lesson, explanation in explained]
        self.target, self.given, self.reward, self.value, self.entropy, self.tolerance = np.concatenate(
            parts, axis=1
        )
        lessons = [lesson for lesson, _ in explained]
        self.steps = np.concatenate([lesson.update.steps for lesson in lessons])
        self.ordinary, self.terminated, self.truncated = (
            np.concatenate([getattr(lesson, kind) for lesson in lessons])
            for kind in ("ordinary", "terminated", "truncated")
        )
        self.bootstrap = self.value + self.entropy
        self.judged = np.ones(len(self.target), dtype=bool)
        self.limits = (-np.inf, np.inf)

    @staticmethod
    def _parts(lesson: Lesson, explanation: Explanation) -> np.ndarray:
        gamma, length = gamma_of(lesson, explanation), lesson.span.length
        powers = gamma ** np.arange(lesson.n)
        given = lesson.span.rewards @ powers
        offset = explanation.offset * powers.cumsum()[length - 1] / powers.sum()
        shorter = gamma ** (length - lesson.n).astype(float) if gamma else 1.0
        log_prob = 0.0 if lesson.log_prob is None else lesson.log_prob
        return np.stack(
            np.broadcast_arrays(
                lesson.target,
                given,
                explanation.reward_weights[0] * given + offset,
                shorter * explanation.discount * explanation.value,
                shorter * explanation.log_prob_weight * log_prob,
                4 * lesson.tolerance,
            )
        )

    def forget_reward_scale(self) -> None:
        """Under a running normaliser a reward is known if it is zero, or if its row was drawn twice.

        Of the target and the target less its bootstrap, the one that stays the same is then the reward.
        """
        self.judged, self.reward = self.given == 0, np.zeros(len(self.reward))
        for step in np.unique(self.steps[~self.judged & (self.terminated | self.truncated)]):
            draws = (self.steps == step) & (self.terminated | self.truncated) & (self.given != 0)
            tolerance = self.tolerance[draws].min()
            if np.ptp(self.bootstrap[draws]) > _CLEAR * tolerance:
                for reward in (self.target[draws], (self.target - self.bootstrap)[draws]):
                    if np.ptp(reward) < tolerance:
                        self.judged[draws], self.reward[draws] = True, reward.mean()

    def differs_from(self, expected: np.ndarray) -> np.ndarray:
        return np.asarray(self.judged & (np.abs(self.target - expected.clip(*self.limits)) > self.tolerance))

    @property
    def tells_apart(self) -> np.ndarray:
        """Rows where bootstrapping would make a visible difference."""
        change = (self.reward + self.bootstrap).clip(*self.limits) - self.reward.clip(*self.limits)
        return np.asarray(self.judged & (np.abs(change) > 3 * self.tolerance))


def gamma_of(lesson: Lesson, explanation: Explanation) -> float:
    return float(np.sign(explanation.discount) * abs(explanation.discount) ** (1 / lesson.n))
