"""What the suite asks of an adapter. Imports neither torch nor any library under test."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from pathlib import Path

    import gymnasium
    import numpy as np
    import torch

    from rlreference.tokens import Task

_Lent = TypeVar("_Lent")

Arrays = Mapping[str, "np.ndarray"]
"""Rows of `obs`, `action` (in the environment's units), `reward`, `next_obs`, `terminated`, `truncated`."""

MakeEnv = Callable[[], "gymnasium.Env"]


class Unsupported(Exception):
    """Raised by an adapter when its library has no such feature. The text becomes the `unchecked` reason."""

    applies: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class Config:
    """The agent that the suite wants, in the spec's words.

    An adapter reads the options that its library accepts and passes them on. The suite holds a library
    only to the options that its adapter read; everything else is measured and reported.
    """

    algorithm: str
    seed: int = 0
    device: str = "cpu"
    num_envs: int = 1
    hidden: tuple[int, ...] = (32, 32)  # ReLU layers, not shared between networks
    gamma: float = 0.99
    learning_rate: float = 3e-4
    batch_size: int = 64  # rows per gradient step; PPO's minibatch
    max_grad_norm: float | None = None
    critic_loss: Literal["squared", "huber"] | None = None  # of Q or V, with δ = 1; None: the library's own
    sde_period: int | None = None  # explore with gSDE, drawing its noise anew after this many steps
    observations: Literal["vector", "picture", "dict", "state"] = "vector"  # what `make_env` emits
    recurrent: bool = False
    mixed_precision: bool = False

    # SAC, TD3, DDPG, CRR and DQN
    tau: float = 0.005
    target_period: int = 1  # gradient steps between target updates
    warmup_steps: int = 100
    train_every: int = 1  # environment steps between rounds of training
    gradient_steps: int = 1  # per round
    buffer_size: int = 100_000
    reward_scale: float = 1.0
    n_step: int = 1
    hindsight: bool = False  # relabel goals; `make_env` then gives a goal task, with `compute_reward`
    batch_norm: bool = False
    dropout: float = 0.0
    actor_weight_decay: float = 0.0
    critic_weight_decay: float = 0.0
    actor_optimizer: Literal["adam", "sgd"] = "adam"
    critic_optimizer: Literal["adam", "sgd"] = "adam"
    critic_learning_rate: float | None = None  # None: `learning_rate`
    relabel: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None
    """(obs, action, next_obs, terminated) -> reward, over rows."""

    # SAC
    alpha: float = 1.0  # the fixed temperature, or the learned one's first value
    learn_alpha: bool = True
    target_entropy: float | None = None  # None: −dim(A)
    max_alpha: float | None = None  # a ceiling on the learned temperature

    # TD3 and DDPG; noise is in units of half the action range
    exploration_noise: float = 0.1
    noise_process: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    policy_delay: int = 2
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    clip_return: float | None = None
    clip_pos_returns: bool = False
    max_action: float | None = None  # the actor's actions stay within ± this, in the environment's units

    # DQN
    epsilon: float = 0.1  # the chance of a uniformly random action, after the warm-up
    double: bool = False
    dueling: bool = False
    prioritised: bool = False
    priority_exponent: float = 0.6  # α, on |δ|
    importance_exponent: float = 0.4  # β
    critic_head: Literal["scalar", "quantile", "categorical"] = "scalar"  # DQN, QR-DQN or C51

    # PPO, A2C and REINFORCE
    rollout_steps: int = 2048  # per update, over all environments; REINFORCE then finishes its episodes
    epochs: int = 10
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    value_clip: float | None = None
    entropy_coef: float = 0.0
    value_coef: float = 0.5
    normalise_advantages: bool = True
    target_kl: float | None = None
    baseline: bool = True  # REINFORCE subtracts a learned V(s)

    # CRR, AWAC, IQL and TD3+BC: `make_env` only supplies the spaces, and `learn` counts gradient steps
    dataset: Arrays | None = None  # whole episodes, in order
    weight: Literal["bin", "exp"] = "bin"
    advantage: Literal["mean", "max", "expectation"] = "mean"
    action_samples: int = 4
    temperature: float = 1.0
    max_weight: float = 20.0
    twin_critics: bool = True
    expectile: float = 0.7  # IQL's τ
    q_weight: float = 2.5  # TD3+BC's α

    # GRPO and DPO: `make_env` is not to be called, and `learn` counts rollouts or optimiser steps.
    # GRPO samples at `temperature`, and also takes `clip_range` and `epochs`.
    task: Task | None = None  # the vocabulary, the prompts, their reward and the preferences
    group_size: int = 4
    kl_coef: float = 0.04  # β

    _read: set[str] = field(default_factory=set, init=False, repr=False, compare=False)
    _lent: list[tuple[str, Any, Any]] = field(default_factory=list, init=False, repr=False, compare=False)

    def lend(self, name: str, settings: _Lent) -> _Lent:
        """Return `settings`, which the adapter is about to hand to its library, and watch it for changes."""
        self._lent.append((name, copy.deepcopy(settings), settings))
        return settings

    def __getattribute__(self, name: str) -> Any:
        if name in _OPTIONS:
            object.__getattribute__(self, "_read").add(name)
        return object.__getattribute__(self, name)


_OPTIONS = frozenset(option.name for option in fields(Config) if option.init)


def options_read(config: Config) -> dict[str, Any]:
    """The options read from `config` so far, with their values.

    Give each agent a fresh copy (`dataclasses.replace(config)`), so that only its adapter's reads count.
    """
    return {name: getattr(config, name) for name in sorted(config._read)}


def settings_lent(config: Config) -> list[tuple[str, Any, Any]]:
    """The name, the state when lent and the present state of everything passed to `config.lend`."""
    return list(config._lent)


class Adapter(Protocol):
    """A class that builds one library's agent. Only what stands here is required.

    The protocols below are optional, and each unlocks more clauses (docs/adapters.md). Any member may
    raise `Unsupported`. A class attribute `versions`, such as `{"mylib": "1.2"}`, names the library
    under test first, then whatever else belongs in the results.
    """

    algorithms: ClassVar[tuple[str, ...]]

    def __init__(self, make_env: MakeEnv, config: Config) -> None: ...

    def learn(self, steps: int) -> None:
        """Train for `steps` more environment steps with the library's own loop."""


@runtime_checkable
class Acts(Protocol):
    def act(self, obs: np.ndarray) -> np.ndarray:
        """The greedy action for each row of `obs`, in the environment's units; a dict of rows for a Dict."""


Role = Literal[
    "actor",
    "critic1",
    "critic2",
    "value",
    "target_actor",
    "target_critic1",
    "target_critic2",
    "log_alpha",
    "alpha",
]


@runtime_checkable
class HasParameters(Protocol):
    def parameters(self) -> Mapping[Role, Sequence[torch.Tensor]]:
        """The live tensors, or views of them, for each role that the agent has.

        A network's come in forward order, each weight (outputs × inputs) before its bias, and the
        mean's before the log-std's. A critic's input is the observation, then the action; DQN's
        `critic1` takes the observation alone.
        """


@runtime_checkable
class Updates(Protocol):
    def update(self, batch: Arrays) -> None:
        """One step of the library's own update, targets included, on exactly these rows.

        The config's `batch_size` is the number of rows. On-policy so is `rollout_steps`, `epochs` is 1,
        and the batch also has the `log_prob`, `value`, `advantage` and `value_target` to train on.
        """


@runtime_checkable
class Saves(Protocol):
    def save(self, folder: Path) -> None:
        """Write the library's own checkpoint into an empty folder."""

    def load(self, folder: Path) -> None:
        """Become the saved agent. Called on a newly built one, whose config differs only in its seed."""


@runtime_checkable
class Moves(Protocol):
    def to(self, target: torch.device | torch.dtype) -> None:
        """Move the agent by the library's own means."""


@runtime_checkable
class Logs(Protocol):
    def stats(self) -> Mapping[str, float]:
        """The latest value of each statistic that the library logged, under these names.

        `critic_loss`, `actor_loss`, `alpha_loss`, `alpha`; `q_mean`, `q_max`, `q_abs_mean` and the same
        for `y`; `value_loss`, `entropy`, `clip_fraction`; `average_return`, `success_rate`.
        """


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A request to a library's own agent builder. The adapter passes it on without validating it."""

    algorithm: str
    preset: str | None = None  # None: the builder's defaults
    num_envs: int = 1
    batch_size: int | None = None  # steps collected per update on-policy, rows sampled per step otherwise
    own_batch_size: int | None = None  # the same quantity, through the algorithm's own options
    warmup_steps: int = 8  # replaces the preset's, where it has one
    dataset: Arrays | None = None  # for CRR


@runtime_checkable
class Builds(Protocol):
    """For a library with one builder for all its algorithms."""

    presets: ClassVar[Mapping[str, tuple[str, ...]]]
    """The names of the presets shipped for each algorithm."""

    @classmethod
    def build(cls, make_env: MakeEnv, recipe: Recipe) -> Adapter: ...


class HybridDistribution(Protocol):
    """A library's distribution over a Dict action space, with its parts in the space's order.

    `outputs` holds one row of network outputs per action; `log_std` is one vector for all rows.
    """

    def __init__(self, space: gymnasium.spaces.Dict, discrete_factor: float, continuous_factor: float): ...

    def dims(self) -> tuple[int, int, int]:
        """How many network outputs, action columns and log-std entries the library allots."""

    def log_prob(
        self, outputs: torch.Tensor, log_std: torch.Tensor, action: torch.Tensor
    ) -> torch.Tensor: ...

    def entropy(self, outputs: torch.Tensor, log_std: torch.Tensor) -> torch.Tensor: ...

    def sample(self, outputs: torch.Tensor, log_std: torch.Tensor) -> torch.Tensor: ...

    def mode(self, outputs: torch.Tensor, log_std: torch.Tensor) -> torch.Tensor: ...


@runtime_checkable
class HasHybridActions(Protocol):
    distributions: ClassVar[tuple[type[HybridDistribution], ...]]
    """Each variant that the library has, such as plain and gSDE."""


@runtime_checkable
class Patches(Protocol):
    @classmethod
    def patch(cls) -> AbstractContextManager[object]:
        """The library's context in which other code accepts Dict actions."""


@dataclass(frozen=True, kw_only=True)
class Stubs:
    """What stands in for SAC's networks in the three classic cases."""

    action: float  # the policy's action for any observation
    log_prob: float  # and its log-probability
    q: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # every critic and target: (obs, action) -> (B,)
    log_alpha: float
    gamma: float
    target_entropy: float


@runtime_checkable
class HasSacLosses(Protocol):
    @classmethod
    def sac_loss(cls, loss: Literal["critic", "actor", "temperature"], stubs: Stubs, batch: Arrays) -> float:
        """The value of the library's own loss function; the critic's is summed over the twins."""
