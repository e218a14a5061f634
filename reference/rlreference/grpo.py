"""Group Relative Policy Optimization (Shao et al. 2024, arXiv 2402.03300), and its dialects.

Each method is an advantage for each completion, an objective of each ratio, a KL term, and each token's
share. Rewards are `(prompts, group)`.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from rlreference import tokens
from rlreference.ppo import probability_ratio
from rlreference.shapes import require_same_shape
from rlreference.tokens import LanguageModel, Rows, Task


@dataclass(frozen=True, kw_only=True)
class GRPOConfig:
    seed: int = 0
    learning_rate: float = 1e-3
    prompts: int = 4  # in each rollout
    group_size: int = 4
    most_tokens: int = 10
    temperature: float = 1.0
    epochs: int = 2  # optimiser steps on each rollout
    micro_batches: int = 2  # whose gradients add up to one step's
    clip_range: float = 0.2
    kl_coef: float = 0.04

    def __post_init__(self) -> None:
        if self.group_size < 2:
            raise ValueError("group_size must be at least 2: a lone completion is its own baseline")


def centred(reward: Tensor) -> Tensor:
    """Each reward less its group's mean. Dr. GRPO stops here (arXiv 2503.20783)."""
    return reward - reward.mean(-1, keepdim=True)


def leave_one_out(reward: Tensor) -> Tensor:
    """RLOO: each reward less the mean of the others (arXiv 2402.14740)."""
    return reward - (reward.sum(-1, keepdim=True) - reward) / (reward.shape[-1] - 1)


def standardised(reward: Tensor, epsilon: float = 1e-4) -> Tensor:
    """GRPO's advantage (section 4.1.2). Without ε, a group of equal rewards is 0/0."""
    return centred(reward) / (reward.std(-1, keepdim=True) + epsilon)


def sequence_ratio(log_prob: Tensor, old_log_prob: Tensor, trained: Tensor) -> Tensor:
    """GSPO: each token gets the geometric mean of its row's ratios (arXiv 2507.18071)."""
    mean = ((log_prob - old_log_prob) * trained).sum(-1, keepdim=True) / trained.sum(-1, keepdim=True)
    return mean.exp().expand_as(log_prob)


def clipped_objective(ratio: Tensor, advantage: Tensor, low: float, high: float) -> Tensor:
    """PPO's bound for each token. DAPO raises `high` alone (arXiv 2503.14476)."""
    require_same_shape(ratio, advantage)
    return torch.minimum(ratio * advantage, ratio.clamp(low, high) * advantage)


def dual_clipped_objective(ratio: Tensor, advantage: Tensor, low: float, high: float, cap: float) -> Tensor:
    """A bad token that has become far likelier is let go too (Ye et al. 2020, arXiv 1912.09729)."""
    objective = clipped_objective(ratio, advantage, low, high)
    return torch.where(advantage < 0, objective.maximum(cap * advantage), objective)


def cispo_objective(ratio: Tensor, advantage: Tensor, low: float, high: float) -> Tensor:
    """The clipped ratio is a constant weight on ℓ, so no token loses its gradient (arXiv 2506.13585)."""
    require_same_shape(ratio, advantage)
    return ratio.clamp(low, high).detach() * advantage * ratio.log()


def k3(log_prob: Tensor, reference_log_prob: Tensor) -> Tensor:
    """GRPO's estimate of KL(π ‖ reference), which is never negative (section 4.1.1)."""
    require_same_shape(log_prob, reference_log_prob)
    gap = log_prob - reference_log_prob
    return (-gap).exp() + gap - 1


def k2(log_prob: Tensor, reference_log_prob: Tensor) -> Tensor:
    """Its gradient, unlike k3's, is that of KL(π ‖ reference) on average."""
    require_same_shape(log_prob, reference_log_prob)
    return (log_prob - reference_log_prob).square() / 2


def sequence_mean(trained: Tensor) -> Tensor:
    """GRPO's share: each completion counts alike, however long it is."""
    return trained / trained.sum(-1, keepdim=True).clamp(min=1) / len(trained)


def token_mean(trained: Tensor) -> Tensor:
    """DAPO's share: each token counts alike."""
    return trained / trained.sum()


def constant_share(trained: Tensor, length: float) -> Tensor:
    """Dr. GRPO's share, which does not depend on what was sampled. RLOO's has a `length` of 1."""
    return trained / (len(trained) * length)


@dataclass(frozen=True)
class Rollout:
    rows: Rows
    advantage: Tensor  # of each row
    old_log_prob: Tensor
    reference_log_prob: Tensor


class GRPO:
    def __init__(self, task: Task, config: GRPOConfig) -> None:
        torch.manual_seed(config.seed)
        self.task, self.config = task, config
        self.policy = LanguageModel(task)
        self.reference = copy.deepcopy(self.policy).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.policy.parameters(), config.learning_rate)
        self.prompts: Iterator[tokens.Text] = cycle(task.prompts)

    def learn(self, rollouts: int) -> None:
        for _ in range(rollouts):
            rollout = self.collect()
            for _ in range(self.config.epochs):
                self.update(rollout)

    @torch.no_grad()
    def collect(self) -> Rollout:
        task, config = self.task, self.config
        assert task.reward, "GRPO needs a task with a reward"
        chosen = list(islice(self.prompts, config.prompts))
        prompts = [prompt for prompt in chosen for _ in range(config.group_size)]
        completions = tokens.sample(self.policy, task, prompts, config.most_tokens, config.temperature)
        reward = torch.tensor(list(map(task.reward, prompts, completions)))
        advantage = standardised(reward.view(-1, config.group_size)).flatten()
        rows = tokens.padded(prompts, completions, task.pad)
        old_log_prob = tokens.score(self.policy, rows, config.temperature)
        reference_log_prob = tokens.score(self.reference, rows, config.temperature)
        return Rollout(rows, advantage, old_log_prob, reference_log_prob)

    def update(self, rollout: Rollout) -> None:
        config = self.config
        # Shares are of the whole step, so that its gradient does not depend on the split.
        share = sequence_mean(rollout.rows.trained)
        self.optimiser.zero_grad()
        for part in torch.randperm(len(share)).tensor_split(config.micro_batches):
            rows = rollout.rows[part]
            log_prob = tokens.score(self.policy, rows, config.temperature)
            ratio = probability_ratio(log_prob, rollout.old_log_prob[part])
            advantage = rollout.advantage[part, None].expand_as(ratio)
            objective = clipped_objective(ratio, advantage, 1 - config.clip_range, 1 + config.clip_range)
            penalty = config.kl_coef * k3(log_prob, rollout.reference_log_prob[part])
            loss = (share[part] * (penalty - objective)).sum()
            loss.backward()
        self.optimiser.step()
