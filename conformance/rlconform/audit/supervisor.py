"""Runs a plan in a process group of its own, which never outlives the call."""

import multiprocessing
import os
import pickle
import sys
import time
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rlconform import progress
from rlconform.audit import child
from rlconform.audit.child import Attempt, Plan
from rlconform.audit.language.hub import answer_requests
from rlconform.audit.protection import Options, Protection, mirror
from rlconform.audit.protection.gate import gate
from rlconform.audit.scratch import scratch_folder
from rlconform.evidence.torch_internals import import_compiler
from rlconform.findings import Judgement
from rlconform.process_groups import end_group, how_it_ended

_KEPT_OUTPUT = 16_000  # bytes
_TIME_TO_JUDGE = 120.0
_POLL = 0.02
_OPTIONS = Options(unprotected="--unprotected", simulator="--simulator PORT")


def attempt(plan: Plan) -> Attempt:
    # Forking lets every run share one import of torch, but is only safe on Linux.
    forks = sys.platform == "linux" and plan.conditions.devices != "kept"  # nor may CUDA survive it
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    if forks:
        import_compiler()
    reader, writer = context.Pipe(duplex=False)
    with scratch_folder() as scratch, reader, writer:
        protection = Protection(scratch, plan.simulators, _OPTIONS) if plan.protected else None
        with gate(protection.servers) if protection else nullcontext() as line:
            arguments = (plan, scratch, writer, protection, line, os.getpid())
            process = context.Process(target=child.run, args=arguments, name="MainProcess")
            process.start()
            try:
                output, hung = _follow(process, reader, scratch, plan.time_limit)
            finally:
                end_group(process.pid, reaped=not process.is_alive())
                process.join()
        report = scratch / child.ATTEMPT_FILE
        if report.exists():
            result = pickle.loads(report.read_bytes())
        elif (scratch / child.JUDGING_FILE).exists():
            cause = (
                "judging outlasted the time limit, which --time-limit raises" if hung else "its process died"
            )
            result = _unreported("broke", f"rlconform itself failed: {cause}. Please report this")
        elif hung:
            result = _unreported("timed out", "The time limit ran out in native code. --time-limit raises it")
        else:
            result = _unreported("crashed", f"The script's process {how_it_ended(process.exitcode)}")
    result.conditions = plan.conditions
    result.output = output.decode(errors="replace").replace(str(scratch / mirror.FOLDER), "")
    return result


def _follow(process: Any, reader: Connection, scratch: Path, time_limit: float) -> tuple[bytes, bool]:
    """Wait for the process, keeping the end of its output. Also says whether it had to be given up."""
    deadline = time.monotonic() + time_limit + 3 * child.PATIENCE
    output = b""
    while True:
        alive = process.is_alive()
        if reader.poll(_POLL if alive else 0):
            output = (output + os.read(reader.fileno(), 2**16))[-_KEPT_OUTPUT:]
        if not alive:
            return output, False
        answer_requests(scratch)
        if progress.is_shown():
            with suppress(FileNotFoundError):
                progress.tell((scratch / child.PROGRESS_FILE).read_text())
        late = time.monotonic() - deadline
        if late > _TIME_TO_JUDGE or (late > 0 and not (scratch / child.JUDGING_FILE).exists()):
            return output, True


def _unreported(ending: child.Ending, cause: str) -> Attempt:
    return Attempt(ending=ending, judgement=Judgement(None, summary=f"{cause}.\nNothing was judged."))
