"""GRPO on a tiny character model that learns to add. It has one common fault.

rlconform audit -- examples/train_grpo.py
"""

import copy
import random

import torch
from torch import nn

LETTERS = "0123456789+=."
STOP = PAD = LETTERS.index(".")
PROMPTS, GROUP, MOST_TOKENS = 4, 8, 8
TEMPERATURE, CLIP, BETA = 0.9, 0.2, 0.04


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(LETTERS), 32)
        self.memory = nn.GRU(32, 48, batch_first=True)
        self.head = nn.Linear(48, len(LETTERS))

    def forward(self, tokens):
        return self.head(self.memory(self.embedding(tokens))[0])


def decode(tokens):
    return "".join(LETTERS[token] for token in tokens).partition(".")[0]


def correct(text, answer):
    return 1.0 if text == answer else 0.0


def sample(tokens):
    finished = torch.zeros(len(tokens), dtype=torch.bool)
    for _ in range(MOST_TOKENS):
        chances = (policy(tokens)[:, -1] / TEMPERATURE).softmax(-1)
        token = torch.multinomial(chances, 1)[:, 0].masked_fill(finished, PAD)
        tokens, finished = torch.cat([tokens, token[:, None]], 1), finished | (token == STOP)
    return tokens


def log_probs(model, tokens, start):
    logits = model(tokens)[:, start - 1 : -1] / TEMPERATURE
    return logits.log_softmax(-1).gather(-1, tokens[:, start:, None])[..., 0]


policy = Model()
reference = copy.deepcopy(policy)
optimiser = torch.optim.Adam(policy.parameters(), lr=1e-3)

for _ in range(2000):
    sums = [(random.randint(10, 49), random.randint(10, 49)) for _ in range(PROMPTS)]
    prompts = torch.tensor([[LETTERS.index(letter) for letter in f"{a}+{b}="] for a, b in sums])
    answers = [str(a + b) for a, b in sums for _ in range(GROUP)]
    start = prompts.shape[1]
    with torch.no_grad():
        tokens = sample(prompts.repeat_interleave(GROUP, 0))
        old, anchor = log_probs(policy, tokens, start), log_probs(reference, tokens, start)
    completions = tokens[:, start:]
    texts = [decode(row) for row in completions.tolist()]
    rewards = torch.tensor([correct(text, answer) for text, answer in zip(texts, answers, strict=True)])
    rewards = rewards.view(PROMPTS, GROUP)
    advantage = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    advantage = advantage.view(-1, 1)
    mask = completions != PAD

    for _ in range(2):
        new = log_probs(policy, tokens, start)
        ratio = (new - old).exp()
        objective = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        kl = (anchor - new).exp() - (anchor - new) - 1
        loss = ((BETA * kl - objective) * mask).sum() / mask.sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
