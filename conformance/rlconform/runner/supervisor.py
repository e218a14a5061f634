"""Keeps a subject in a worker process, so that its hangs, exits and floods of output cost one trial each.

The subject is imported once, with one torch thread and an empty standard input. After one hang, later trials
get a sixth of the time limit, or 10 seconds, or five times the longest trial so far, whichever is most. If
three trials of an algorithm kill the worker before anything is seen, the rest are errors without being run.
The worker and its children are killed when the run ends, even if rlconform itself is killed. A child that
starts its own session escapes this.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from typing_extensions import Self

from rlconform import progress
from rlconform.adapters import LoadError, MissingLibrary
from rlconform.crashes import describe_exit, locate_in_dump
from rlconform.errors import refuse_windows, shorten
from rlconform.findings import Judgement
from rlconform.process_groups import end_group, start_worker
from rlconform.runner.in_process import blanket
from rlconform.runner.plan import Plan, PlannedTrial

DEFAULT_TIME_LIMIT = 60.0
IMPORT_ALLOWANCE = 60.0  # seconds beyond the time limit
_LIMIT_AFTER_HANG = 10.0
_DEATHS_BEFORE_GIVING_UP = 3
_WATCHDOG_GRACE = 2.0
_OUTPUT_KEPT = 4096


class _Died(Exception):
    def __init__(self, message: str, location: str, hung: bool) -> None:
        super().__init__(message)
        self.location = location
        self.hung = hung


class _Worker:
    """One worker process, in a process group of its own, with a temporary folder of its own."""

    def __init__(self, show_output: bool) -> None:
        self._show_output = show_output
        self._output = b""
        self._folder = TemporaryDirectory(prefix="rlconform-", ignore_cleanup_errors=True)
        self._stack_dump = Path(self._folder.name, "stack")
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = start_worker(
                "rlconform.runner.worker",
                theirs.fileno(),
                self._stack_dump,
                variables={"TMPDIR": self._folder.name},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)

    def ask(self, time_limit: float, **request: Any) -> dict[str, Any]:
        deadline = time.monotonic() + time_limit + _WATCHDOG_GRACE
        self._output = b""
        sources: list[Any] = [self._connection, self._pipe]
        with suppress(ConnectionError):
            self._connection.send_bytes(json.dumps({**request, "time_limit": time_limit}).encode())
        # The process is polled because its children may hold both channels open after its death.
        while self._process.poll() is None and time.monotonic() < deadline:
            ready = wait(sources, timeout=0.05)
            progress.tell()
            if self._pipe in ready and not self._read_output():
                sources.remove(self._pipe)
            if self._connection in ready:
                try:
                    return json.loads(self._connection.recv_bytes())
                except (EOFError, ConnectionError):
                    sources.remove(self._connection)
        raise self._cause_of_death(time_limit)

    def stop(self) -> None:
        end_group(self._process.pid, reaped=self._process.poll() is not None)
        self._process.wait()
        self._pipe.close()
        self._connection.close()
        self._folder.cleanup()

    def _read_output(self) -> bool:
        chunk = b""
        with suppress(BlockingIOError):
            chunk = os.read(self._pipe.fileno(), 2**20)
        self._output = (self._output + chunk)[-_OUTPUT_KEPT:]
        if self._show_output:
            sys.stderr.write(chunk.decode(errors="replace"))
        return bool(chunk)

    def _cause_of_death(self, time_limit: float) -> _Died:
        self._read_output()
        dump = self._stack_dump.read_text(errors="replace") if self._stack_dump.exists() else ""
        status = self._process.poll()
        if status is None or dump.startswith("Timeout"):
            return _Died(f"timed out after {time_limit:.3g} s", locate_in_dump(dump), hung=True)
        message = describe_exit(status, self._output.decode(errors="replace"))
        return _Died(message, locate_in_dump(dump), hung=False)


class Supervisor:
    """Runs a subject's trials in one worker, and replaces the worker when it dies."""

    plan: Plan

    def __init__(self, subject: str, time_limit: float | None = None, show_output: bool = False) -> None:
        self._subject = subject
        self._time_limit = time_limit or DEFAULT_TIME_LIMIT
        self._show_output = show_output
        self._worker: _Worker | None = None
        self._has_hung = False
        self._longest_trial = 0.0
        self._deaths: dict[str, list[_Died]] = {}
        self._alive: set[str] = set()  # algorithms of which something has been observed

    def __enter__(self) -> Self:
        refuse_windows("check", ", or pass an adapter class to `rlconform.check`")
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def run(self, step: PlannedTrial, seed: int) -> Judgement:
        deaths = self._deaths.setdefault(step.algorithm, [])
        if len(deaths) >= _DEATHS_BEFORE_GIVING_UP and step.algorithm not in self._alive:
            message = f"not run, since {len(deaths)} trials had died; the first: {deaths[0]}"
            return blanket(step.algorithm, step.clauses, "error", message, deaths[0].location)
        try:
            worker = self._worker or self._start()
            started = time.monotonic()
            reply = worker.ask(self._limit(), algorithm=step.algorithm, position=step.position, seed=seed)
        except LoadError as error:
            return blanket(step.algorithm, step.clauses, "error", str(error))
        except _Died as death:
            self._stop()
            deaths.append(death)
            self._has_hung |= death.hung
            message = f"trial {step.name}: {death}"
            return blanket(step.algorithm, step.clauses, "error", message, death.location)
        self._longest_trial = max(self._longest_trial, time.monotonic() - started)
        judgement = msgspec.convert(reply, Judgement)
        if any(finding.verdict in ("pass", "fail") for finding in judgement.findings):
            self._alive.add(step.algorithm)
        return judgement

    def _limit(self) -> float:
        """A subject that has hung once will probably hang again, and is not waited for as long."""
        if not self._has_hung:
            return self._time_limit
        return min(self._time_limit, max(_LIMIT_AFTER_HANG, self._time_limit / 6, 5 * self._longest_trial))

    def _start(self) -> _Worker:
        self._worker = _Worker(self._show_output)
        try:
            self.plan = self._load(self._worker)
        except BaseException:
            self._stop()
            raise
        return self._worker

    def _load(self, worker: _Worker) -> Plan:
        try:
            reply = worker.ask(self._time_limit + IMPORT_ALLOWANCE, subject=self._subject)
        except _Died as death:
            raise LoadError(f"While importing {self._subject}: {death}. {death.location}".strip()) from None
        if "error" in reply:
            raise (MissingLibrary if reply["missing"] else LoadError)(shorten(reply["error"]))
        return msgspec.convert(reply, Plan)

    def _stop(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None
