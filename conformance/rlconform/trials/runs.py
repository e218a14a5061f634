"""A tiny agent on ledger environments, with every optimiser step logged."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rlconform.subject import Adapter, Arrays, Config, HasParameters, MakeEnv, Role, Unsupported, options_read
from rlconform.trials.ledger import OBS_WIDTH, Entry, LedgerEnv, random_rows
from rlconform.trials.noise import FixedNoise, seed_everything
from rlconform.trials.steps import LoggedStep, logging_steps
from rlconform.trials.trial import Subject, Unseen

# Small enough that a run takes hundredths of a second. The learning rate all but freezes the networks.
SMALL: Mapping[str, Any] = {
    "hidden": (16, 16),
    "learning_rate": 1e-6,
    "batch_size": 8,
    "warmup_steps": 8,
    "train_every": 4,
    "buffer_size": 256,
    "policy_delay": 1,
    "rollout_steps": 16,
    "epochs": 1,
}
_MOST_STEPS = 48
_STEPS_A_ROUND = 8  # at the least, so that some actions follow the warm-up; offline, one gradient step

Build = Callable[[MakeEnv, Config], Adapter]


def _usual_spaces(subject: Subject) -> list[spaces.Space]:
    """In order of preference."""
    # One dimension: a CRR that fails on several fails policy.sum-dims, and keeps these clauses.
    box = spaces.Box(-1.0, 1.0, (1 if subject.has("dataset") else 2,), np.float32)
    return [
        space
        for trait, space in (("continuous", box), ("discrete", spaces.Discrete(3)))
        if subject.has(trait)
    ]


class _Enough(BaseException):
    """Ends a `learn` from inside its environment; a subject's `except Exception` lets it through."""


