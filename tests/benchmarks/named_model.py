"""Three steps of TRL's GRPO on a chat model from the hub."""

import tempfile

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer


def correct(completions, answer, **_):
    return [float(wanted in turns[0]["content"]) for turns, wanted in zip(completions, answer, strict=True)]


sums = [[(3 * row + term) % 10 + row for term in range(2 + row % 3)] for row in range(12)]
rows = [
    {"prompt": [{"role": "user", "content": "+".join(map(str, terms)) + "?"}], "answer": str(sum(terms))}
    for terms in sums
]
with tempfile.TemporaryDirectory() as folder:
    settings = GRPOConfig(
        folder,
        max_steps=3,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_generations=4,
        temperature=0.7,
        beta=0.04,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
    )
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    GRPOTrainer(model, correct, settings, train_dataset=Dataset.from_list(rows)).train()
