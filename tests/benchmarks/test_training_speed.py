"""SAC's speed on one core: the batched reference beside Stable-Baselines3 and SBX, in CPU seconds.

The ratios are written to reports/runs/speed.jsonl.
"""

import os
import resource
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import gymnasium
import pytest
import torch

from rlconform import adapters
from rlconform.results import End, RunHeader, Speed
from rlconform.results_file import ResultsWriter, read_results
from rlconform.subject import Config
from rlconform.versions import installed_versions
from rlreference import fast

SBX = f"{Path(__file__).with_name('sbx_subject.py')}:Agent"
BOUND = "bound: the matrix products alone"
ROUNDS = 5
SEEDS = 32
WARM_UP = 1000


@pytest.fixture(scope="module", autouse=True)
def one_core():
    """JAX sizes its thread pool by the cores that it may use, and idle threads would be charged to SBX."""
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    yield
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def results_file(pytestconfig):
    with ResultsWriter(pytestconfig.rootpath / "reports/runs/speed.jsonl") as writer:
        versions = installed_versions("rlconform", "stable-baselines3", "sbx-rl", "jax", "mujoco")
        writer.write(RunHeader(command="benchmark", subject="reference", versions=versions))
        yield writer
        writer.write(End())


@pytest.fixture
def publish(results_file, benchmark, capsys):
    def publish(name, ratios, method):
        ratios = {implementation: float(f"{ratio:.3g}") for implementation, ratio in ratios.items()}
        for implementation, ratio in ratios.items():
            results_file.write(
                Speed(
                    benchmark=name, implementation=implementation, baseline="sb3", ratio=ratio, method=method
                )
            )
        benchmark.extra_info.update(ratios)
        with capsys.disabled():
            print(f"\n{name}, times sb3: {ratios}. {method}")

    return publish


def library_updates(subject, task, width, batch_size, updates):
    """A function that makes some updates, and says how many."""
    config = Config(algorithm="sac", hidden=(width, width), batch_size=batch_size, warmup_steps=WARM_UP)
    agent = adapters.load(subject)(lambda: gymnasium.make(task), config)
    agent.learn(WARM_UP)

    def update():
        agent.model.train(gradient_steps=updates, batch_size=batch_size)
        agent.act(agent.env.observation_space.sample()[None])  # waits for JAX, which works asynchronously
        return updates

    return update


def reference_updates(seeds, backend, task, width, batch_size, updates):
    settings = fast.Settings(
        hidden=(width, width), batch_size=batch_size, warmup_steps=WARM_UP, buffer_size=WARM_UP
    )
    population = fast.SAC(
        [gymnasium.make(task) for _ in range(seeds)], range(seeds), settings, backend=backend
    )
    population.learn(WARM_UP)

    def update():
        population.train(updates)
        return updates * seeds

    return update


def products_alone(task, width, batch_size, updates):
    """The matrix products that no SAC update can do without, in torch, on operands that stay in cache."""
    env = gymnasium.make(task)
    (obs,), (action,) = env.observation_space.shape, env.action_space.shape
    actor = list(pairwise((obs, width, width, 2 * action)))
    critic = list(pairwise((obs + action, width, width, 1)))
    # The actor runs on s and s′, and each twin on s′, on the stored action and on a new one.
    outputs = [(batch_size, *layer) for layer in 2 * actor + 6 * critic]
    weight_gradients = [(inputs, batch_size, units) for inputs, units in actor + 2 * critic]
    # The actor's loss reaches each row's action through one twin only.
    crossed = actor[1:] + 3 * critic[1:] + [(action, width)]
    input_gradients = [(batch_size, units, inputs) for inputs, units in crossed]
    shapes = outputs + weight_gradients + input_gradients
    operands = {(m, k, n): (torch.randn(m, k), torch.randn(k, n), torch.empty(m, n)) for m, k, n in shapes}

    def update():
        for shape in shapes:
            a, b, out = operands[shape]
            for _ in range(updates):
                torch.mm(a, b, out=out)
        return updates

    return update


def seconds_each(update):
    started = time.process_time()
    updates = update()
    return (time.process_time() - started) / updates


