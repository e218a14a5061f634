"""TorchRL's algorithms, driven through its own collector, replay buffer and trainers."""

import random
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import torch
import torchrl
from tensordict import TensorDict
from torchrl import envs
from torchrl.checkpoint import Checkpoint

from rlconform.adapters.torchrl import trainers
from rlconform.spec import has_trait
from rlconform.subject import Arrays, Config, MakeEnv, Role

_STATISTICS = {
    "loss": "critic_loss",
    "loss_actor": "actor_loss",
    "loss_objective": "actor_loss",
    "loss_qvalue": "critic_loss",
    "loss_value": "critic_loss",
    "loss_alpha": "alpha_loss",
    "alpha": "alpha",
    "clip_fraction": "clip_fraction",
}


class Agent:
    algorithms: ClassVar[tuple[str, ...]] = ("sac", "td3", "ddpg", "ppo", "dqn", "a2c", "sac-discrete")
    versions: ClassVar[dict[str, str]] = {"torchrl": torchrl.__version__}

    def __init__(self, make_env: MakeEnv, config: Config) -> None:
        def wrapped() -> envs.EnvBase:
            return envs.GymWrapper(make_env(), categorical_action_encoding=True, device=config.device)

        self.algorithm, self.device = config.algorithm, config.device
        for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
            seed_generator(config.seed)
        env = wrapped() if config.num_envs == 1 else envs.SerialEnv(config.num_envs, wrapped)
        self.env = envs.TransformedEnv(env, envs.Compose(envs.DoubleToFloat(), envs.InitTracker()))
        self.env.set_seed(config.seed)
        self.trainer = getattr(trainers, self.algorithm.replace("-", "_"))(self.env, config)
        self.loss = self.trainer.loss_module
        self.logged: Any = {}

    def learn(self, steps: int) -> None:
        self.trainer.total_frames = self.trainer.collected_frames + steps
        self.trainer.train()

    def act(self, obs: np.ndarray) -> np.ndarray:
        with torch.no_grad(), envs.set_exploration_type(envs.ExplorationType.DETERMINISTIC):
            network = self.loss.value_network if self.algorithm == "dqn" else self.loss.actor_network
            action = network(self.rows({"observation": obs}))["action"]
        return self.env.action_spec_unbatched.project(action).cpu().numpy()

    def parameters(self) -> dict[Role, list[torch.Tensor]]:
        def tensors(name: str) -> list[torch.Tensor]:
            return [tensor for key, tensor in getattr(self.loss, name).items(True, True) if key[-1] in leaves]

        leaves = ("weight", "bias", "state_independent_scale")
        if has_trait(self.algorithm, "rollouts"):
            return {"actor": tensors("actor_network_params"), "value": tensors("critic_network_params")}
        if self.algorithm == "dqn":
            return {
                "critic1": tensors("value_network_params"),
                "target_critic1": tensors("target_value_network_params"),
            }
        roles: dict[Any, list[torch.Tensor]] = {}
        for prefix in ("", "target_"):
            if not prefix or self.loss.delay_actor:
                roles[f"{prefix}actor"] = tensors(f"{prefix}actor_network_params")
            if self.algorithm == "ddpg":
                roles[f"{prefix}critic1"] = tensors(f"{prefix}value_network_params")
                continue
            for twin in (0, 1):  # the twins are stacked
                roles[f"{prefix}critic{twin + 1}"] = [
                    t.detach()[twin] for t in tensors(f"{prefix}qvalue_network_params")
                ]
        if has_trait(self.algorithm, "temperature"):
            roles["log_alpha"] = [self.loss.log_alpha]
        return roles

    def update(self, batch: Arrays) -> None:
        columns: dict[Any, np.ndarray] = {"observation": batch["obs"], "action": batch["action"]}
        if has_trait(self.algorithm, "rollouts"):
            columns["action_log_prob"] = batch["log_prob"]
            names = {"value": "state_value", "advantage": "advantage", "value_target": "value_target"}
            columns |= {name: batch[key][:, None] for key, name in names.items()}
        else:
            columns["next", "observation"] = batch["next_obs"]
            columns |= {("next", key): batch[key][:, None] for key in ("reward", "terminated", "truncated")}
            columns["next", "done"] = (batch["terminated"] | batch["truncated"])[:, None]
        # In place of storing, estimating advantages and sampling.
        with mock.patch.multiple(
            self.trainer,
            _pre_epoch_hook=lambda rows: rows,
            _process_optim_batch_hook=lambda rows: rows,
            _post_loss_hook=lambda rows: None,
            _post_optim_complete_log_hook=lambda _, losses: setattr(self, "logged", losses),
        ):
            self.trainer.optim_steps(self.rows(columns), optim_steps_per_batch=1, num_epochs=1)

    def stats(self) -> dict[str, float]:
        return {name: float(self.logged[key]) for key, name in _STATISTICS.items() if key in self.logged}

    def save(self, folder: Path) -> None:
        with mock.patch.multiple(self.trainer, checkpoint=Checkpoint(), save_trainer_file=folder / "trainer"):
            self.trainer.save_trainer(force_save=True)

    def load(self, folder: Path) -> None:
        self.trainer.load_from_file(folder / "trainer")

    def rows(self, columns: dict[Any, np.ndarray]) -> TensorDict:
        rows = TensorDict(columns, batch_size=len(columns["observation"]), device=self.device)
        return rows.apply(lambda column: column.float() if column.is_floating_point() else column)
