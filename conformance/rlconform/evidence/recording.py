"""Everything that one run left behind."""

from __future__ import annotations

import copy
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from rlconform.evidence.computations import Computations
from rlconform.evidence.experience import Experience, Log
from rlconform.evidence.graph import Call, Node, Ref
from rlconform.evidence.identity import Identifier, Rows
from rlconform.evidence.moments import Moments
from rlconform.evidence.source import Place
from rlconform.evidence.tokens.log import MOST_KEPT, TokenLog
from rlconform.evidence.weights import Weight, Weights


class Accumulation(NamedTuple):
    """Samples of one weight's `.grad` around a backward pass."""

    before: np.ndarray
    after: np.ndarray
    norm: float  # of the whole gradient, afterwards


@dataclass(eq=False)
class Backward:
    """One taped backward pass."""

    time: int
    steps_before: int
    place: Place
    losses: list[Ref]
    seeds: list[np.ndarray | float]
    gradients: dict[Node, np.ndarray]  # autograd's own, at each head and small weight that the loss reached
    accumulated: dict[Weight, Accumulation] = field(default_factory=dict)
    negated: bool = False  # its seeds and gradients, since an optimiser maximised it


@dataclass(eq=False)
class OptimiserStep:
    """Every step is recorded, taped or not. All samples of one weight are of the same elements."""

    time: int
    steps_before: int
    place: Place
    taped: bool  # every backward pass since the step before was taped
    held: list[Weight]  # by the optimiser, and so the same in all its steps
    gradients: dict[Weight, np.ndarray]  # samples, after any clipping, of the weights that have one
    before: dict[Weight, np.ndarray]  # samples of every weight
    after: dict[Weight, np.ndarray] = field(default_factory=dict)
    ascended: set[Weight] = field(default_factory=set)  # their gradients are of a loss's negative

    def moved(self, weight: Weight) -> bool:
        return weight in self.after and self.before[weight] is not self.after[weight]


@dataclass(eq=False)
class Clip:
    """One call of torch's clipping by norm."""

    time: int
    place: Place
    weights: list[Weight]
    limit: float
    norm: float  # that the gradient had


@dataclass(eq=False)
class Pushed:
    """What the environments that are trained on received in the last stage."""

    actions: deque[np.ndarray]  # the latest that came after a push
    sides: deque[int]  # of each of those pushes: 0 or 1
    steps: int = 0
    asked: int = 0  # steps before which the trained policy was asked, and so pushed
    heads: set[Weight | None] = field(default_factory=set)  # the layers that were pushed
    followed: bool = False  # the actions went along
    replayed: bool | None = None  # such a step was drawn from a replay; None until any of this stage is
    outdated: int = 0  # steps before which a network was asked that has nothing from training
    stale: bool = False  # it held a trained network's first weights
    waited_out: bool = False

    @property
    def one_sided(self) -> bool:
        """Many environments share each push, so the stage may begin with few of one side."""
        return 4 * min(self.sides.count(0), self.sides.count(1)) < len(self.sides)

    @property
    def evaluated_only(self) -> bool:
        """The policy acted, and only other steps were replayed. One of those may precede the first push."""
        return self.followed and self.replayed is False and self.in_vain > len(self.actions)

    @property
    def in_vain(self) -> int:
        """The steps that did not show the policy acting. Those of an evaluation say nothing."""
        return self.steps - self.asked * self.followed


@dataclass(eq=False)
class LateDraws:
    """What a replay handed out in the last stage, where the tape had shown no new rows."""

    steps: int = 0  # collected in that stage, at its latest batch
    new_rows_kept: bool = False


@dataclass(eq=False)
class Recording:
    log: Log = field(default_factory=Log)
    tokens: TokenLog = field(default_factory=TokenLog)
    weights: Weights = field(default_factory=Weights)
    calls: list[Call] = field(default_factory=list)
    backwards: list[Backward] = field(default_factory=list)
    optimiser_steps: list[OptimiserStep] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    moments: Moments = field(default_factory=Moments)
    computations: Computations = field(default_factory=Computations)
    precision: torch.dtype = torch.float32  # the coarsest of any network's output, and of the observations
    autocast: bool = False  # was asked for, and left off
    pushed: Pushed | None = None
    late_draws: LateDraws | None = None
    finished: bool = False  # the subject came to its own end
    keeps_graphs: bool = False  # a loss was made of the passes of earlier steps, as REINFORCE's is
    outran_tape: bool = False  # a loss was made of a pass that was followed by rote, so nothing can be judged
    forgot_calls: bool = False  # a long warm-up made more than are kept
    steps: int = 0  # of environments
    updates: int = 0  # optimiser steps

    def progress(self) -> str:
        return f"{self.steps} environment steps and {self.updates} optimiser steps were seen."

    @property
    def of_language_model(self) -> bool:
        tokens = self.tokens
        return self.log.action_space is None and bool(
            tokens.passes or tokens.streams or tokens.supervised_steps
        )

    def forget_training(self) -> None:
        self.backwards, self.optimiser_steps, self.clips, self.moments = [], [], [], Moments()
        for each in self.tokens.trained:
            each.gradients.clear()
        self.tokens.passes = deque(
            (each for each in self.tokens.passes if not each.differentiable), MOST_KEPT
        )

    def before(self, time: int) -> Recording:
        """As it stood at that moment."""
        log = copy.copy(self.log)
        log.entries = deque(step for step in log.entries if step.time < time)
        optimiser_steps = [step for step in self.optimiser_steps if step.time < time]
        later_steps = sum(step.action is not None for step in self.log.entries if step.time >= time)
        return replace(
            self,
            log=log,
            calls=[call for call in self.calls if call.head.time < time],
            backwards=[backward for backward in self.backwards if backward.time < time],
            optimiser_steps=optimiser_steps,
            clips=[clip for clip in self.clips if clip.time < time],
            pushed=None,
            late_draws=None,
            finished=False,
            steps=self.steps - later_steps,
            updates=len(optimiser_steps),
        )

    def trained_rows(self, identifier: Identifier, passes: int | None = None) -> list[Rows | None]:
        """The rows of each network pass that the first backward `passes` reached."""
        calls = (head.call for backward in self.backwards[:passes] for head in backward.gradients)
        return [identifier.rows(call) for call in calls if call and call.inputs]

    def trained_steps(self, experience: Experience, passes: int | None = None) -> np.ndarray:
        found = [rows.obs for rows in self.trained_rows(Identifier(experience), passes) if rows]
        obs = np.concatenate([np.zeros(0, dtype=int), *found])
        steps = experience.step_from[obs[obs >= 0]]
        return np.unique(steps[steps >= 0])

    def needs_wider_observations(self, experience: Experience) -> bool:
        """They have too few dimensions to be told apart once transformed, or are states that come again."""
        identifier = Identifier(experience)
        told_apart = (
            rows and rows.sure and (rows.obs >= 0).any() for rows in self.trained_rows(identifier, 4)
        )
        if experience.form and experience.form.states:
            return not all(rows and (rows.obs >= 0).all() for rows in self.trained_rows(identifier, 4))
        return identifier.narrow and not all(told_apart)
