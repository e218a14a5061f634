"""Runs one job in a process of its own, so that a crash, an exit or a hang costs only that job."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from rlconform.crashes import describe_exit, locate_in_dump
from rlconform.gates.jobs import Job, Report, Seed, read_report, write_report
from rlconform.process_groups import end_group, start_worker

_POLL = 0.5
_START_ALLOWANCE = 60.0  # seconds beyond the time limit, for imports
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)


def run_job(job: Job, folder: Path, working_folder: Path | None, cancelled: Callable[[], bool]) -> Report:
    """The job's last report, which is unfinished only if it was cancelled or refused.

    A process killed from outside may be no fault of the subject's, so it gets a second try.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.json").write_bytes(msgspec.json.encode(job))
    for _ in range(2):
        status, failure = _attempt(job, folder, working_folder, cancelled)
        report = read_report(folder)
        if report.finished or report.refusal or cancelled():
            return report
        if not (folder / "stack").exists():
            return Report(refusal="A job's process could not start; --show-output shows why.")
        if not job.seeds:
            return Report(refusal=f"While loading, {job.subject} {failure}")
        if status not in _KILLED_FROM_OUTSIDE:
            break
    report.seeds = report.seeds or [Seed(seed=seed) for seed in job.seeds]
    for seed in report.seeds:
        seed.score, seed.failure = None, failure
    report.finished = True
    write_report(folder, report)
    return report


def _attempt(
    job: Job, folder: Path, working_folder: Path | None, cancelled: Callable[[], bool]
) -> tuple[int | None, str]:
    """The exit status, or None after a hang, and what to say if the job did not finish."""
    output = sys.stderr if job.conditions.show_output else subprocess.DEVNULL
    earlier = read_report(folder)
    if earlier.refusal:
        write_report(folder, Report())
    process = start_worker("rlconform.gates.worker", folder, stdout=output, stderr=output, cwd=working_folder)
    limit, status = job.conditions.time_limit, None
    steps, deadline = earlier.steps, time.monotonic() + limit + _START_ALLOWANCE
    try:
        while (status := process.poll()) is None and not cancelled():
            if (reached := read_report(folder).steps) != steps:
                steps, deadline = reached, time.monotonic() + limit
            elif time.monotonic() > deadline:
                process.send_signal(signal.SIGUSR1)  # it writes its stack
                time.sleep(_POLL)
                break
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL)
    finally:
        end_group(process.pid, reaped=process.poll() is not None)
        process.wait()
    stack = folder / "stack"
    place = locate_in_dump(stack.read_text(errors="replace")) if stack.exists() else ""
    cause = f"hung: no step in {limit:g} s" if status is None else f"crashed: {describe_exit(status, '')}"
    return status, f"{cause}. {place}".strip()
