"""rsl_rl's PPO and SAC, driven through its own runners."""

import math
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from rsl_rl.env import VecEnv
from rsl_rl.runners import OffPolicyRunner, OnPolicyRunner
from tensordict import TensorDict

from rlconform.subject import Config, MakeEnv, Role, Unsupported


class Environments(VecEnv):
    """rsl_rl leaves this class to its users. It knows no bounds, so the environment clips."""

    def __init__(self, make_env: MakeEnv, config: Config) -> None:
        self.envs = [make_env() for _ in range(config.num_envs)]
        if not isinstance(space := self.envs[0].action_space, spaces.Box):
            raise Unsupported("rsl_rl has continuous actions only")
        self.space = space
        self.num_envs, self.num_actions = config.num_envs, self.space.shape[0]
        self.device, self.cfg = config.device, None
        self.obs = [env.reset(seed=config.seed + number)[0] for number, env in enumerate(self.envs)]

    def rows(self, obs: Any) -> TensorDict:
        return TensorDict({"policy": self.tensor(obs).float()}, batch_size=len(obs))

    def tensor(self, column: Any) -> torch.Tensor:
        return torch.as_tensor(np.array(column), device=self.device)

    def clipped(self, actions: torch.Tensor) -> np.ndarray:
        return actions.cpu().numpy().clip(self.space.low, self.space.high)

    def get_observations(self) -> TensorDict:
        return self.rows(self.obs)

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict]:
        steps = [env.step(action) for env, action in zip(self.envs, self.clipped(actions), strict=True)]
        final, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        dones = self.tensor(terminated) | self.tensor(truncated)
        self.obs = [
            env.reset()[0] if done else obs for env, done, obs in zip(self.envs, dones, final, strict=True)
        ]
        extras = {"time_outs": dones & ~self.tensor(terminated), "final_obs": self.rows(final)}
        return self.get_observations(), self.tensor(rewards).float(), dones, extras


class Agent:
    algorithms: ClassVar[tuple[str, ...]] = ("sac", "ppo")
    versions: ClassVar[dict[str, str]] = {"rsl-rl": version("rsl-rl-lib")}

    def __init__(self, make_env: MakeEnv, config: Config) -> None:
        torch.manual_seed(config.seed)
        self.algorithm, self.env = config.algorithm, Environments(make_env, config)
        runner, settings = (OnPolicyRunner, _ppo) if self.algorithm == "ppo" else (OffPolicyRunner, _sac)
        train_cfg = settings(self.env, config)
        train_cfg["obs_groups"] = {"actor": ["policy"], "critic": ["policy"]}
        train_cfg["algorithm"] |= {"gamma": config.gamma, "use_mixed_precision": config.mixed_precision}
        self.steps_per_iteration = train_cfg["num_steps_per_env"] * self.env.num_envs
        self.runner = runner(self.env, config.lend("train_cfg", train_cfg), device=config.device)

    def learn(self, steps: int) -> None:
        self.runner.learn(math.ceil(steps / self.steps_per_iteration))

    def act(self, obs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.env.clipped(self.runner.get_inference_policy()(self.env.rows(obs)))

    def parameters(self) -> dict[Role, list[torch.Tensor]]:
        alg = self.runner.alg
        roles: dict[Any, Any] = {"actor": [*alg.actor.mlp.parameters(), *alg.actor.distribution.parameters()]}
        if self.algorithm == "ppo":
            return roles | {"value": list(alg.critic.parameters())}
        for twin in (0, 1):
            roles[f"critic{twin + 1}"] = list(alg.critics[twin].parameters())
            roles[f"target_critic{twin + 1}"] = list(alg.target_critics[twin].parameters())
        return roles | {"log_alpha": [alg.log_alpha]}

    def save(self, folder: Path) -> None:
        self.runner.save(str(folder / "model.pt"))

    def load(self, folder: Path) -> None:
        self.runner.load(str(folder / "model.pt"))


def _model(name: str, config: Config) -> dict[str, Any]:
    return {"class_name": name, "hidden_dims": list(config.hidden), "activation": "relu"}


def _ppo(env: Environments, config: Config) -> dict[str, Any]:
    model = _model("MLPModel", config)
    if config.recurrent:
        model = _model("RNNModel", config) | {"rnn_hidden_dim": config.hidden[0]}
    minibatches = math.ceil(config.rollout_steps / config.batch_size)
    return {
        "num_steps_per_env": config.rollout_steps // env.num_envs,
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
        "algorithm": {
            "class_name": "PPO",
            "learning_rate": config.learning_rate,
            "num_learning_epochs": config.epochs,
            # With memory, a minibatch is made of whole environments.
            "num_mini_batches": min(minibatches, env.num_envs) if config.recurrent else minibatches,
            "lam": config.gae_lambda,
            "clip_param": config.clip_range,
            "value_loss_coef": config.value_coef,
            "entropy_coef": config.entropy_coef,
            "max_grad_norm": config.max_grad_norm or math.inf,
        },
    }


def _sac(env: Environments, config: Config) -> dict[str, Any]:
    bounds = (env.space.low.tolist(), env.space.high.tolist())
    distribution = {"class_name": "SquashedGaussianDistribution", "action_range": bounds}
    return {
        "num_steps_per_env": config.train_every,
        "actor": _model("MLPModel", config) | {"distribution_cfg": distribution},
        "critic": _model("QMLPModel", config),
        "algorithm": {
            "class_name": "SAC",
            "critic_loss_type": "mse" if config.critic_head == "scalar" else config.critic_head,
            "actor_learning_rate": config.learning_rate,
            "critic_learning_rate": config.critic_learning_rate or config.learning_rate,
            "alpha_learning_rate": config.learning_rate,
            "max_grad_norm": config.max_grad_norm,
            "num_updates": config.gradient_steps,
            "batch_size": config.batch_size,
            "num_return_steps": config.n_step,
            "num_warmup_transitions": min(config.warmup_steps, config.buffer_size),  # rows in the replay
            "replay_buffer_capacity": config.buffer_size,
            "tau": config.tau,
            "init_alpha": config.alpha,
            "target_entropy": -env.num_actions if config.target_entropy is None else config.target_entropy,
        },
    }
