"""Audits TRL's GRPO and DPO trainers, into one results file. Each must show the dialects of its settings.

Usage: python audit_trl.py RESULTS_FILE
"""

import sys
from importlib.metadata import version
from pathlib import Path

from audits import audited, write

from rlconform.results_file import ResultsWriter

FOLDER = Path(__file__).resolve().parent / "trl"
TWICE = "grpo num_iterations=2"  # the objectives differ only once the ratio has left 1

# The script's arguments, the known failures, and the dialects that it must be read as.
RUNS = (
    ("grpo", "rlconform", "normaliser=token-mean advantage-scale=group group-baseline=mean"),
    (
        f"{TWICE} loss_type=grpo",
        "rlconform",
        "normaliser=sequence-mean token-objective=clip ratio-level=token",
    ),
    (
        f"{TWICE} loss_type=dapo epsilon_high=0.28 lora=True",
        "rlconform",
        "normaliser=token-mean kl-term=ratio-k3",
    ),
    (
        f"{TWICE} loss_type=dr_grpo scale_rewards=none",
        "rlconform",
        "normaliser=constant advantage-scale=none",
    ),
    (f"{TWICE} loss_type=cispo epsilon_high=5.0", "rlconform", "normaliser=token-mean token-objective=cispo"),
    (
        f"{TWICE} loss_type=grpo importance_sampling_level=sequence epsilon=3e-4 epsilon_high=4e-4",
        "rlconform",
        "normaliser=sequence-mean token-objective=clip ratio-level=sequence",
    ),
    ("grpo loss_type=bnpo", "bnpo", "normaliser=token-mean"),
    ("grpo family=gpt2", "gpt2", ""),
    ("dpo", "rlconform", "preference-loss=sigmoid preference-score=sum"),
    ("dpo loss_type=ipo lora=True", "rlconform", "preference-loss=ipo preference-score=mean"),
)


def audit(arguments: str, settings: str, dialects: str, out: ResultsWriter) -> int:
    options: list[str | Path] = ["--name", "trl", "--config", FOLDER / f"{settings}.toml"]
    results = audited(options, ["train.py", *arguments.split()], FOLDER)
    write(out, results, {name: version(name) for name in ("trl", "transformers")}, f"train.py {arguments}")
    seen = {f"{name}={variant}" for each in results.fingerprints for name, variant in each.dialect.items()}
    if missing := set(dialects.split()) - seen:
        print(f"{arguments} was not read as {', '.join(sorted(missing))}", file=sys.stderr)
    return max(results.status, bool(missing))


if __name__ == "__main__":
    with ResultsWriter(Path(sys.argv[1])) as writer:
        statuses = [audit(*run, writer) for run in RUNS]
    sys.exit(max(statuses))
