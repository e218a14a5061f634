"""Builds each of TorchRL's algorithm trainers from the suite's config."""

from typing import Any

import torch
from tensordict.nn import TensorDictSequential
from torchrl import modules, objectives
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer
from torchrl.objectives.value import GAE
from torchrl.trainers.algorithms import (
    A2CTrainer,
    DDPGTrainer,
    DQNTrainer,
    PPOTrainer,
    SACTrainer,
    TD3Trainer,
)
from torchrl.trainers.algorithms.td3 import TD3OptimizationStepper

from rlconform.adapters.networks import OPTIMIZERS
from rlconform.adapters.torchrl import networks
from rlconform.subject import Config

_DISTANCES = {"squared": "l2", "huber": "smooth_l1"}


def sac(env: Any, config: Config) -> SACTrainer:
    actor, spec = networks.sac_actor(env, config), env.action_spec_unbatched
    loss = objectives.SACLoss(actor, networks.critic(env, config), action_spec=spec, **_soft_loss(config))
    return _soft(env, config, actor, loss)


def sac_discrete(env: Any, config: Config) -> SACTrainer:
    actor, spec = networks.categorical_actor(env, config), env.action_spec_unbatched
    loss = objectives.DiscreteSACLoss(
        actor,
        networks.action_values(env, config),
        action_space=spec,
        num_actions=spec.n,
        **_soft_loss(config),
    )
    return _soft(env, config, actor, loss)


def _distance(config: Config, argument: str = "loss_function") -> dict[str, Any]:
    return {argument: _DISTANCES[config.critic_loss]} if config.critic_loss else {}


def _soft_loss(config: Config) -> dict[str, Any]:
    return _distance(config) | {
        "alpha_init": config.alpha,
        "fixed_alpha": not config.learn_alpha,
        "max_alpha": config.max_alpha,
        "target_entropy": "auto" if config.target_entropy is None else config.target_entropy,
    }


def _soft(env: Any, config: Config, actor: Any, loss: Any) -> SACTrainer:
    groups = _groups(loss.actor_network_params, loss.qvalue_network_params, config)
    if config.learn_alpha:
        groups.append({"params": [loss.log_alpha], "lr": config.learning_rate})
    return _off_policy(SACTrainer, env, config, actor, loss, optimizer=torch.optim.Adam(groups))


def td3(env: Any, config: Config) -> TD3Trainer:
    actor, unit = networks.deterministic_actor(env, config), _half_range(env)
    loss = objectives.TD3Loss(
        actor,
        networks.critic(env, config),
        action_spec=env.action_spec_unbatched,
        policy_noise=config.target_noise * unit,
        noise_clip=config.target_noise_clip * unit,
        **_distance(config),
    )
    actor_group, critic_group = _groups(loss.actor_network_params, loss.qvalue_network_params, config)
    stepper = TD3OptimizationStepper(
        OPTIMIZERS[config.actor_optimizer]([actor_group]),
        OPTIMIZERS[config.critic_optimizer]([critic_group]),
        policy_update_delay=config.policy_delay,
    )
    noise = _exploration(env, config)
    policy = TensorDictSequential(actor, noise)
    return _off_policy(
        TD3Trainer, env, config, policy, loss, optimization_stepper=stepper, exploration_module=noise
    )


def ddpg(env: Any, config: Config) -> DDPGTrainer:
    # The trainer copies the loss's actor to the collector by name, so the two must have one layout.
    actor = networks.deterministic_actor(env, config)
    policy = TensorDictSequential(*actor.module, _exploration(env, config))
    loss = objectives.DDPGLoss(actor, networks.critic(env, config), **_distance(config))
    optimizer = torch.optim.Adam(_groups(loss.actor_network_params, loss.value_network_params, config))
    return _off_policy(DDPGTrainer, env, config, policy, loss, optimizer=optimizer)


def dqn(env: Any, config: Config) -> DQNTrainer:
    spec = env.action_spec_unbatched
    actor = modules.QValueActor(networks.action_values(env, config), in_keys=["observation"], spec=spec)
    greedy = modules.EGreedyModule(spec, eps_init=config.epsilon, eps_end=config.epsilon)
    loss = objectives.DQNLoss(actor, double_dqn=config.double, action_space=spec, **_distance(config))
    optimizer = torch.optim.Adam(loss.parameters(), lr=config.learning_rate)
    # Targets move either a little at every step or all the way once a period.
    updater = None
    if config.target_period > 1:
        updater = objectives.HardUpdate(loss, value_network_update_interval=config.target_period)
    policy = TensorDictSequential(actor, greedy)
    return _off_policy(
        DQNTrainer, env, config, policy, loss, updater, optimizer=optimizer, greedy_module=greedy
    )


