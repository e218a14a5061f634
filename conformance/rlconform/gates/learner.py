"""One face for the two ways to train: a subject's adapter, and the batched reference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rlconform.gates.environments import Course
from rlconform.gates.jobs import Job
from rlconform.subject import Config


class Learner(Protocol):
    @property
    def ignored(self) -> list[str]:
        """The preset's options that it never read."""

    def learn(self, steps: int) -> None: ...

    def act(self, obs: np.ndarray) -> Sequence[Any]:
        """Each seed's greedy action for its own row of `obs`."""

    def alphas(self) -> Sequence[float | None]: ...

    def save(self, folder: Path) -> None:
        """Raises `Unsupported` if the subject has no checkpoints."""

    def load(self, folder: Path) -> None: ...


def config_for(job: Job, course: Course) -> Config:
    options = {
        name: tuple(value) if name == "hidden" else value for name, value in job.preset.options.items()
    }
    return Config(
        algorithm=job.preset.algorithm,
        seed=job.seeds[0],
        device=job.conditions.device,
        dataset=course.dataset(),
        critic_loss="squared",  # the reference's, on which every gate is calibrated
        **options,  # type: ignore[arg-type]
    )
