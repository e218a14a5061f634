"""TRL 1.20.0, GRPOTrainer with loss_type="bnpo", clause loss.accumulation.

Expected: two micro-batches of one row give the loss of one batch of both.
Observed: each is averaged over its own tokens, as the option's documentation says.
"""

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

core = Tokenizer(models.WordLevel({str(number): number for number in range(16)}, "0"))
config = GPT2Config(vocab_size=16, n_embd=32, n_layer=1, n_head=2)
config.name_or_path = "tiny"
trainer = GRPOTrainer(
    model=GPT2LMHeadModel(config).eval(),
    reward_funcs=lambda completions, **_: [0.0] * len(completions),
    args=GRPOConfig("out", use_cpu=True, bf16=False, report_to=[], loss_type="bnpo"),
    train_dataset=Dataset.from_dict({"prompt": ["2"] * 8}),
    processing_class=PreTrainedTokenizerFast(tokenizer_object=core, pad_token="0", eos_token="1"),
)
rows = {
    "prompt_ids": torch.tensor([[5], [5]]),
    "prompt_mask": torch.tensor([[1], [1]]),
    "completion_ids": torch.tensor([[1, 0, 0], [7, 8, 1]]),
    "completion_mask": torch.tensor([[1, 0, 0], [1, 1, 1]]),
    "advantages": torch.tensor([1.0, -1.0]),
}
parts = [{name: column[row, None] for name, column in rows.items()} for row in (0, 1)]
whole, *halves = (trainer.compute_loss(trainer.model, batch).item() for batch in (rows, *parts))
assert whole == sum(halves) / 2, f"the loss is {whole} in one batch, and {sum(halves) / 2} in two"
