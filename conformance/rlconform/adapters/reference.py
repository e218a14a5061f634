"""rlreference, driven like any other library. It has every optional member of the adapter contract."""

from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

import rlreference
from rlconform.spec import algorithms_with, has_trait
from rlconform.subject import Arrays, Config, MakeEnv, Recipe, Role, Stubs, Unsupported
from rlreference import hybrid
from rlreference.a2c import Experience
from rlreference.buffers import Transitions
from rlreference.building import build
from rlreference.dpo import DPO, DPOConfig
from rlreference.grpo import GRPO, GRPOConfig
from rlreference.presets import PRESETS
from rlreference.sac import SAC, SACConfig, Temperature

_OPTIMISERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
_LANGUAGE_MODELS: dict[str, Any] = {"grpo": (GRPO, GRPOConfig), "dpo": (DPO, DPOConfig)}

# The options that have one name in the spec and in the reference.
_ANY = ("seed", "device", "hidden", "gamma", "learning_rate", "max_grad_norm")
_CRITIC = (*_ANY, "batch_norm", "dropout", "critic_weight_decay", "tau", "reward_scale")
_Q_LEARNING = (*_CRITIC, "actor_weight_decay")
_REPLAY = ("num_envs", "warmup_steps", "train_every", "gradient_steps", "buffer_size")
_LOOP = (*_REPLAY, "relabel")
_ON_POLICY = (*_ANY, "rollout_steps", "entropy_coef", "value_coef", "normalise_advantages")
_DETERMINISTIC = ("exploration_noise", "noise_process", "max_action", "clip_return", "clip_pos_returns")
_SOFT = ("target_period", "alpha", "learn_alpha", "max_alpha", "target_entropy")
_WEIGHTED = (*_Q_LEARNING, "target_period", "dataset", "temperature", "max_weight")
_OPTIONS = {
    "sac": (*_Q_LEARNING, *_LOOP, *_SOFT),
    "td3": (*_Q_LEARNING, *_LOOP, *_DETERMINISTIC, "policy_delay", "target_noise", "target_noise_clip"),
    "ddpg": (*_Q_LEARNING, *_LOOP, *_DETERMINISTIC, "target_period"),
    "ppo": (*_ON_POLICY, "num_envs", "gae_lambda", "epochs", "clip_range", "value_clip", "target_kl"),
    "crr": (*_WEIGHTED, "weight", "advantage", "action_samples", "twin_critics"),
    "dqn": (
        *_CRITIC, *_REPLAY, "target_period", "epsilon", "double", "dueling", "n_step", "prioritised",
        "priority_exponent", "importance_exponent", "critic_head",
    ),
    "a2c": (*_ON_POLICY, "num_envs", "gae_lambda"),
    "reinforce": (*_ON_POLICY, "baseline"),
    "sac-discrete": (*_Q_LEARNING, *_REPLAY, *_SOFT),
    "td3-bc": (*_Q_LEARNING, "dataset", "policy_delay", "target_noise", "target_noise_clip", "q_weight"),
    "awac": (*_WEIGHTED, "action_samples", "twin_critics"),
    "iql": (*_WEIGHTED, "expectile"),
    "grpo": ("seed", "temperature", "group_size", "clip_range", "epochs", "kl_coef"),
    "dpo": ("seed", "kl_coef"),
}  # fmt: skip


def options_for(config: Config) -> dict[str, Any]:
    """Arguments for `build`."""
    options = {name: getattr(config, name) for name in _OPTIONS[config.algorithm]}
    options["hidden"] = config.lend("hidden", list(config.hidden))
    options["activation"] = nn.ReLU
    if has_trait(config.algorithm, "ratio") or not has_trait(config.algorithm, "rollouts"):
        options["minibatch_size"] = config.batch_size
    if has_trait(config.algorithm, "action-values"):
        if has_trait(config.algorithm, "actor"):
            options["actor_optimiser"] = _OPTIMISERS[config.actor_optimizer]
        options["critic_optimiser"] = _OPTIMISERS[config.critic_optimizer]
        if config.critic_learning_rate is not None:
            options["critic_learning_rate"] = config.critic_learning_rate
    return options


