"""Builds each of Tianshou's algorithms from the suite's config."""

import math
from typing import Any

import torch
from gymnasium import spaces
from tianshou.algorithm import A2C, DDPG, DQN, PPO, SAC, TD3, TD3BC, DiscreteCRR, DiscreteSAC, Reinforce
from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
from tianshou.algorithm.modelfree.discrete_sac import DiscreteSACPolicy
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, ProbabilisticActorPolicy
from tianshou.algorithm.modelfree.sac import AutoAlpha, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory, TorchOptimizerFactory
from tianshou.exploration import GaussianNoise, OUNoise
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net
from torch.distributions import Independent, Normal

from rlconform.adapters.networks import OPTIMIZERS
from rlconform.spec import has_trait
from rlconform.subject import Config, Unsupported


class Builder:
    """One method for each algorithm."""

    def __init__(self, observation_space: Any, action_space: Any, config: Config) -> None:
        self.obs_shape, self.action_space, self.config = observation_space.shape, action_space, config

    def sac(self) -> SAC:
        actor = continuous.ContinuousActorProbabilistic(
            preprocess_net=self.trunk(),
            action_shape=self.action_space.shape,
            unbounded=True,
            conditioned_sigma=True,
        )
        policy = SACPolicy(actor=actor, action_space=self.action_space)
        alpha = self.alpha(usual_target=-self.action_space.shape[0])
        return SAC(policy=policy, critic2=self.critic(), alpha=alpha, **self.off_policy())

    def sac_discrete(self) -> DiscreteSAC:
        policy = DiscreteSACPolicy(actor=self.discrete_actor(), action_space=self.action_space)
        alpha = self.alpha(usual_target=0.98 * math.log(self.action_space.n))
        return DiscreteSAC(policy=policy, critic2=self.critic(), alpha=alpha, **self.off_policy())

    def alpha(self, usual_target: float) -> Any:
        """AutoAlpha has no default target."""
        config = self.config
        if not config.learn_alpha:
            return float(config.alpha)
        target = usual_target if config.target_entropy is None else config.target_entropy
        return AutoAlpha(target, math.log(config.alpha), AdamOptimizerFactory(lr=config.learning_rate))

    def td3(self, kind: type[TD3] = TD3, **options: Any) -> TD3:
        return kind(
            policy=self.deterministic_policy(),
            critic2=self.critic(),
            policy_noise=self.config.target_noise,
            noise_clip=self.config.target_noise_clip,
            update_actor_freq=self.config.policy_delay,
            **self.off_policy(),
            **options,
        )

    def td3_bc(self) -> TD3:
        return self.td3(TD3BC, alpha=self.config.q_weight)

    def dqn(self) -> DQN:
        config = self.config
        network = Net(
            state_shape=self.obs_shape,
            action_shape=int(self.action_space.n),
            hidden_sizes=config.hidden,
            norm_layer=torch.nn.BatchNorm1d if config.batch_norm else None,
            dueling_param=({}, {}) if config.dueling else None,
        )
        return DQN(
            policy=DiscreteQLearningPolicy(
                model=network, action_space=self.action_space, eps_training=config.epsilon
            ),
            optim=_optimizer(config.critic_optimizer, config.learning_rate, config.critic_weight_decay),
            gamma=config.gamma,
            n_step_return_horizon=config.n_step,
            target_update_freq=config.target_period,
            is_double=config.double,
            huber_loss_delta=1.0 if config.critic_loss == "huber" else None,
        )

    def ddpg(self) -> DDPG:
        return DDPG(policy=self.deterministic_policy(), **self.off_policy())

    def ppo(self) -> PPO:
        config = self.config
        return PPO(
            eps_clip=config.clip_range,
            advantage_normalization=config.normalise_advantages,
            **self.actor_critic(),
        )

    def a2c(self) -> A2C:
        return A2C(**self.actor_critic())

    def reinforce(self) -> Reinforce:
        optimizer = AdamOptimizerFactory(lr=self.config.learning_rate)
        return Reinforce(policy=self.stochastic_policy(), optim=optimizer, gamma=self.config.gamma)

    def actor_critic(self) -> dict[str, Any]:
        config = self.config
        return {
            "policy": self.stochastic_policy(),
            "critic": continuous.ContinuousCritic(preprocess_net=self.trunk()),
            "optim": AdamOptimizerFactory(lr=config.learning_rate),
            "gamma": config.gamma,
            "gae_lambda": config.gae_lambda,
            "vf_coef": config.value_coef,
            "ent_coef": config.entropy_coef,
            "max_grad_norm": config.max_grad_norm,
        }

    def stochastic_policy(self) -> ProbabilisticActorPolicy:
        if not isinstance(self.action_space, spaces.Box):
            return self.discrete_policy()
        actor = continuous.ContinuousActorProbabilistic(
            preprocess_net=self.trunk(), action_shape=self.action_space.shape, unbounded=True
        )
        return ProbabilisticActorPolicy(
            actor=actor,
            dist_fn=lambda mean_and_std: Independent(Normal(*mean_and_std), 1),
            action_space=self.action_space,
            deterministic_eval=True,
        )

    def crr(self) -> DiscreteCRR:
        config = self.config
        return DiscreteCRR(
            policy=self.discrete_policy(),
            critic=self.critic(),
            optim=AdamOptimizerFactory(lr=config.learning_rate),
            gamma=config.gamma,
            policy_improvement_mode={"bin": "binary", "exp": "exp"}[config.weight],
            beta=config.temperature,
            ratio_upper_bound=config.max_weight,
            target_update_freq=config.target_period,
            min_q_weight=0.0,  # the conservative term is an addition to CRR
        )

    def trunk(self, *, with_action: bool = False) -> Net:
        off_policy = has_trait(self.config.algorithm, "ascent")
        return Net(
            state_shape=self.obs_shape,
            action_shape=self.action_space.shape if with_action else 0,
            concat=with_action,
            hidden_sizes=self.config.hidden,
            norm_layer=torch.nn.BatchNorm1d if off_policy and self.config.batch_norm else None,
        )

    def critic(self) -> torch.nn.Module:
        if isinstance(self.action_space, spaces.Discrete):
            return discrete.DiscreteCritic(preprocess_net=self.trunk(), last_size=int(self.action_space.n))
        return continuous.ContinuousCritic(preprocess_net=self.trunk(with_action=True))

    def deterministic_policy(self) -> ContinuousDeterministicPolicy:
        actor = continuous.ContinuousActorDeterministic(
            preprocess_net=self.trunk(), action_shape=self.action_space.shape
        )
        noise = None
        if has_trait(self.config.algorithm, "environment"):
            sigma, gaussian = self.config.exploration_noise, self.config.noise_process == "gaussian"
            noise = GaussianNoise(sigma=sigma) if gaussian else OUNoise(sigma=sigma, dt=1.0)
        return ContinuousDeterministicPolicy(
            actor=actor, exploration_noise=noise, action_space=self.action_space
        )

    def discrete_policy(self) -> DiscreteActorPolicy:
        return DiscreteActorPolicy(
            actor=self.discrete_actor(), action_space=self.action_space, deterministic_eval=True
        )

    def discrete_actor(self) -> discrete.DiscreteActor:
        if not isinstance(self.action_space, spaces.Discrete):
            kind = type(self.action_space).__name__
            raise Unsupported(f"Tianshou ships no {self.config.algorithm.upper()} policy for {kind} actions")
        return discrete.DiscreteActor(
            preprocess_net=self.trunk(), action_shape=int(self.action_space.n), softmax_output=False
        )

    def off_policy(self) -> dict[str, Any]:
        config = self.config
        critic_rate = config.critic_learning_rate or config.learning_rate
        return {
            "policy_optim": _optimizer(
                config.actor_optimizer, config.learning_rate, config.actor_weight_decay
            ),
            "critic": self.critic(),
            "critic_optim": _optimizer(config.critic_optimizer, critic_rate, config.critic_weight_decay),
            "tau": config.tau,
            "gamma": config.gamma,
            "n_step_return_horizon": config.n_step,
        }


def _optimizer(name: str, learning_rate: float, weight_decay: float) -> TorchOptimizerFactory:
    return TorchOptimizerFactory(OPTIMIZERS[name], lr=learning_rate, weight_decay=weight_decay)
