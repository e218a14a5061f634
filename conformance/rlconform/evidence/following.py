"""Whether actions depend on a policy's outputs, and which passes and environments may show it."""

from __future__ import annotations

import numpy as np

from rlconform.evidence.experience import Experience
from rlconform.evidence.graph import Call
from rlconform.evidence.identity import Identifier
from rlconform.evidence.recording import Recording

FEWEST_ACTIONS = 16
_SURE = 8.0  # Student's t; chance reaches it once in 10⁸ tries of 32 actions, and more seldom in longer ones
_PASSES_TO_FIND_ENVIRONMENTS = 24


def _correlations(causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Of each column of one with each of the other; zero for a column that never varies."""

    def unit(table: np.ndarray) -> np.ndarray:
        table = np.nan_to_num(table.astype(float), posinf=0, neginf=0)
        centred = (table - table.mean(0)) * (np.ptp(table, axis=0) > 0)
        return np.asarray(centred / np.linalg.norm(centred, axis=0).clip(1e-300))

    return np.asarray(unit(causes).T @ unit(effects))


def follows(causes: np.ndarray, effects: np.ndarray) -> bool:
    """Whether some column of `effects` goes with some column of `causes`, beyond chance."""
    if len(causes) < FEWEST_ACTIONS:
        return False
    explained = np.square(_correlations(causes, effects)).max()
    return bool(explained * (len(causes) - 2) > _SURE**2 * (1 - explained))


def training_environments(recording: Recording, experience: Experience) -> frozenset[int] | None:
    """Those whose steps are trained on. None where they come and go, so that any other may be one."""
    trained = experience.env[recording.trained_steps(experience, _PASSES_TO_FIND_ENVIRONMENTS)]
    if (
        not trained.size
        or not np.isin(experience.env[experience.time > recording.backwards[0].time], trained).any()
    ):
        return None
    return frozenset(map(int, trained))


def steps_chosen(call: Call, experience: Experience, identifier: Identifier) -> np.ndarray:
    """For each row of a pass, the step that was about to be taken from its observation, or −1."""
    rows = identifier.rows(call)
    if rows is None:
        return np.full(call.table(call.head.value).shape[1], -1)
    steps = np.where(rows.obs >= 0, experience.step_from[rows.obs.clip(0)], -1)
    ahead = (steps >= 0) & (experience.time[steps] > call.head.time)
    # A replayed batch may hold the newest observation too, among many older ones.
    return np.where(ahead & (2 * len(np.unique(steps[ahead])) >= len(steps)), steps, -1)
