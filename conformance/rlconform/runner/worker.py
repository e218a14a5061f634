"""The process that imports the subject and runs the trials that its supervisor asks for."""

import faulthandler
import gc
import json
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rlconform import adapters
from rlconform.process_groups import end_own_group, worker_arguments
from rlconform.runner.in_process import run_trial, trials_for
from rlconform.runner.plan import plan_for
from rlconform.subject import Adapter


def serve(connection: Connection, stack_dump: Path) -> None:
    """Answer one request to load a subject, and then requests to run a trial, until killed."""
    with stack_dump.open("w") as dump:
        faulthandler.enable(dump)
        adapter = None
        while True:
            request = json.loads(connection.recv_bytes())
            # This watchdog needs no interpreter lock, so it also ends a hang inside compiled code.
            faulthandler.dump_traceback_later(request["time_limit"], exit=True, file=dump)
            if adapter is None:
                adapter, reply = _load(request["subject"])
            else:
                algorithm = request["algorithm"]
                trial = trials_for(algorithm)[request["position"]]
                reply = asdict(run_trial(trial, adapter, algorithm, request["seed"]))
            faulthandler.cancel_dump_traceback_later()
            connection.send_bytes(json.dumps(reply, default=lambda scalar: scalar.item()).encode())


def _load(subject: str) -> tuple[type[Adapter] | None, dict[str, Any]]:
    # What imports create lives for ever, so looking for garbage in it is wasted time.
    gc.disable()
    try:
        adapter = adapters.load(subject)
    except adapters.LoadError as error:
        return None, {"error": str(error), "missing": isinstance(error, adapters.MissingLibrary)}
    plan = plan_for(adapter)
    gc.freeze()
    gc.enable()
    return adapter, asdict(plan)


if __name__ == "__main__":
    descriptor, stack_dump = worker_arguments()
    try:
        serve(Connection(int(descriptor)), Path(stack_dump))
    except (EOFError, BrokenPipeError):
        end_own_group()
