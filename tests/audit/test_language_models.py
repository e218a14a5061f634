"""Scripts with their own model and sampler: the example, written in many ways and broken in a few."""

from pathlib import Path

import pytest

import rlconform
from rlconform.audit.stage import Conditions

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_grpo.py"
MASK = (
    "mask = completions != PAD",
    "mask = (completions == STOP).cumsum(1) - (completions == STOP).long() == 0",
)
SCORE = "[correct(text, answer) for text, answer in zip(texts, answers, strict=True)]"
CORRECT = "    return 1.0 if text == answer else 0.0\n"
LOSS = "loss = ((BETA * kl - objective) * mask).sum() / mask.sum()"
DRAW = "torch.multinomial(chances, 1)[:, 0]"
LOOP = "for _ in range(2000):\n"
HEAD = "        return self.head(self.memory(self.embedding(tokens))[0])"
EPOCHS = "    for _ in range(2):\n"
STANDARDISE = (
    "    advantage = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)\n"
)

WARM_UP = """\
for _ in range(30):
    lines = [f"{a}+11={a + 11}." for a in random.sample(range(10, 50), 8)]
    given = torch.tensor([[LETTERS.index(letter) for letter in line] for line in lines])
    optimiser.zero_grad()
    nn.functional.cross_entropy(policy(given[:, :-1]).flatten(0, 1), given[:, 1:].flatten()).backward()
    optimiser.step()
reference = copy.deepcopy(policy)
optimiser = torch.optim.AdamW(policy.parameters(), lr=1e-6)
"""
ONE_BY_ONE = """\
def sample_one(row):
    for _ in range(MOST_TOKENS):
        chances = (policy(row[None])[0, -1] / TEMPERATURE).softmax(-1)
        row = torch.cat([row, torch.distributions.Categorical(chances).sample()[None]])
        if row[-1] == STOP:
            break
    return row


def sample(tokens):
    return nn.utils.rnn.pad_sequence(list(map(sample_one, tokens)), True, PAD)


def log_probs("""
SORTED = """\
def draw(chances):
    chances, order = chances.sort(descending=True)
    return order.gather(1, torch.multinomial(chances, 1))[:, 0]


def sample("""
FILTER = """\
    mixed = ((rewards.sum(1) > 0) & (rewards.sum(1) < GROUP)).repeat_interleave(GROUP)
    if not mixed.any():
        continue
    tokens, old, anchor, advantage, mask = (each[mixed] for each in (tokens, old, anchor, advantage, mask))
"""
SHAPED = """\
def brief(text):
    return -len(text) / 10


def sample("""

RIGHT = {
    "as it is": [],
    "one step on each rollout": [(EPOCHS, "    for _ in range(1):\n")],
    "a supervised warm-up": [(LOOP, WARM_UP + LOOP)],
    "one row at a time": [("def log_probs(", ONE_BY_ONE)],
    "sorted chances": [("def sample(", SORTED), (DRAW, "draw(chances)")],
    "a sampler that runs past its stop": [(".masked_fill(finished, PAD)", "")],
    "inference mode": [
        ("def sample(", "@torch.inference_mode()\ndef sample("),
        ("repeat_interleave(GROUP, 0))", "repeat_interleave(GROUP, 0)).clone()"),
    ],
    "a tied head": [
        ("nn.GRU(32, 48,", "nn.GRU(32, 32,"),
        (HEAD, "        return self.memory(self.embedding(tokens))[0] @ self.embedding.weight.T / 4"),
    ],
    "a soft cap": [
        (HEAD, "        return 2 * (self.head(self.memory(self.embedding(tokens))[0]) / 2).tanh()")
    ],
    "a barred token": [
        (HEAD, HEAD + ".index_fill(-1, torch.tensor([LETTERS.index('=')]), -1e9)"),
    ],
    "cross entropy": [
        (
            "logits.log_softmax(-1).gather(-1, tokens[:, start:, None])[..., 0]",
            '-nn.functional.cross_entropy(logits.mT, tokens[:, start:], reduction="none")',
        )
    ],
    "an entropy bonus": [
        (
            LOSS,
            "logits = policy(tokens)[:, start - 1 : -1] / TEMPERATURE\n"
            "        entropy = torch.distributions.Categorical(logits=logits).entropy()\n"
            "        loss = ((BETA * kl - objective - 0.01 * entropy) * mask).sum() / mask.sum()",
        )
    ],
    "a filter of even groups": [(EPOCHS, FILTER + EPOCHS)],
    "rewards of a batch": [
        ("def sample(", f"def score(texts, answers):\n    return {SCORE}\n\n\ndef sample("),
        (f"torch.tensor({SCORE})", "torch.tensor(score(texts, answers))"),
    ],
    "rewards in a dict": [
        (CORRECT, '    return {"total": float(text == answer), "text": text}\n'),
        ("[correct(text, answer) for", '[correct(text, answer)["total"] for'),
    ],
    "rewards of tokens": [
        ("def sample(", "def even(rows):\n    return (rows % 2 == 0).float().mean(1)\n\n\ndef sample("),
        (f"torch.tensor({SCORE})", "even(completions)"),
    ],
    "a weighted sum": [
        ("def sample(", SHAPED),
        ("[correct(text, answer) for", "[2 * correct(text, answer) + 0.3 * brief(text) for"),
    ],
    "rewards in another order": [
        (SCORE, "[correct(texts[row], answers[row]) for row in reversed(range(len(texts)))][::-1]")
    ],
    "few prompts, which come again": [
        ("random.randint(10, 49), random.randint(10, 49)", "random.randint(10, 12), 10")
    ],
    "one prompt for every group": [("random.randint(10, 49), random.randint(10, 49)", "12, 34")],
    "a hard-coded cuda in bfloat16": [("policy = Model()", "policy = Model().cuda().bfloat16()")],
    "an objective that is maximised": [
        ("lr=1e-3)", "lr=1e-3, maximize=True)"),
        ("loss.backward()", "(-loss).backward()"),
    ],
    "rewards of prompt and completion together": [
        (CORRECT, '    return 1 if text.endswith(f"={answer}") else 0\n'),
        ("in completions.tolist()", "in tokens.tolist()"),
        (f"tensor({SCORE})", f"tensor({SCORE}).float()"),
    ],
    "a loss scale": [
        (LOOP, 'scaler = torch.amp.GradScaler("cuda")\n' + LOOP),
        (
            "loss.backward()\n        optimiser.step()",
            "scaler.scale(loss).backward(), scaler.step(optimiser), scaler.update()",
        ),
    ],
}
WRONG = {
    "group.baseline": [("rewards.view(PROMPTS, GROUP)", "rewards.view(GROUP, PROMPTS)")],
    "reward.pairing": [
        ("for a, b in sums for _ in range(GROUP)]", "for _ in range(GROUP) for a, b in sums]")
    ],
    "ratio.old": [("(new - old).exp()", "(new - new.detach()).exp()")],
    "kl.gradient": [("BETA * kl - objective", "-BETA * kl - objective")],
    "loss.share": [
        (LOSS, "loss = ((BETA * kl - objective) * mask).mean()"),
        ("    return tokens\n", "        if finished.all():\n            break\n    return tokens\n"),
        ("4, 8, 8", "4, 8, 100"),
    ],
    "mask.outside": [(MASK[1], "mask = torch.ones_like(completions)")],
}


