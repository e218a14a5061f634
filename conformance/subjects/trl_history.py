"""Audits old releases of TRL: each faulty one must fail its clause and no other, and the fixed one none.

Usage: python trl_history.py RESULTS_FOLDER
"""

import sys
from pathlib import Path

from audits import audited, write
from releases import release

from rlconform.results_file import ResultsWriter

FOLDER = Path(__file__).resolve().parent / "trl"
# Releases before 1.0 do not run on today's transformers, and those before 0.17 on none after 4.49.
BEFORE_1 = (
    "accelerate==1.10.1",
    "datasets==4.1.1",
    "huggingface-hub==0.36.2",
    "dill==0.4.0",
    "multiprocess==0.70.16",
)
STACKS = {
    "0.17": (*BEFORE_1, "transformers==4.49.0", "tokenizers==0.21.4", "peft==0.14.0"),
    "1": (*BEFORE_1, "transformers==4.56.2", "tokenizers==0.22.2", "peft==0.17.1"),
}
ROW_RATIO = "importance_sampling_level=sequence loss_type=grpo use_bias_correction_kl=True"

# The clause, the faulty release, the fixed one, and the settings.
FIXES = (
    ("token.context", "0.14.0", "0.15.0", "temperature=1.0 gradient_accumulation_steps=1"),
    ("token.temperature", "0.15.2", "0.16.0", "gradient_accumulation_steps=1"),
    ("loss.accumulation", "0.16.0", "0.22.0", ""),
    ("loss.accumulation", "1.9.0", "1.20.0", "steps_per_generation=4"),
    ("kl.gradient", "1.9.0", "1.20.0", ROW_RATIO),
)


def objections(version: str, settings: str, out: ResultsWriter) -> set[str]:
    """And each core clause that went undecided, where nothing failed."""
    stack = next((pins for before, pins in STACKS.items() if version < before), ())
    with release(f"trl=={version}", *stack) as variables:
        options: list[str | Path] = ["--name", "trl", "--config", FOLDER / "rlconform.toml"]
        options += ["--ignore", "token.support"]  # transformers 4 samples with top-k 50 unless told otherwise
        results = audited(options, ["train.py", "grpo", *settings.split()], FOLDER, variables)
    write(out, results, {"trl": version}, f"train.py grpo {settings}")
    found = {each.clause for each in results.results if each.verdict not in ("pass", "unchecked")}
    return found or ({"nothing, and not conforming"} if results.status else set())


if __name__ == "__main__":
    with ResultsWriter(Path(sys.argv[1], "trl.jsonl")) as writer:
        seen = [[objections(each, settings, writer) for each in versions] for _, *versions, settings in FIXES]
    for (clause, faulty, fixed, _), (before, after) in zip(FIXES, seen, strict=True):
        print(f"{clause:18} {faulty:7} fails {sorted(before)}; {fixed:7} fails {sorted(after)}")
    if seen != [[{clause}, set()] for clause, *_ in FIXES]:
        sys.exit("Each faulty release should fail its clause alone, and each fixed one conform.")
