"""What auditing a script costs, as a multiple of the script's imports, and what a long warm-up adds."""

import ast
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import median

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "tests" / "audit" / "scripts"
ROUNDS = 3
# The first optimiser imports torch's compiler, which any training pays for.
OPTIMISER = "\nimport torch; torch.optim.Adam([torch.zeros(1)])"


def usage(*arguments):
    """Of the process and of all that it waited for."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment)
    _, status, resources = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0 or (process.returncode == 1 and "audit" in arguments)
    return resources


def cpu_seconds(*arguments):
    resources = usage(*arguments)
    return resources.ru_utime + resources.ru_stime


def imports_of(script):
    statements = ast.parse(script.read_text(encoding="utf-8")).body
    return "\n".join(
        ast.unparse(each) for each in statements if isinstance(each, ast.Import | ast.ImportFrom)
    )


@pytest.mark.parametrize(
    "script",
    [ROOT / "examples" / "train_sac.py", SCRIPTS / "td3_with_classes.py", SCRIPTS / "ppo_in_subprocesses.py"],
    ids=lambda script: script.stem,
)
def test_audit_beside_the_imports(benchmark, capsys, script):
    imports, audits = [], []
    benchmark.pedantic(
        lambda: audits.append(cpu_seconds("-m", "rlconform", "audit", "--", script)),
        setup=lambda: imports.append(cpu_seconds("-c", imports_of(script) + OPTIMISER)),
        rounds=ROUNDS,
    )
    ratio = benchmark.extra_info["cpu"] = median(a / i for a, i in zip(audits, imports, strict=True))
    with capsys.disabled():
        print(f"\naudit {script.name}: {ratio:.2f} times its imports ({median(imports):.1f} s); limit 4")
    assert ratio <= 4


def test_audit_of_a_language_model(benchmark, capsys):
    script, imports, audits = Path(__file__).with_name("named_model.py"), [], []
    benchmark.pedantic(
        lambda: audits.append(usage("-m", "rlconform", "audit", "--", script)),
        setup=lambda: imports.append(cpu_seconds("-c", imports_of(script))),
        rounds=ROUNDS,
    )
    ratio = median((a.ru_utime + a.ru_stime) / i for a, i in zip(audits, imports, strict=True))
    gigabytes = max(each.ru_maxrss for each in audits) * 1024 / 1e9
    benchmark.extra_info |= {"cpu": ratio, "gigabytes": gigabytes}
    with capsys.disabled():
        print(f"\n{ratio:.2f} times its imports ({median(imports):.1f} s), and {gigabytes:.2f} GB; limits 2")
    assert ratio <= 2 and gigabytes < 2


SAC, PPO = (ROOT / "tests" / "audit" / "inputs" / "reach" / f"sized_{name}.py" for name in ("sac", "ppo"))
GROWN = {
    "batch": (SAC, "", "--batch 2560"),
    "width": (SAC, "", "--width 2560"),
    "observation": (SAC, "", "--obs 170"),
    "ensemble": (SAC, "", "--critics 10"),
    "rollout": (PPO, "8 256", "8 2560"),
}
BRIEFLY = {SAC: "--updates 40", PPO: "2"}


@cache
def costs(script, sizes):
    """CPU seconds beyond the imports and peak bytes: of a stretch of the script alone, and of its audit."""
    imports = cpu_seconds("-c", imports_of(script) + OPTIMISER)
    alone = usage(script, *sizes.split(), *BRIEFLY[script].split())
    audit = usage("-m", "rlconform", "audit", "--time-limit", "3600", "--", script, *sizes.split())
    return [(each.ru_utime + each.ru_stime - imports, each.ru_maxrss * 1024) for each in (alone, audit)]


@pytest.mark.parametrize("what", GROWN)
def test_cost_grows_no_faster_than_the_scripts(benchmark, capsys, what):
    script, *sizes = GROWN[what]
    usual, large = benchmark.pedantic(lambda: [costs(script, each) for each in sizes], rounds=1)
    own, ours = (after[0] / before[0] for before, after in zip(usual, large, strict=True))
    beyond = (large[1][1] - large[0][1]) / 1e9
    benchmark.extra_info |= {"script": own, "audit": ours, "gigabytes": beyond}
    with capsys.disabled():
        print(f"\n{what}: time grows {own:.1f}× alone, {ours:.1f}× under audit; {beyond:.2f} GB more")
    assert beyond < 2
    assert ours <= max(own, 1.25)  # where the script does not slow down, timing noise is all that is left


def test_memory_stops_growing_with_the_warm_up(benchmark, capsys, tmp_path):
    script = tmp_path / "warm_up.py"
    script.write_text(
        """
import sys, gymnasium, torch
env, policy = gymnasium.make("Pendulum-v1"), torch.nn.Linear(3, 1)
obs, _ = env.reset()
for step in range(int(sys.argv[1])):
    action = policy(torch.as_tensor(obs)).detach().numpy() if step % 3 == 0 else [0.0]
    obs, _, terminated, truncated, _ = env.step(action)
    if terminated or truncated:
        obs, _ = env.reset()
"""
    )
    one_run = (
        "import sys; from rlconform.audit.script import Plan, attempt; "
        "from rlconform.audit.command import Command; "
        "assert attempt(Plan(command=Command.parse(sys.argv[1:]), time_limit=3600)).ending == 'finished'"
    )
    short, long = benchmark.pedantic(
        lambda: [usage("-c", one_run, script, str(steps)).ru_maxrss for steps in (620_000, 1_240_000)],
        rounds=1,
    )
    benchmark.extra_info["memory"] = long / short
    with capsys.disabled():
        print(f"\na warm-up twice as long: {long / short:.2f} times the peak memory; limit 1.05")
    assert long / short <= 1.05
