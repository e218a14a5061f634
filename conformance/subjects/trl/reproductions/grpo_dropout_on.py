"""TRL 1.20.0, GRPOTrainer, clause token.dropout.

Expected: two passes over the same tokens agree.
Observed: they differ for a model whose configuration has dropout, unless `disable_dropout` is set.
"""

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

core = Tokenizer(models.WordLevel({str(number): number for number in range(16)}, "0"))
config = GPT2Config(vocab_size=16, n_embd=32, n_layer=1, n_head=2, initializer_range=0.3)
config.name_or_path = "tiny"
trainer = GRPOTrainer(
    model=GPT2LMHeadModel(config),
    reward_funcs=lambda completions, **_: [0.0] * len(completions),
    args=GRPOConfig("out", use_cpu=True, bf16=False, report_to=[], max_steps=1, max_completion_length=2),
    train_dataset=Dataset.from_dict({"prompt": ["2"] * 8}),
    processing_class=PreTrainedTokenizerFast(tokenizer_object=core, pad_token="0", eos_token="1"),
)
trainer.train()

tokens = torch.tensor([[5, 6, 7, 8]])
first, second = (
    trainer._get_per_token_logps_and_entropies(trainer.model, tokens, tokens > 0, 2)[0] for _ in "ab"
)
assert torch.allclose(first, second), f"two passes differ by {(first - second).abs().max():.3f} nats"