def test_the_example_has_its_fault_named(audited):
    outcome = audited(EXAMPLE)
    assert (outcome.exit_code, outcome.objections) == (1, {"mask.complete": "fail"})
    assert "leaves out the stop token" in outcome.stdout
    settings = {"temperature": 0.9, "group_size": 8, "clip_range": 0.2, "kl_coef": 0.04}
    assert outcome.fingerprint.values == {**settings, "normaliser": "token-mean"}


@pytest.mark.parametrize("way", RIGHT)
def test_a_right_script_conforms(audited, write, source_of, way):
    outcome = audited(write(source_of(EXAMPLE.name, MASK, *RIGHT[way])))
    assert (outcome.exit_code, outcome.objections) == (0, {}), outcome.stdout
    assert (outcome.fingerprint.values["kl_coef"], outcome.fingerprint.values["group_size"]) == (0.04, 8)


@pytest.mark.parametrize("clause", WRONG)
def test_a_fault_fails_its_own_clause_alone(audit, source_of, clause):
    wrong = audit(source_of(EXAMPLE.name, MASK, *WRONG[clause])).wrong
    assert {name: each.verdict for name, each in wrong.items()} == {clause: "fail"}


def test_rewards_that_are_not_found_leave_the_verdict_open_until_they_are_named(
    audited, audit, write, source_of
):
    source = source_of(
        EXAMPLE.name,
        MASK,
        (CORRECT, '    return text == "never"\n'),
        (f"tensor({SCORE})", f"tensor({SCORE}).float()"),
    )
    outcome = audited(write(source))
    assert (outcome.exit_code, outcome.objections) == (3, {}), outcome.output
    assert "--reward NAME" in outcome.stdout
    named = audit(source, conditions=Conditions(reward="correct"))
    assert not named.wrong and named.decided["group.baseline"].verdict == "pass"


def test_a_filter_that_asks_one_prompt_again_and_again_is_not_starved(audited, write, source_of):
    source = source_of(
        EXAMPLE.name,
        MASK,
        ("random.randint(10, 49), random.randint(10, 49)", "12, 34"),
        ("4, 8, 8", "1, 8, 8"),
        (EPOCHS, FILTER + EPOCHS),
    )
    outcome = audited(write(source))
    assert (outcome.exit_code, outcome.objections) == (0, {}), outcome.stdout
    assert "--time-limit" not in outcome.stdout and "ratio.clip" in outcome.passed


def test_supervised_training_is_said_to_be_that(audited, write, source_of):
    outcome = audited(write(source_of(EXAMPLE.name, (LOOP, WARM_UP + "for _ in range(0):\n"))))
    assert outcome.exit_code == 3 and "supervised learning" in outcome.last_line


def test_no_library_for_language_models_is_imported(runs_cleanly, source_of):
    before, after = "import sys\nearlier = set(sys.modules)\n", "later = sys.modules.keys() - earlier\n"
    check = "assert later.isdisjoint({'transformers', 'trl', 'huggingface_hub'})\n"
    runs_cleanly(before + source_of(EXAMPLE.name, (LOOP, "for _ in range(1):\n")) + after + check)


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ("import torch.distributed\ntorch.distributed.init_process_group('nccl')", "without torchrun"),
        ("import os\nos.environ['LOCAL_RANK']", "without torchrun"),
        ("from vllm import LLM\nLLM('a-model')", "use_vllm=False"),
        ("import deepspeed\ndeepspeed.initialize()", "deepspeed=None"),
        ("import unsloth", "with `transformers` itself"),
    ],
)
def test_what_is_out_of_reach_gets_the_setting_to_change(audited, write, source, setting):
    write("class LLM:\n    def __init__(self, name):\n        raise SystemError", "vllm.py")
    outcome = audited(write(source))
    assert outcome.exit_code in (2, 3) and setting in outcome.stdout


def test_a_block_judges_a_language_model_too(source_of):
    with rlconform.auditing() as audit:
        exec(compile(source_of(EXAMPLE.name), EXAMPLE, "exec"), {})
    assert [each.clause for each in audit.results.failures] == ["mask.complete"]