class Distribution:
    def __init__(
        self, space: gymnasium.spaces.Dict, discrete_factor: float, continuous_factor: float
    ) -> None:
        self.space, self.factors = space, (discrete_factor, continuous_factor)

    def dims(self) -> tuple[int, int, int]:
        return hybrid.widths_of(self.space)

    def log_prob(self, outputs: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
        return hybrid.Hybrid(self.space, outputs, log_std).log_prob(action)

    def entropy(self, outputs: Tensor, log_std: Tensor) -> Tensor:
        return hybrid.Hybrid(self.space, outputs, log_std).entropy(*self.factors)

    def sample(self, outputs: Tensor, log_std: Tensor) -> Tensor:
        return hybrid.Hybrid(self.space, outputs, log_std).sample()

    def mode(self, outputs: Tensor, log_std: Tensor) -> Tensor:
        return hybrid.Hybrid(self.space, outputs, log_std).mode()


class Agent:
    algorithms: ClassVar[tuple[str, ...]] = tuple(_OPTIONS)
    versions: ClassVar[dict[str, str]] = {"rlreference": version("rlconform")}
    presets: ClassVar[dict[str, tuple[str, ...]]] = {name: tuple(named) for name, named in PRESETS.items()}
    distributions: ClassVar[tuple[type[Distribution], ...]] = (Distribution,)
    formulas: ClassVar[ModuleType] = rlreference

    def __init__(self, make_env: MakeEnv, config: Config) -> None:
        if config.algorithm in _LANGUAGE_MODELS:
            learner, settings = _LANGUAGE_MODELS[config.algorithm]
            options = {name: getattr(config, name) for name in _OPTIONS[config.algorithm]}
            self.training: Any = learner(config.task, settings(**options))
            self.logged: dict[str, float] = {}
        else:
            self.adopt(build(config.algorithm, make_env, **options_for(config)))

    def adopt(self, training: Any) -> None:
        self.training, self.agent = training, training.agent
        self.logged = {}

    @classmethod
    def build(cls, make_env: MakeEnv, recipe: Recipe) -> "Agent":
        if recipe.algorithm == "reinforce" and recipe.num_envs > 1:
            raise Unsupported("the reference's REINFORCE takes one environment")
        options: dict[str, Any] = {}
        if recipe.own_batch_size is not None:
            on_policy = recipe.algorithm in algorithms_with("rollouts")
            options["rollout_steps" if on_policy else "minibatch_size"] = recipe.own_batch_size
        if recipe.algorithm in algorithms_with("replay"):
            options["warmup_steps"] = recipe.warmup_steps
        training = build(
            recipe.algorithm,
            make_env,
            preset=recipe.preset or "default",
            batch_size=recipe.batch_size,
            num_envs=recipe.num_envs,
            dataset=recipe.dataset,
            **options,
        )
        adapter = cls.__new__(cls)
        adapter.adopt(training)
        return adapter

    def learn(self, steps: int) -> None:
        self.logged |= self.training.learn(steps) or {}

    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.agent.act(obs)

    def parameters(self) -> dict[Role, list[Tensor]]:
        networks = self.agent.networks()
        if has_trait(self.agent.algorithm, "rollouts"):
            actor = networks["actor"]
            log_std = [actor.log_std] if len(actor.log_std) else []
            shown: dict[Role, list[Tensor]] = {"actor": [*actor.net.parameters(), *log_std]}
            return shown | ({"value": list(networks["critic"].parameters())} if "critic" in networks else {})
        roles: dict[Any, nn.Module] = {
            name: networks[name] for name in ("actor", "target_actor", "value") if name in networks
        }
        if "temperature" in networks:
            roles["log_alpha"] = networks["temperature"]
        for role in ("critic", "target_critic"):
            for number, member in enumerate(networks[f"{role}s"].members, start=1):
                roles[f"{role}{number}"] = member
        return {role: list(network.parameters()) for role, network in roles.items()}

    def update(self, batch: Arrays) -> None:
        agent = self.agent
        if has_trait(agent.algorithm, "rollouts"):
            action = hybrid.flatten(agent.action_space, batch["action"])
            judged = (batch[name] for name in ("log_prob", "value", "advantage", "value_target"))
            self.logged |= agent.update(Experience(*map(agent.tensor, (batch["obs"], action, *judged))))
        else:
            self.logged |= agent.update(
                agent.batch(_transitions(batch, agent.actions.from_env(batch["action"])))
            )

    def save(self, folder: Path) -> None:
        self.training.save(folder / "checkpoint.pt")

    def load(self, folder: Path) -> None:
        self.training.load(folder / "checkpoint.pt")

    def to(self, target: torch.device | torch.dtype) -> None:
        self.agent.to(target)

    def stats(self) -> dict[str, float]:
        return self.logged

    @classmethod
    def patch(cls) -> AbstractContextManager[object]:
        """The reference takes Dict actions as it is, so its context changes nothing."""
        return nullcontext()

    @classmethod
    def sac_loss(cls, loss: Literal["critic", "actor", "temperature"], stubs: Stubs, batch: Arrays) -> float:
        """What SAC's own update logs, with stubs for its networks and optimisers that stand still."""
        config = SACConfig(gamma=stubs.gamma, target_entropy=stubs.target_entropy, target_period=2)
        agent: Any = SAC(1, gymnasium.spaces.Box(-1, 1, (1,)), config)
        rows = agent.batch(_transitions(batch, batch["action"]))
        count = len(rows)
        agent.actor = lambda obs: (torch.full((count, 1), stubs.action), torch.full((count,), stubs.log_prob))
        agent.critics = agent.target_critics = lambda obs, action: torch.stack([stubs.q(obs, action)] * 2)
        agent.temperature = Temperature(np.exp(stubs.log_alpha), learn=True)
        idle = SimpleNamespace(minimise=lambda loss: None)
        agent.actor_optimiser = agent.critic_optimiser = agent.temperature_optimiser = idle
        return agent.update(rows)["alpha_loss" if loss == "temperature" else f"{loss}_loss"]


def _transitions(batch: Arrays, action: np.ndarray) -> Transitions[np.ndarray]:
    rest = (batch[name] for name in ("reward", "next_obs", "terminated", "truncated"))
    return Transitions(batch["obs"], action, *rest)
