"""What `rlconform check sb3` costs, as multiples of importing SB3 and building an optimiser."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from statistics import median

import psutil
import pytest

# The first optimiser imports torch's compiler, which any training pays for.
IMPORT = ["-c", "import stable_baselines3, torch; torch.optim.Adam([torch.zeros(1)])"]
ROUNDS = 3


def cost(arguments):
    """Wall seconds, CPU seconds, and the sum of each process's peak resident memory."""
    peaks = {}
    before, started = os.times(), time.perf_counter()
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
        time.sleep(0.03)
    after = os.times()
    assert process.returncode == 0
    return {
        "wall": time.perf_counter() - started,
        "cpu": after.children_user + after.children_system - before.children_user - before.children_system,
        "memory": sum(peaks.values()),
    }


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        (["--algo", "sac"], {"cpu": 3, "memory": 1.5}),
        ([f"--algo={name}" for name in ("sac", "td3", "ddpg", "ppo")], {"cpu": 3}),
        ([], {"cpu": 8}),
    ],
    ids=["sac", "four algorithms", "all algorithms"],
)
def test_check_beside_the_import(benchmark, capsys, options, limits):
    imports, checks = [], []
    benchmark.pedantic(
        lambda: checks.append(cost(["-m", "rlconform", "check", "sb3", *options])),
        setup=lambda: imports.append(cost(IMPORT)),
        rounds=ROUNDS,
    )
    ratios = {
        name: round(median(check[name] / base[name] for check, base in zip(checks, imports, strict=True)), 2)
        for name in checks[0]
    }
    benchmark.extra_info.update(ratios)
    with capsys.disabled():
        print(f"\ncheck sb3 {' '.join(options)}: {ratios} times the import; limits {limits}")
    assert all(ratios[name] <= limit for name, limit in limits.items()), ratios