def a2c(env: Any, config: Config) -> A2CTrainer:
    actor, value = networks.on_policy_actor(env, config), networks.value(env, config)
    loss = objectives.A2CLoss(actor, value, **_on_policy_loss(config))
    return _on_policy(A2CTrainer, env, config, loss, (actor, value), config.rollout_steps, epochs=1)


def ppo(env: Any, config: Config) -> PPOTrainer:
    actor, value = networks.on_policy_actor(env, config), networks.value(env, config)
    loss = objectives.ClipPPOLoss(
        actor, value, clip_epsilon=config.clip_range, clip_value=config.value_clip, **_on_policy_loss(config)
    )
    return _on_policy(PPOTrainer, env, config, loss, (actor, value), config.batch_size, config.epochs)


def _on_policy_loss(config: Config) -> dict[str, Any]:
    coefficients = {"entropy_coeff": config.entropy_coef, "critic_coeff": config.value_coef}
    return coefficients | _distance(config, "loss_critic_type")


def _on_policy(
    trainer_class: type,
    env: Any,
    config: Config,
    loss: Any,
    networks: tuple[Any, Any],
    batch_size: int,
    epochs: int,
) -> Any:
    actor, value = networks
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(config.rollout_steps, device=config.device),
        sampler=SamplerWithoutReplacement(),
        batch_size=batch_size,
    )
    return trainer_class(
        collector=_ResumableCollector(env, actor, frames_per_batch=config.rollout_steps),
        optimizer=torch.optim.Adam(loss.parameters(), lr=config.learning_rate),
        replay_buffer=buffer,
        gae=GAE(
            gamma=config.gamma,
            lmbda=config.gae_lambda,
            value_network=value,
            average_gae=config.normalise_advantages,
        ),
        num_epochs=epochs,
        optim_steps_per_batch=None,  # until the sampler runs out
        **_common(loss, config),
    )


class _ResumableCollector(Collector):
    def shutdown(self, *_: Any, **__: Any) -> None:
        """A trainer shuts its collector down on returning, and `learn` may be called again."""


def _half_range(env: Any) -> torch.Tensor:
    bounds = env.action_spec_unbatched.space
    return (bounds.high - bounds.low) / 2


def _exploration(env: Any, config: Config) -> torch.nn.Module:
    spec, sigma = env.action_spec_unbatched, config.exploration_noise * float(_half_range(env).min())
    if config.noise_process == "gaussian":
        return modules.AdditiveGaussianModule(spec, sigma_init=sigma, sigma_end=sigma, safe=True)
    return modules.OrnsteinUhlenbeckProcessModule(spec, eps_end=1.0, sigma=sigma, dt=1.0)


def _groups(actor: Any, critic: Any, config: Config) -> list[dict[str, Any]]:
    critic_rate = config.critic_learning_rate or config.learning_rate
    return [
        {
            "params": list(actor.parameters()),
            "lr": config.learning_rate,
            "weight_decay": config.actor_weight_decay,
        },
        {"params": list(critic.parameters()), "lr": critic_rate, "weight_decay": config.critic_weight_decay},
    ]


def _common(loss: Any, config: Config) -> dict[str, Any]:
    quiet = {"progress_bar": False, "enable_logging": False}
    return {
        "loss_module": loss,
        "clip_norm": config.max_grad_norm,
        "total_frames": 0,
        "frame_skip": 1,
        **quiet,
    }


def _off_policy(
    trainer_class: type,
    env: Any,
    config: Config,
    policy: Any,
    loss: Any,
    updater: Any = None,
    **optimizers: Any,
) -> Any:
    loss.make_value_estimator(gamma=config.gamma)
    warmup, per_round = config.warmup_steps, config.train_every * config.num_envs
    storage = LazyTensorStorage(config.buffer_size, device=config.device)
    buffer = TensorDictReplayBuffer(storage=storage, batch_size=config.batch_size)
    trainer = trainer_class(
        collector=_ResumableCollector(env, policy, frames_per_batch=per_round, init_random_frames=warmup),
        replay_buffer=buffer,
        optim_steps_per_batch=config.gradient_steps,
        target_net_updater=updater or objectives.SoftUpdate(loss, tau=config.tau),
        **optimizers,
        **_common(loss, config),
    )

    def keep_warmup(batch: Any) -> Any:
        """The trainers store a batch only on their way to an update, and so would discard the warm-up."""
        if trainer.collected_frames + batch.numel() < warmup:
            buffer.extend(batch.reshape(-1))
        return batch

    trainer.register_op("batch_process", keep_warmup)
    return trainer
