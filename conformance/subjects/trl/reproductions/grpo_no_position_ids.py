"""TRL 1.20.0, GRPOTrainer, clause token.context (upstream issue 6800 reports it of other trainers).

Expected: a completion has the log-probabilities that `generate` sampled it with.
Observed: after a prompt that is padded on the left, a model with absolute positions gives it others.
`generate` counts positions from the first real token, and the trainer passes no `position_ids`.
"""

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

torch.manual_seed(0)
core = Tokenizer(models.WordLevel({str(number): number for number in range(16)}, "0"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="0", eos_token="1")
config = GPT2Config(vocab_size=16, n_embd=32, n_layer=1, n_head=2, initializer_range=0.3)
config.name_or_path = "tiny"
model = GPT2LMHeadModel(config).eval()
trainer = GRPOTrainer(
    model=model,
    reward_funcs=lambda completions, **_: [0.0] * len(completions),
    args=GRPOConfig("out", use_cpu=True, bf16=False, report_to=[]),
    train_dataset=Dataset.from_dict({"prompt": ["2"] * 8}),
    processing_class=tokenizer,
)

prompt = torch.tensor([[0, 0, 0, 5, 6]])
drawn = model.generate(
    prompt,
    attention_mask=prompt != 0,
    max_new_tokens=1,
    do_sample=True,
    pad_token_id=0,
    return_dict_in_generate=True,
    output_logits=True,
)
sampled = drawn.logits[0].log_softmax(-1)[0, drawn.sequences[0, -1]]
seen = torch.tensor([[0, 0, 0, 1, 1, 1]])
trained = trainer._get_per_token_logps_and_entropies(model, drawn.sequences, seen, 1)[0][0, 0]
assert torch.isclose(trained, sampled, atol=1e-3), (
    f"sampled with ℓ = {sampled:.3f}, trained with {trained:.3f}"
)
