"""Builds each of pfrl's agents from the suite's config."""

from typing import Any

import torch
from pfrl import agents, explorers, replay_buffers
from torch import nn

from rlconform.adapters.networks import OPTIMIZERS
from rlconform.adapters.pfrl import networks
from rlconform.subject import Config


def sac(env: Any, config: Config) -> agents.SoftActorCritic:
    (size,) = env.action_space.shape
    entropy = -size if config.target_entropy is None else config.target_entropy
    return agents.SoftActorCritic(
        *_actor_critic(env, config, networks.squashed_actor(env, config), critics=2),
        initial_temperature=config.alpha,
        entropy_target=entropy if config.learn_alpha else None,
        temperature_optimizer_lr=config.learning_rate,
        max_grad_norm=config.max_grad_norm,
        burnin_action_func=env.action_space.sample,
        **_replay(env, config),
    )


def td3(env: Any, config: Config) -> agents.TD3:
    return agents.TD3(
        *_actor_critic(env, config, networks.deterministic_actor(env, config), critics=2),
        policy_update_delay=config.policy_delay,
        max_grad_norm=config.max_grad_norm,
        **_deterministic(env, config),
    )


def ddpg(env: Any, config: Config) -> agents.DDPG:
    return agents.DDPG(
        *_actor_critic(env, config, networks.deterministic_actor(env, config), critics=1),
        **_deterministic(env, config),
        **_target_updates(env, config),
    )


def dqn(env: Any, config: Config) -> agents.DQN:
    network, replay = networks.action_values(env, config), _replay(env, config)
    if config.prioritised:
        replay["replay_buffer"] = replay_buffers.PrioritizedReplayBuffer(
            config.buffer_size,
            alpha=config.priority_exponent,
            beta0=config.importance_exponent,
            betasteps=None,
            num_steps=config.n_step,
        )
    return (agents.DoubleDQN if config.double else agents.DQN)(
        network,
        _critic_optimizer(network, config),
        explorer=explorers.ConstantEpsilonGreedy(config.epsilon, env.action_space.sample),
        n_times_update=config.gradient_steps,
        clip_delta=config.critic_loss != "squared",
        max_grad_norm=config.max_grad_norm,
        **replay,
        **_target_updates(env, config),
    )


def ppo(env: Any, config: Config) -> agents.PPO:
    return agents.PPO(
        update_interval=config.rollout_steps,
        minibatch_size=config.batch_size,
        epochs=config.epochs,
        lambd=config.gae_lambda,
        clip_eps=config.clip_range,
        clip_eps_vf=config.value_clip,
        value_func_coef=config.value_coef,
        entropy_coef=config.entropy_coef,
        standardize_advantages=config.normalise_advantages,
        **_on_policy(env, config),
    )


def a2c(env: Any, config: Config) -> agents.A2C:
    return agents.A2C(
        num_processes=env.num_envs,
        update_steps=config.rollout_steps // env.num_envs,
        use_gae=True,
        tau=config.gae_lambda,
        v_loss_coef=config.value_coef,
        entropy_coeff=config.entropy_coef,
        **_on_policy(env, config),
    )


def _common(config: Config) -> dict[str, Any]:
    device = torch.device(config.device)
    return {"gamma": config.gamma, "gpu": (device.index or 0) if device.type == "cuda" else None}


def _on_policy(env: Any, config: Config) -> dict[str, Any]:
    model = networks.actor_and_value(env, config)
    return _common(config) | {
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), config.learning_rate),
        "max_grad_norm": config.max_grad_norm,
        "act_deterministically": True,  # in evaluation
    }


def _replay(env: Any, config: Config) -> dict[str, Any]:
    return _common(config) | {
        "replay_buffer": replay_buffers.ReplayBuffer(config.buffer_size, config.n_step),
        # It waits for this many rows in the replay, which must be a batch at least.
        "replay_start_size": max(min(config.warmup_steps, config.buffer_size), config.batch_size),
        "minibatch_size": config.batch_size,
        "update_interval": config.train_every * env.num_envs,
        "soft_update_tau": config.tau,
    }


def _target_updates(env: Any, config: Config) -> dict[str, Any]:
    """Their period counts environment steps, so it is that of the config only if a round is one update."""
    rounds = config.target_period if config.gradient_steps == 1 else 1
    return {
        "target_update_method": "soft",
        "target_update_interval": rounds * config.train_every * env.num_envs,
    }


def _deterministic(env: Any, config: Config) -> dict[str, Any]:
    explorer = explorers.AdditiveGaussian(config.exploration_noise, low=-1, high=1)
    if config.noise_process != "gaussian":
        explorer = explorers.AdditiveOU(sigma=config.exploration_noise)
    return _replay(env, config) | {
        "explorer": explorer,
        "burnin_action_func": env.action_space.sample,
        "n_times_update": config.gradient_steps,
    }


def _actor_critic(env: Any, config: Config, actor: nn.Module, critics: int) -> list[Any]:
    """The networks, then their optimisers."""
    members = [networks.critic(env, config) for _ in range(critics)]
    optimizer = OPTIMIZERS[config.actor_optimizer](
        actor.parameters(), config.learning_rate, weight_decay=config.actor_weight_decay
    )
    return [actor, *members, optimizer, *(_critic_optimizer(member, config) for member in members)]


def _critic_optimizer(critic: nn.Module, config: Config) -> torch.optim.Optimizer:
    rate = config.critic_learning_rate or config.learning_rate
    return OPTIMIZERS[config.critic_optimizer](
        critic.parameters(), rate, weight_decay=config.critic_weight_decay
    )
