"""pfrl's agents, driven through its own `train_agent_batch`."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pfrl
import torch

from rlconform.adapters.pfrl import agents
from rlconform.adapters.pfrl.environments import Environments
from rlconform.spec import has_trait
from rlconform.subject import Arrays, Config, MakeEnv, Role, Unsupported

_ROLES: dict[str, Role] = {
    "policy": "actor",
    "target_policy": "target_actor",
    "q_function": "critic1",
    "q_func1": "critic1",
    "q_func2": "critic2",
    "target_q_function": "target_critic1",
    "target_q_func1": "target_critic1",
    "target_q_func2": "target_critic2",
    "temperature_holder": "log_alpha",
}


class Agent:
    algorithms: ClassVar[tuple[str, ...]] = ("sac", "td3", "ddpg", "ppo", "dqn", "a2c")
    versions: ClassVar[dict[str, str]] = {"pfrl": version("pfrl"), "gym": version("gym")}

    def __init__(self, make_env: MakeEnv, config: Config) -> None:
        self.algorithm = config.algorithm
        pfrl.utils.set_random_seed(config.seed)
        self.env = Environments(make_env, config.num_envs)
        self.env.seed(range(config.seed, config.seed + config.num_envs))
        self.env.action_space.seed(config.seed)
        self.agent = getattr(agents, self.algorithm)(self.env, config)
        self.steps = 0

    def learn(self, steps: int) -> None:
        def count(env: Any, agent: Any, step: int) -> None:
            self.steps = step

        with tempfile.TemporaryDirectory() as folder:  # the loop saves the agent when it ends
            pfrl.experiments.train_agent_batch(
                self.agent, self.env, self.steps + steps, folder, step_offset=self.steps, step_hooks=[count]
            )

    def act(self, obs: np.ndarray) -> np.ndarray:
        with self.agent.eval_mode():
            actions = np.asarray(self.agent.batch_act(obs.astype(np.float32)))
        clipping = self.env.envs[0]
        return clipping.env.action(clipping.action(actions)) if self.env.action_space.shape else actions

    def parameters(self) -> dict[Role, list[torch.Tensor]]:
        agent = self.agent
        networks: dict[Any, Any] = {
            role: getattr(agent, name) for name, role in _ROLES.items() if getattr(agent, name, None)
        }
        if has_trait(self.algorithm, "rollouts"):
            networks = dict(zip(("actor", "value"), agent.model.child_modules, strict=True))
        elif self.algorithm == "dqn":
            networks = {"critic1": agent.model, "target_critic1": agent.target_model}
        return {role: list(network.parameters()) for role, network in networks.items()}

    def update(self, batch: Arrays) -> None:
        if has_trait(self.algorithm, "rollouts"):
            raise Unsupported("pfrl computes its advantages inside its update")
        action = batch["action"]
        if self.env.action_space.shape:
            box = self.env.envs[0].unwrapped.action_space
            action = 2 * (action - box.low) / (box.high - box.low) - 1
        columns = (batch["obs"], action, batch["reward"], batch["next_obs"], batch["terminated"])
        names = ("state", "action", "reward", "next_state", "is_state_terminal")
        rows = [dict(zip(names, row, strict=True), next_action=None) for row in zip(*columns, strict=True)]
        self.agent.update([[row] for row in rows])
        if hasattr(self.agent, "target_update_interval"):  # these move their targets as they observe
            self.agent.sync_target_network()

    def save(self, folder: Path) -> None:
        self.agent.save(str(folder))

    def load(self, folder: Path) -> None:
        self.agent.load(str(folder))
