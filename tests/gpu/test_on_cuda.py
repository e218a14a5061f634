"""What only a machine with CUDA can show: `tox run -e gpu`. Each runs in a process that has not used it."""

import subprocess
import sys
from pathlib import Path

import pytest

from rlconform.results_file import read_results

pytestmark = pytest.mark.gpu

SIMULATOR = (Path(__file__).parents[1] / "audit" / "scripts" / "ppo_on_a_simulator.py").read_text()
ON_CUDA = """
import torch
torch.set_default_device("cuda")
assert torch.ones(1).is_cuda == {kept}
"""
BLOCK = """
import rlconform, torch
if {used}:
    torch.ones(1, device="cuda")
with rlconform.auditing(keep_device={asked}) as audit:
    exec(open("train.py").read(), {{}})
verdicts = {{result.clause: result.verdict for result in audit.results.results}}
assert verdicts["gae.recursion"] == "pass" and not audit.results.failures, audit
"""
WRITING_BLOCK = """
import os, rlconform, torch
outside = os.readlink("/proc/self/ns/mnt"), os.getpid()
with rlconform.auditing() as audit:
    torch.save(torch.ones(1), "model.pt")
    print(os.readlink("/proc/self/ns/mnt") == outside[0], os.getpid() == outside[1])
print(audit.results.run.notes)
assert not os.path.exists("model.pt")
"""
SB3 = """
from stable_baselines3 import {algorithm}
model = {algorithm}("MlpPolicy", "{task}", device="cuda")
assert model.device.type == "{device}"
model.learn(100_000)
"""


def python(folder, *words):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def results_of(folder, command, *words, statuses=(0,)):
    status, output = python(folder, "-m", "rlconform", command, "--out", "out.jsonl", *words)
    assert status in statuses, output
    return read_results(folder / "out.jsonl")[-1]


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize(("bootstrap", "status"), [("value * late", 0), ("0", 1)])
def test_audit_gives_the_same_verdict_on_either_device(tmp_path, kept, bootstrap, status):
    (tmp_path / "train.py").write_text(
        ON_CUDA.format(kept=kept) + SIMULATOR.replace("value * late", bootstrap)
    )
    options = ["--keep-device"] * kept
    earned, output = python(tmp_path, "-m", "rlconform", "audit", *options, "--", "train.py", "hidden")
    assert earned == status, output


@pytest.mark.parametrize(("asked", "used"), [(False, False), (True, False), (False, True)])
def test_block_keeps_the_device_if_asked_or_already_using_it(tmp_path, asked, used):
    (tmp_path / "train.py").write_text(ON_CUDA.format(kept=asked or used) + SIMULATOR)
    (tmp_path / "block.py").write_text(BLOCK.format(asked=asked, used=used))
    status, output = python(tmp_path, "block.py", "partial")
    assert status == 0, output


def test_block_is_protected_as_it_is_without_a_gpu(tmp_path, monkeypatch):
    (tmp_path / "block.py").write_text(WRITING_BLOCK)
    with_gpu = python(tmp_path, "block.py")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert with_gpu == python(tmp_path, "block.py") and with_gpu[0] == 0
    # Asking for a GPU that is not there leaves nothing that a fork would lose.
    (tmp_path / "block.py").write_text(f"import torch; torch.cuda.is_available(){WRITING_BLOCK}")
    assert with_gpu == python(tmp_path, "block.py")


def test_files_are_protected_from_a_script_that_keeps_its_gpu(tmp_path):
    (tmp_path / "model.pt").write_text("trained")
    saving = "torch.save(torch.ones(1), 'model.pt')\nassert torch.load('model.pt').is_cuda\n"
    (tmp_path / "train.py").write_text(ON_CUDA.format(kept=True) + saving + SIMULATOR)
    results_of(tmp_path, "audit", "--keep-device", "--", "train.py", "hidden")
    assert (tmp_path / "model.pt").read_text() == "trained"


@pytest.mark.parametrize(
    ("algorithm", "task"), [("PPO", "Pendulum-v1"), ("SAC", "Pendulum-v1"), ("DQN", "CartPole-v1")]
)
def test_sb3_gets_the_same_verdicts_on_either_device(tmp_path, algorithm, task):
    verdicts = []
    for device, options in ("cpu", []), ("cuda", ["--keep-device"]):
        (tmp_path / "train.py").write_text(SB3.format(algorithm=algorithm, task=task, device=device))
        results = results_of(tmp_path, "audit", *options, "--", "train.py", statuses=(0, 1))
        verdicts.append({result.clause: result.verdict for result in results.results})
    assert verdicts[0] == verdicts[1]


def test_a_language_model_has_its_fault_named_on_the_gpu(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "train_grpo.py"
    (tmp_path / "train.py").write_text(ON_CUDA.format(kept=True) + example.read_text())
    results = results_of(tmp_path, "audit", "--keep-device", "--", "train.py", statuses=(1,))
    assert [result.clause for result in results.failures] == ["mask.complete"]


@pytest.mark.parametrize("subject", ["reference", "sb3"])
def test_agents_move_to_the_gpu_and_repeat_a_run_there(tmp_path, subject):
    results = results_of(tmp_path, "check", subject, "--algo", "td3")
    found = {result.clause: result for result in results.results}
    assert found["state.device"].verdict == "pass" and "a move to the GPU" in found["state.device"].message
    assert found["state.seed"].verdict == "pass"


def test_reference_passes_a_gate_on_the_gpu(tmp_path):
    results_of(tmp_path, "gate", "reference", "--algo", "dqn", "--device", "cuda")
