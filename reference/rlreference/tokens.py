"""A tiny language model, and what GRPO and DPO share: sampling, masks and each token's log-probability.

Tokens run along the last axis, `(rows, tokens)`. Prompts are padded on the left, completions on the right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Text = Sequence[int]


@dataclass(frozen=True, kw_only=True)
class Task:
    vocabulary: int
    pad: int
    stop: int
    prompts: Sequence[Text] = ()
    reward: Callable[[Text, Text], float] | None = None  # of a prompt and its completion
    preferences: Sequence[
        tuple[Text, Text, Text]
    ] = ()  # a prompt, the chosen completion and the rejected one


@dataclass(frozen=True)
class Rows:
    tokens: Tensor
    seen: Tensor  # the attention mask: all but the padding
    trained: Tensor  # a completion's tokens, up to and including its stop token

    def __getitem__(self, rows: Tensor | slice) -> "Rows":
        return Rows(self.tokens[rows], self.seen[rows], self.trained[rows])


class LanguageModel(nn.Module):
    """One layer of causal attention."""

    def __init__(self, task: Task, width: int = 20, dropout: float = 0.0) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(task.vocabulary, width), nn.Embedding(128, width)
        self.attention, self.dropout = nn.Linear(width, 3 * width), nn.Dropout(dropout)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, task.vocabulary)
        with torch.no_grad():  # as after pretraining: it comes to an end, and writes no padding
            self.head.bias[task.stop], self.head.bias[task.pad] = 1.0, -20.0

    def forward(self, tokens: Tensor, seen: Tensor) -> Tensor:
        """The logits at position t are those of token t + 1."""
        positions = (seen.cumsum(-1) - 1).clamp(min=0)
        hidden = self.words(tokens) + self.places(positions)
        itself = torch.eye(tokens.shape[-1], dtype=torch.bool)
        visible = (seen.unsqueeze(-2) | itself).tril()
        query, key, value = self.attention(hidden).chunk(3, -1)
        scores = (query @ key.mT / key.shape[-1] ** 0.5).masked_fill(~visible, -torch.inf)
        return self.head(self.norm(hidden + self.dropout(scores.softmax(-1) @ value)))


def token_log_probs(logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    """ℓ of each token, from the logits one position earlier. The first token has none, and gets 0."""
    log_probs = (logits[..., :-1, :] / temperature).log_softmax(-1)
    return nn.functional.pad(log_probs.gather(-1, tokens[..., 1:, None].long()).squeeze(-1), (1, 0))


def until_stop(is_stop: Tensor) -> Tensor:
    """The stop token is a choice like any other, so it is trained. What follows it is padding."""
    return is_stop.cumsum(-1) - is_stop.long() == 0


def score(model: nn.Module, rows: Rows, temperature: float = 1.0) -> Tensor:
    return token_log_probs(model(rows.tokens, rows.seen), rows.tokens, temperature)


def padded(prompts: Sequence[Text], completions: Sequence[Text], pad: int) -> Rows:
    left, right = max(map(len, prompts)), max(map(len, completions))
    tokens = torch.full((len(prompts), left + right), pad)
    seen = torch.zeros_like(tokens, dtype=torch.bool)
    for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        span = slice(left - len(prompt), left + len(completion))
        tokens[row, span], seen[row, span] = torch.tensor([*prompt, *completion]), True
    return Rows(tokens, seen, seen & (torch.arange(left + right) >= left))


@torch.no_grad()
def sample(
    model: nn.Module, task: Task, prompts: Sequence[Text], most: int, temperature: float
) -> list[Text]:
    """One completion of each prompt, of at most so many tokens."""
    start = padded(prompts, [()] * len(prompts), task.pad)
    tokens, seen, finished = start.tokens, start.seen, torch.zeros(len(prompts), dtype=torch.bool)
    for _ in range(most):
        probabilities = (model(tokens, seen)[:, -1] / temperature).softmax(-1)
        token = torch.multinomial(probabilities, 1).squeeze(-1).masked_fill(finished, task.pad)
        tokens, seen = torch.cat([tokens, token[:, None]], -1), torch.cat([seen, ~finished[:, None]], -1)
        finished = finished | (token == task.stop)
        if finished.all():
            break
    drawn = tokens[:, start.tokens.shape[-1] :]
    return [row[kept].tolist() for row, kept in zip(drawn, until_stop(drawn == task.stop), strict=True)]
