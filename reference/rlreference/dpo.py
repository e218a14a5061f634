"""Direct Preference Optimization (Rafailov et al. 2023, arXiv 2305.18290), and its dialects.

Each loss is a function of a pair's margin, and gives one number for each pair.
"""

import copy
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlreference import tokens
from rlreference.shapes import require_same_shape
from rlreference.tokens import LanguageModel, Task


@dataclass(frozen=True, kw_only=True)
class DPOConfig:
    seed: int = 0
    learning_rate: float = 1e-3
    pairs: int = 6  # in each optimiser step
    micro_batches: int = 2
    kl_coef: float = 0.1  # β


def margin(chosen: Tensor, rejected: Tensor, reference_chosen: Tensor, reference_rejected: Tensor) -> Tensor:
    """How much more the policy prefers the chosen completion than the reference does, in nats."""
    require_same_shape(chosen, rejected, reference_chosen, reference_rejected)
    return (chosen - reference_chosen) - (rejected - reference_rejected)


def sigmoid_loss(margin: Tensor, beta: float, smoothing: float = 0.0) -> Tensor:
    """Eq. 7. `smoothing` is the chance that a label is wrong, as in conservative DPO."""
    return -(1 - smoothing) * logsigmoid(beta * margin) - smoothing * logsigmoid(-beta * margin)


def ipo_loss(margin: Tensor, beta: float) -> Tensor:
    """The margin has a target, and stops growing there (Azar et al. 2023, arXiv 2310.12036)."""
    return (margin - 1 / (2 * beta)).square()


def hinge_loss(margin: Tensor, beta: float) -> Tensor:
    """SLiC's (Zhao et al. 2023, arXiv 2305.10425)."""
    return (1 - beta * margin).relu()


class DPO:
    def __init__(self, task: Task, config: DPOConfig) -> None:
        torch.manual_seed(config.seed)
        self.task, self.config = task, config
        self.policy = LanguageModel(task)
        self.reference = copy.deepcopy(self.policy).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.policy.parameters(), config.learning_rate)
        self.preferences = cycle(task.preferences)

    def learn(self, steps: int) -> None:
        for _ in range(steps):
            self.update()

    def update(self) -> None:
        config = self.config
        self.optimiser.zero_grad()
        for part in torch.arange(config.pairs).tensor_split(config.micro_batches):
            prompts, chosen, rejected = zip(*islice(self.preferences, len(part)), strict=True)
            rows = tokens.padded(prompts * 2, chosen + rejected, self.task.pad)
            log_prob = (tokens.score(self.policy, rows) * rows.trained).sum(-1)
            with torch.no_grad():
                reference_log_prob = (tokens.score(self.reference, rows) * rows.trained).sum(-1)
            gain = margin(*log_prob.chunk(2), *reference_log_prob.chunk(2))
            loss = sigmoid_loss(gain, config.kl_coef).sum() / config.pairs
            loss.backward()
        self.optimiser.step()
