"""pfrl leaves the networks to its users, and supplies their heads. Box actions lie in [−1, 1]."""

from typing import Any

import pfrl
import torch
from torch import distributions, nn

from rlconform.adapters.networks import relu_network
from rlconform.subject import Config


def critic(env: Any, config: Config) -> nn.Module:
    inputs = env.observation_space.shape[0] + env.action_space.shape[0]
    return nn.Sequential(pfrl.nn.ConcatObsAndAction(), relu_network(inputs, config.hidden, 1))


def deterministic_actor(env: Any, config: Config) -> nn.Module:
    return _headed(env, config, env.action_space.shape[0], nn.Tanh(), pfrl.policies.DeterministicHead())


def squashed_actor(env: Any, config: Config) -> nn.Module:
    def squashed(outputs: torch.Tensor) -> distributions.Distribution:
        mean, log_std = outputs.chunk(2, dim=-1)
        gaussian = distributions.Independent(distributions.Normal(mean, log_std.clamp(-20, 2).exp()), 1)
        return distributions.TransformedDistribution(gaussian, distributions.TanhTransform(cache_size=1))

    return _headed(env, config, 2 * env.action_space.shape[0], pfrl.nn.Lambda(squashed))


def actor_and_value(env: Any, config: Config) -> nn.Module:
    if env.action_space.shape:
        (size,) = env.action_space.shape
        head = pfrl.policies.GaussianHeadWithStateIndependentCovariance(
            size, "diagonal", var_func=lambda log_std: (2 * log_std).exp()
        )
    else:
        size, head = env.action_space.n, pfrl.policies.SoftmaxCategoricalHead()
    return pfrl.nn.Branched(_headed(env, config, size, head), _headed(env, config, 1))


def action_values(env: Any, config: Config) -> nn.Module:
    return _headed(env, config, env.action_space.n, pfrl.q_functions.DiscreteActionValueHead())


def _headed(env: Any, config: Config, outputs: int, *head: nn.Module) -> nn.Module:
    return nn.Sequential(relu_network(env.observation_space.shape[0], config.hidden, outputs), *head)
