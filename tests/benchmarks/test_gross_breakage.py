"""Breaks sound scripts at random, and lists the edits that change the weights and still exit 0."""

import hashlib
import io
import multiprocessing
import os
import random
import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch._dynamo  # optimisers import it: once here, and not in every fork
from click.testing import CliRunner
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlconform.cli.audit import audit
from rlconform.results_file import read_results

breakages = runpy.run_path(str(Path(__file__).with_name("breakage.py")))["breakages"]

SCRIPTS = sorted(Path(__file__).with_name("unseen").glob("*/scripts/*.py"))
STEPS = 300  # of optimisers, on the script's real task
SEED = int(os.environ.get("BREAKAGE_SEED", "0"))


def trained(source):
    """A digest of the weights after a short plain run, and the lines that ran. None if the script fails."""
    Path("plain.py").write_text(source, encoding="utf-8")
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_train, args=(sender,))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(120) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def _train(sender):
    digest, executed, steps = hashlib.sha256(), set(), iter(range(STEPS, 0, -1))

    def after_step(optimiser, *_):
        for group in optimiser.param_groups:
            digest.update(group["params"][0].detach().numpy().tobytes())
        if next(steps) == 1:
            sender.send((digest.hexdigest(), executed))
            os._exit(0)

    def trace(frame, event, _):
        if frame.f_code.co_filename == "plain.py":
            executed.add(frame.f_lineno)
            return trace
        return None

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    np.random.bit_generator.randbits = lambda _: 0  # for generators and environments that are given no seed
    register_optimizer_step_post_hook(after_step)
    sys.argv, sys.stdout, sys.stderr = ["plain.py"], io.StringIO(), io.StringIO()
    sys.settrace(trace)
    runpy.run_path("plain.py", run_name="__main__")
    sender.send((digest.hexdigest(), executed))


def audited(source):
    Path("train.py").write_text(source, encoding="utf-8")
    outcome = CliRunner().invoke(audit, ["--out", "results.jsonl", "--", "train.py"], catch_exceptions=False)
    (results,) = read_results("results.jsonl")
    words = [
        f"{r.clause} {r.level} {r.verdict}" for r in results.results if r.verdict not in ("pass", "unchecked")
    ]
    own_error = "rlconform itself failed" in outcome.output
    return outcome.exit_code, "OWN ERROR" if own_error else ", ".join(words) or outcome.stdout.splitlines()[
        -1
    ][-200:]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parents[1].name}-{script.stem}")
def test_broken_script_is_no_error_of_ours(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = script.read_text(encoding="utf-8")
    weights, executed = trained(source)
    draw, seen = random.Random(f"{SEED} {script.parents[1].name} {script.name}"), Counter()
    for kind, edits in breakages(source, executed).items():
        for edit in draw.sample(edits, min(len(edits), 4)):
            status, words = audited(edit.source)
            if status == 2 and words != "OWN ERROR":
                continue  # a crash is no silent fault
            if status == 0 and (after := trained(edit.source)) and after[0] == weights:
                continue
            seen[words] += 1
            with capsys.disabled():
                print(f"\n{status} {script.parents[1].name}/{script.name}:{edit.line} {kind}: {words}")
                print(f"    - {edit.before}\n    + {edit.after}", end="")
            break
    assert seen and not seen["OWN ERROR"]
