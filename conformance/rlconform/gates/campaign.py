"""Trains a command's seeds, and keeps each finished one on disk until the command has given its answer.

After Ctrl-C or SIGTERM every process is ended, and `--out` gets the finished seeds and the step that each
other seed reached. If the command is killed, its processes end themselves. If a Dask worker is lost, the
scheduler gives its job to another.
"""

import fcntl
import hashlib
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import msgspec

from rlconform.errors import UsageError
from rlconform.gates.jobs import REFERENCE, Conditions, Job, Report, Seed, Setup, read_report, write_report
from rlconform.gates.pools import Submit
from rlconform.gates.presets import Preset

_POLL = 0.1
_PROGRESS = 2.0
_SEEDS_PER_MODEL = {"cpu": 128, "cuda": 160}
_REPLAY_ROWS_PER_MODEL = 8_000_000


@contextmanager
def resumable_folder(root: Path, *identity: object) -> Iterator[Path]:
    """The same folder for the same `identity`. It is kept if the block raises, and removed if it ends."""
    folder = root.resolve() / hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise UsageError(
            f"Cannot keep finished seeds in {root}: {error.strerror}. Use --state FOLDER."
        ) from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError("The same command is already running in this folder.") from None
        yield folder
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        root.rmdir()


def survey(subject: str, preset: Preset, conditions: Conditions, submit: Submit) -> Setup:
    """Refuses at once a run that could not work, in the place where its seeds would train."""
    with TemporaryDirectory(prefix="rlconform-", ignore_cleanup_errors=True) as folder:
        report = submit(
            Job(subject=subject, preset=preset, seeds=(), conditions=conditions), Path(folder)
        ).result()
    if report.setup is None:
        raise UsageError(report.refusal or "A job was cancelled.")
    return report.setup


class Watcher(Protocol):
    def finished(self, job: Job, report: Report, earlier: bool) -> None:
        """`earlier`: an interrupted run had finished it."""

    def stepped(self, taken: int, wanted: int) -> None:
        """Steps, over all seeds."""


class Campaign:
    def __init__(
        self,
        subject: str,
        preset: Preset,
        conditions: Conditions,
        folder: Path,
        submit: Submit,
        watcher: Watcher,
    ) -> None:
        self._subject, self._preset, self._conditions = subject, preset, conditions
        self._folder, self._submit, self._watcher = folder, submit, watcher
        self._jobs: list[Job] = []

    def train(self, groups: Sequence[tuple[str | None, Sequence[int]]]) -> list[list[Seed]]:
        """Train each group's seeds with its fault, if any. No seed is ever left out of the answer."""
        batches = [list(self._split(fault, seeds)) for fault, seeds in groups]
        jobs = [job for batch in batches for job in batch]
        self._jobs += jobs
        pending = []
        for job in jobs:
            if self._report(job).is_stale():
                shutil.rmtree(self._folder / job.name)
            if (report := self._report(job)).finished:
                self._watcher.finished(job, report, True)
            else:
                pending.append((job, self._submit(job, self._folder / job.name)))
        shown = time.monotonic()
        while pending:
            time.sleep(_POLL)
            for job, future in [entry for entry in pending if entry[1].done()]:
                pending.remove((job, future))
                self._keep(job, future.result())
            if time.monotonic() > shown + _PROGRESS:
                shown = time.monotonic()
                self._watcher.stepped(*self._steps())
        return [[seed for job in batch for seed in self._report(job).seeds] for batch in batches]

    def so_far(self) -> list[Report]:
        """The latest word from every job, finished or not."""
        return [self._report(job) for job in self._jobs]

    def _split(self, fault: str | None, seeds: Sequence[int]) -> Iterator[Job]:
        """Batches do not depend on the number of workers, so neither do the results."""
        most = 1
        if self._subject == REFERENCE:
            most = _SEEDS_PER_MODEL["cuda" if self._conditions.device.startswith("cuda") else "cpu"]
            most = max(1, min(most, _REPLAY_ROWS_PER_MODEL // self._preset.options.get("buffer_size", 1)))
        size = -(-len(seeds) // -(-len(seeds) // most))
        for first in range(0, len(seeds), size):
            batch = tuple(seeds[first : first + size])
            yield Job(
                subject=self._subject,
                preset=self._preset,
                seeds=batch,
                fault=fault,
                conditions=self._conditions,
            )

    def _keep(self, job: Job, report: Report) -> None:
        if report.refusal:
            raise UsageError(report.refusal)
        if not report.finished:
            raise UsageError("A job was cancelled. The same command resumes the run.")
        (self._folder / job.name).mkdir(exist_ok=True)
        write_report(self._folder / job.name, report)
        self._watcher.finished(job, report, False)

    def _report(self, job: Job) -> Report:
        return read_report(self._folder / job.name)

    def _steps(self) -> tuple[int, int]:
        budget = self._preset.steps
        taken = sum(
            len(job.seeds) * (budget if report.finished else min(report.steps, budget))
            for job, report in zip(self._jobs, self.so_far(), strict=True)
        )
        return taken, budget * sum(len(job.seeds) for job in self._jobs)