@pytest.mark.parametrize(
    ("task", "width", "batch_size", "updates", "floor", "times_sbx"),
    [("InvertedDoublePendulum-v5", 32, 64, 100, 20, 1.5), ("HalfCheetah-v5", 256, 256, 50, 1.5, 1.2)],
    ids=["32x32", "256x256"],
)
def test_updates(
    benchmark, publish, tmp_path, monkeypatch, task, width, batch_size, updates, floor, times_sbx
):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file
    size = task, width, batch_size, updates
    batched_size = task, width, batch_size, updates if width == 32 else 4
    batched = f"reference, {SEEDS} seeds"
    contenders = {
        "sb3": library_updates("sb3", *size),
        "sbx": library_updates(SBX, *size),
        "reference, 1 seed": reference_updates(1, "auto", *size),
        batched: reference_updates(SEEDS, "auto", *batched_size),
        f"{batched}, plain torch": reference_updates(SEEDS, "eager", *batched_size),
    }
    if width == 256:  # smaller products cost less than calling them
        contenders[BOUND] = products_alone(*size)
    if os.environ.get("BENCHMARK_COMPILE"):
        contenders[f"{batched}, torch.compile"] = reference_updates(SEEDS, "compile", *batched_size)
    rounds = []
    benchmark.pedantic(
        lambda: rounds.append({name: seconds_each(update) for name, update in contenders.items()}),
        rounds=ROUNDS,
        warmup_rounds=1,
    )
    rounds = rounds[-ROUNDS:]
    ratios = {
        name: median(each["sb3"] / each[name] for each in rounds) for name in contenders if name != "sb3"
    }
    shares = ""
    if BOUND in ratios:
        one, many = (ratios[name] / ratios[BOUND] for name in ("reference, 1 seed", batched))
        shares = f" The reference reaches {one:.0%} of the bound with 1 seed, and {many:.0%} with {SEEDS}."
    publish(
        f"SAC updates, {width}×{width}, batch {batch_size}",
        ratios,
        f"Updates per CPU-second on one core, sampling included, with {task}'s sizes. The median of {ROUNDS} "
        f"alternating rounds, after one round to compile. SB3 and SBX make {updates} updates a call; "
        f"SB3 took {1000 * median(each['sb3'] for each in rounds):.2g} ms an update.{shares}",
    )
    assert ratios[batched] >= floor
    assert ratios[batched] / ratios["sbx"] >= times_sbx


def run_gate(subject, seeds, folder):
    """The gate's line, and the CPU seconds of the whole command."""
    out = folder / "gate.jsonl"
    command = ["gate", subject, "--seeds", str(seeds), "--out", str(out), "--algo", "sac"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "rlconform", *command], cwd=folder, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return read_results(out)[0].gates[0], after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def test_whole_gate(benchmark, publish, tmp_path):
    sb3, sbx = (run_gate(subject, 1, tmp_path)[0].cpu_seconds for subject in ("sb3", SBX))
    line, seconds = benchmark.pedantic(run_gate, ("reference", SEEDS, tmp_path), rounds=1)
    publish(
        "The SAC gate, end to end",
        {"sbx": sb3 / sbx, f"reference, {SEEDS} seeds": sb3 / (seconds / SEEDS)},
        "Seeds per CPU-second on one core, MuJoCo and evaluation included. "
        "The reference is charged for the whole command, and the libraries only for training and "
        f"evaluating one seed. SB3 took {sb3:.0f} s.",
    )
    assert line.verdict == "pass"
    assert seconds / SEEDS <= sb3 / 8


GROWTH = """
import pathlib, sys, time, gymnasium
from rlreference import fast

def train(seeds, steps):
    envs = [gymnasium.make("InvertedDoublePendulum-v5") for _ in range(seeds)]
    rounds = {"warmup_steps": 0, "train_every": 100, "gradient_steps": 100}
    settings = fast.Settings(hidden=(32, 32), batch_size=64, **rounds)
    fast.SAC(envs, range(seeds), settings).learn(steps)

def used():  # ru_maxrss would start from the peak of the process that started this one
    status = pathlib.Path("/proc/self/status").read_text()
    return time.process_time(), int(status.split("VmHWM:")[1].split()[0])

train(1, 100)
before = used()
train(*map(int, sys.argv[1:]))
print(*(after - start for after, start in zip(used(), before)))
"""


def growth(seeds, steps):
    """CPU seconds and peak memory, beyond what loading and a first tiny run took."""
    output = subprocess.check_output([sys.executable, "-c", GROWTH, str(seeds), str(steps)], text=True)
    return [float(word) for word in output.split()]


@pytest.mark.parametrize(("seeds", "steps"), [(160, 300), (16, 3000)], ids=["10x seeds", "10x steps"])
def test_cost_grows_no_faster_than_linearly(benchmark, capsys, seeds, steps):
    base = growth(16, 300)
    larger = benchmark.pedantic(growth, (seeds, steps), rounds=1)
    ratios = {
        name: round(big / small, 1) for name, big, small in zip(("time", "memory"), larger, base, strict=True)
    }
    benchmark.extra_info.update(ratios)
    with capsys.disabled():
        print(f"\n{seeds} seeds, {steps} steps, as multiples of 16 seeds, 300 steps: {ratios}")
    # One timing varies by about a quarter.
    assert max(ratios.values()) <= 12.5