class LedgerRun:
    """Two runs with the same `entropy` start from the same state of every generator outside the subject."""

    def __init__(
        self,
        subject: Subject,
        options: Mapping[str, Any] | None = None,
        *,
        action_space: spaces.Space | None = None,
        width: int = OBS_WIDTH,
        entropy: int = 0,
        build: Build | None = None,
    ) -> None:
        self.subject = subject
        self.options = {**SMALL, "algorithm": subject.algorithm, "seed": subject.seed, **(options or {})}
        self.steps: list[LoggedStep] = []
        self._cleared = 0  # how many of the steps have had their gradients cleared
        self._width = width
        self._entropy = 1000 * (subject.seed + 1) + 100 * entropy
        self._stop_after: int | None = None
        # Training seldom only saves time, so a library that trains after every step may do so.
        schedules = [self.options, {**self.options, "train_every": 1}]
        tried = _usual_spaces(subject) if action_space is None else [action_space]
        refusals = []
        for space, schedule in itertools.product(tried, schedules):
            self.options = schedule
            try:
                self._build(build or subject.adapter, space)
            except Unsupported as refusal:
                refusals.append(refusal)
            else:
                return
        raise refusals[0]

    def _build(self, build: Build, action_space: spaces.Space) -> None:
        self.action_space = action_space
        self.envs: list[LedgerEnv] = []
        dataset = None
        if self.subject.has("dataset"):
            dataset = random_rows(copy.deepcopy(action_space), 32, 0, self._width)
        self.config = Config(**self.options, dataset=dataset)
        seed_everything(self._entropy)
        self.agent: Any = build(self._make_env, self.config)

    @property
    def read(self) -> dict[str, Any]:
        return options_read(self.config)

    def learn(self, steps: int) -> "LedgerRun":
        """`steps` is for an environment; an offline agent takes a gradient step for each round's worth."""
        with logging_steps(self.steps, lambda: len(self.entries)):
            self.agent.learn(max(1, steps // _STEPS_A_ROUND) if self.subject.has("dataset") else steps)
        return self

    def learn_rounds(self, rounds: int, most_steps: int = _MOST_STEPS) -> "LedgerRun":
        """Cut `learn` short after so many rounds of training. The agent is not fit to learn again."""
        if self.subject.has("dataset"):
            return self.learn(_STEPS_A_ROUND * rounds)
        self._stop_after = rounds
        with suppress(_Enough):
            self.learn(most_steps)
        self._stop_after = None
        return self

    def learn_until_stepped(self, most_steps: int) -> "LedgerRun":
        """As `learn_rounds(1)`, but a long round is cut short too, once each network has had its turn."""

        def stop(*_: Any) -> None:
            if len(self.steps) >= 6:
                raise _Enough

        with register_optimizer_step_pre_hook(stop), suppress(_Enough):
            self.learn_rounds(1, most_steps)
        return self

    def update(self, batch: Arrays, noise: float, frozen: bool = False) -> list[LoggedStep]:
        """One `update`, with every normal draw equal to `noise`. Returns its own steps."""
        self._clear_gradients()
        done = len(self.steps)
        seed_everything(0)
        with logging_steps(self.steps, lambda: len(self.entries), frozen), FixedNoise(noise):
            self.agent.update({name: rows.copy() for name, rows in batch.items()})
        return self.steps[done:]

    def _clear_gradients(self) -> None:
        """A subject that keeps old gradients fails optim.fresh-gradients, and need not fail here too."""
        for optimizer in {step.optimizer for step in self.steps[self._cleared :]}:
            optimizer.zero_grad(set_to_none=False)
        self._cleared = len(self.steps)

    def require_training(self) -> "LedgerRun":
        if not any(step.tensors for step in self.steps):
            raise Unseen(
                f"no torch optimiser stepped in {len(self.entries)} environment steps, "
                "though the config asked for a short warm-up and rollout"
            )
        return self

    @property
    def training_envs(self) -> list[LedgerEnv]:
        """The first to be stepped. Any others are for evaluation or for reading the spaces."""
        return [env for env in self.envs if env.entries][: self.options.get("num_envs", 1)]

    @property
    def entries(self) -> list[Entry]:
        return [entry for env in self.training_envs for entry in env.entries]

    @property
    def rounds(self) -> dict[int, int]:
        """For each environment step after which there was training, how many updates there were."""
        counts = Counter((step.clock, id(step.optimizer)) for step in self.steps)
        rounds: dict[int, int] = {}
        for (clock, _), count in counts.items():
            rounds[clock] = max(count, rounds.get(clock, 0))
        return rounds

    def roles(self) -> Mapping[Role, Sequence[torch.Tensor]]:
        self.subject.require("parameters")
        return cast(HasParameters, self.agent).parameters()

    def _make_env(self) -> LedgerEnv:
        seed = self._entropy + len(self.envs)
        action_space = copy.deepcopy(self.action_space)
        action_space.seed(seed)
        env = LedgerEnv(action_space, seed, self._width, lambda: self._before_step(env))
        self.envs.append(env)
        return env

    def _before_step(self, env: LedgerEnv) -> None:
        if not env.entries:  # keeps `envs` in the order of their first steps
            self.envs.remove(env)
            self.envs.insert(sum(bool(other.entries) for other in self.envs), env)
        self._clear_gradients()
        wanted = self._stop_after
        if wanted and len(self.rounds) >= wanted and len(self.entries) >= _STEPS_A_ROUND * wanted:
            raise _Enough


def first_difference(one: LedgerRun, other: LedgerRun) -> str | None:
    """Where two runs part, or None if they are identical to the last bit."""
    for number, (a, b) in enumerate(zip(one.entries, other.entries, strict=False), start=1):
        if not np.array_equal(a.obs, b.obs):
            return f"the observation before step {number}"
        if not np.array_equal(a.action, b.action):
            return f"the action of step {number}"
    if (len(one.entries), len(one.steps)) != (len(other.entries), len(other.steps)):
        return "the number of steps"
    for number, (first, second) in enumerate(zip(one.steps, other.steps, strict=True), start=1):
        for what, name in (("before", "weights before"), ("gradient", "gradient of"), ("after", "result of")):
            ours, theirs = ([getattr(each, what) for each in step.tensors] for step in (first, second))
            if len(ours) != len(theirs) or not all(map(_identical, ours, theirs)):
                return f"the {name} optimiser step {number}"
    return None


def _identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    return np.array_equal(a.numpy(), b.numpy(), equal_nan=True)
