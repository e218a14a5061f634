"""Scripts that name a model of `transformers`. Only the last test goes online: `tox run -e hub`."""

import json
import os
import subprocess
import sys

import pytest

from rlconform.results_file import read_results

WORDS = ["<pad>", "<eos>", *"0123456789+=", *(f"w{number}" for number in range(50))]
SEVEN_BILLION = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
SCRIPT = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, positions = sys.argv[1], sys.argv[2] == "positions"
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
load = dict(dtype=torch.bfloat16, device_map="cuda", attn_implementation="flash_attention_2")
policy, reference = (AutoModelForCausalLM.from_pretrained(name, **load) for _ in range(2))
policy.gradient_checkpointing_enable()
optimiser = torch.optim.AdamW(policy.parameters(), lr=1e-6)

def boxed(texts):
    return [float("boxed" in text) for text in texts]

def score(model, tokens, seen, start):
    places = {"position_ids": (seen.cumsum(1) - 1).clamp(min=0)} if positions else {}
    logits = model(tokens, attention_mask=seen, **places).logits[:, start - 1 : -1].float() / 0.7
    return logits.log_softmax(-1).gather(-1, tokens[:, start:, None])[..., 0]

for step in range(1000):
    texts = [" + ".join(str((step + n * k) % 10) for k in range(n + 1)) + " =" for n in range(4)]
    texts = [text for text in texts for _ in range(6)]
    prompts = tokenizer(texts, return_tensors="pt", padding=True).to("cuda")
    start = prompts.input_ids.shape[1]
    policy.eval()
    tokens = policy.generate(
        prompts.input_ids, attention_mask=prompts.attention_mask, max_new_tokens=1024, do_sample=True,
        temperature=0.7, top_k=0, pad_token_id=tokenizer.pad_token_id,
    )
    stops = tokens[:, start:] == tokenizer.eos_token_id
    mask = stops.cumsum(1) - stops.long() == 0
    seen = torch.cat([prompts.attention_mask, mask], 1)
    answers = tokenizer.batch_decode(tokens[:, start:], skip_special_tokens=True)
    rewards = torch.tensor(boxed(answers)).view(4, 6)
    advantage = (rewards - rewards.mean(1, keepdim=True)).view(-1, 1)
    with torch.no_grad():
        anchor = score(reference, tokens, seen, start)
    policy.train()
    new = score(policy, tokens, seen, start)
    loss = ((0.1 * (new - anchor).square() / 2 - advantage * new) * mask).sum() / (len(tokens) * 1024)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
"""


def describe_model(folder, **config):
    """All that a hub would hold, but the weights."""
    folder.mkdir()
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    files = {
        "config": {
            "vocab_size": len(WORDS),
            "pad_token_id": 0,
            "eos_token_id": 1,
            "bos_token_id": 1,
            **config,
        },
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "pad_token": "<pad>",
            "eos_token": "<eos>",
        },
        "tokenizer": {
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<pad>"},
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def audit(folder, *arguments, options=(), **variables):
    """In a process of its own, so that `transformers` is imported by the script."""
    (folder / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "rlconform", "audit", "--out", "out.jsonl", *options]
    command += ["--", "train.py", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    (results,) = read_results(folder / "out.jsonl")
    failures = {each.clause for each in results.results if each.verdict not in ("pass", "unchecked")}
    return done.returncode, failures, done.stdout + done.stderr


def test_a_large_model_on_a_gpu_is_judged_as_a_tiny_one(tmp_path):
    describe_model(tmp_path / "model", model_type="llama", **SEVEN_BILLION)
    status, failures, output = audit(tmp_path, "model", "none")
    assert (status, failures) == (0, set()), output
    assert "replaced by a tiny random llama" in output and "kl_coef=0.1" in output


@pytest.mark.gpu
def test_a_stand_in_is_judged_on_the_gpu_too(tmp_path):
    describe_model(tmp_path / "model", model_type="llama", **SEVEN_BILLION)
    status, failures, output = audit(tmp_path, "model", "none", options=["--keep-device"])
    assert (status, failures) == (0, set()), output


def test_absolute_positions_and_dropout_are_both_found(tmp_path):
    describe_model(tmp_path / "model", model_type="gpt2")
    status, failures, output = audit(tmp_path, "model", "none")
    assert (status, failures) == (1, {"token.context", "token.dropout"}), output


def test_an_encoder_keeps_its_own_weights(runs_cleanly):
    runs_cleanly(
        """
        import torch, transformers
        config = transformers.BertConfig(hidden_size=48, num_hidden_layers=1, vocab_size=9)
        saved = transformers.BertModel(config)
        saved.save_pretrained("encoder")
        loaded = transformers.AutoModel.from_pretrained("encoder")
        assert torch.equal(loaded.pooler.dense.weight, saved.pooler.dense.weight)
        """
    )


def test_a_model_that_cannot_be_had_is_refused_by_name(tmp_path):
    status, _, output = audit(
        tmp_path, "someone/absent", "none", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "hub")
    )
    assert status == 3 and "The configuration of someone/absent could not be had" in output


@pytest.mark.hub
def test_a_named_model_is_fetched_without_its_weights(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    status, failures, output = audit(tmp_path, name, "positions", HF_HOME=str(tmp_path / "hub"))
    assert (status, failures) == (0, set()), output
    fetched = [file for file in (tmp_path / "hub").glob("*/*/snapshots/*/*") if file.is_file()]
    assert "tokenizer.json" in {file.name for file in fetched}
    assert sum(file.stat().st_size for file in (tmp_path / "hub").rglob("*") if file.is_file()) < 20e6
