"""One of TRL's trainers on a tiny model, with nothing downloaded.

Usage: python train.py grpo|dpo [SETTING=VALUE...]. `family=gpt2` and `lora=True` choose the model.
"""

import ast
import contextlib
import random
import sys
import tempfile
from typing import Any

import transformers
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<pad>", "<eos>", *map(str, range(60)), "+", "="]


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text


def correct(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    return [float(text.strip() == wanted) for text, wanted in zip(completions, answer, strict=True)]


def problem(draws: random.Random) -> dict[str, str]:
    """Prompts differ in length, so that a batch of them is padded."""
    terms = draws.choices(range(15), k=draws.randint(2, 4))
    wrong = " ".join(draws.choices(WORDS[2:], k=draws.randint(2, 6)))
    prompt, answer = " + ".join(map(str, terms)) + " =", str(sum(terms))
    return {"prompt": prompt, "answer": answer, "chosen": f" {answer}", "rejected": f" {wrong}"}


algorithm, *words = sys.argv[1:]
settings = {name: literal(value) for name, value in (word.split("=", 1) for word in words)}
core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<pad>"))
core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=core,
    pad_token="<pad>",
    eos_token="<eos>",
    padding_side="left",
    model_input_names=["input_ids", "attention_mask"],
)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
config = transformers.AutoConfig.for_model(settings.pop("family", "llama"), **sizes, **tokens)
extras: dict[str, Any] = {}
if settings.pop("lora", False):
    from peft import LoraConfig

    extras["peft_config"] = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
data = Dataset.from_list([problem(random.Random(number)) for number in range(200)])

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    folder = "model"
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    common = {
        "output_dir": "out",
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 2,
    }
    if algorithm == "grpo":
        grpo = {"num_generations": 4, "max_completion_length": 16, "temperature": 0.7, "beta": 0.04}
        arguments = trl.GRPOConfig(**common | grpo | settings, report_to=[])
        trainer, extras["reward_funcs"] = trl.GRPOTrainer, correct
        data = data.select_columns(["prompt", "answer"])
    else:
        arguments, trainer = trl.DPOConfig(**common | settings, report_to=[]), trl.DPOTrainer
    trainer(model=folder, args=arguments, train_dataset=data, processing_class=tokenizer, **extras).train()
