"""How far the rows that a replay hands out keep up with those that are collected."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlconform.evidence.experience import Experience

BEYOND_CHANCE = (
    60  # draws expected, none seen: as unlikely as e⁻²⁰ even for rows of a third of the usual odds
)
HELD_BACK = 16  # rows of each environment that may wait outside a replay, as for an n-step return
_MISTAKEN = 2  # rows that identification by nearness may get wrong


@dataclass(frozen=True)
class Turnover:
    """A row is kept if it is drawn when a newer one has been: a slot that is overwritten holds only one."""

    newest_kept: int  # a step, or −1
    first_new: int  # the first step after training began
    missed: float  # the draws that uniform sampling would have made of later rows, from finished episodes

    @property
    def keeps_up(self) -> bool:
        return self.newest_kept >= self.first_new and self.missed < BEYOND_CHANCE

    @classmethod
    def of(cls, experience: Experience, batches: Sequence[tuple[int, np.ndarray]], exact: bool) -> Turnover:
        """`batches`: the time of each, and the steps that it drew."""
        batches = [(time, steps[steps >= 0]) for time, steps in batches]
        envs = np.unique(experience.env[np.concatenate([steps for _, steps in batches])])
        newest = np.maximum.accumulate([steps.max(initial=-1) for _, steps in batches])
        older = [steps[steps <= top - len(envs)] for (_, steps), top in zip(batches, newest, strict=True)]
        kept = np.unique(np.concatenate(older))[::-1][0 if exact else _MISTAKEN :]
        newest_kept = int(kept[0]) if kept.size else -1
        trained_on = np.isin(experience.env, envs)
        later = trained_on & (np.arange(len(trained_on)) > newest_kept)
        times, rows = np.array([(time, len(steps)) for time, steps in batches]).T
        waiting = np.searchsorted(np.sort(_episode_ends(experience, envs)[later]), times) - HELD_BACK * len(
            envs
        )
        collected = np.searchsorted(experience.time[trained_on], times)
        missed = (rows * waiting.clip(0) / collected.clip(1)).sum()
        return cls(newest_kept, int(np.searchsorted(experience.time, times[0])), float(missed))


def _episode_ends(experience: Experience, envs: np.ndarray) -> np.ndarray:
    """For each step of these environments, the time of its episode's last step."""
    ends = np.where(experience.reset_obs >= 0, experience.time, np.inf)
    for env in envs:
        own = np.flatnonzero(experience.env == env)[::-1]
        ends[own] = np.minimum.accumulate(ends[own])
    return ends
