"""The process that runs one job: `python -m rlconform.gates.worker FOLDER PARENT`."""

import faulthandler
import fcntl
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import msgspec

from rlconform.adapters import LoadError
from rlconform.crashes import locate_exception
from rlconform.errors import UsageError, describe_exception
from rlconform.gates.environments import Disqualified
from rlconform.gates.faults import planted
from rlconform.gates.inspection import inspect_setup
from rlconform.gates.jobs import Job, Report, read_report, write_report
from rlconform.gates.training import Training
from rlconform.process_groups import end_own_group, worker_arguments
from rlconform.subject import Unsupported

_HEARTBEAT = 1.0
_STARTED = time.time()


def work(job: Job, folder: Path) -> Report:
    try:
        _keep_mujoco_from_logging_to_a_file()
        setup = inspect_setup(job)
        return _train(job, folder) if job.seeds else Report(setup=setup, finished=True)
    except (LoadError, UsageError) as error:
        return Report(refusal=str(error))
    except Unsupported as error:
        return Report(refusal=f"{job.subject} cannot run {job.preset.name}: {error}")


def _train(job: Job, folder: Path) -> Report:
    """Reports progress every second. Whatever the subject raises is its seeds' failure."""
    training, done = Training(job, folder), threading.Event()

    def report_progress() -> None:
        while not done.wait(_HEARTBEAT):
            write_report(folder, Report(steps=training.steps, seeds=training.seeds))

    heartbeat = threading.Thread(target=report_progress, daemon=True)
    heartbeat.start()
    failure = ""
    try:
        with planted(job.fault):
            training.run()
    except UsageError:
        raise
    except Disqualified as error:
        failure = str(error)
    except BaseException as error:
        if isinstance(error, Unsupported) and not training.steps:
            raise
        traceback.print_exc()
        failure = f"crashed: {describe_exception(error)}. {locate_exception(error)}".strip()
    finally:
        done.set()
        heartbeat.join()
    for seed in training.seeds if failure else ():
        seed.score, seed.failure = None, failure
    return Report(
        steps=training.steps, seeds=training.seeds, finished=True, started=_STARTED, sources=_sources()
    )


def _sources() -> list[str]:
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    files = [file for module in modules if isinstance(file := vars(module).get("__file__"), str)]
    packages = (Path(file).parent for file in files if file.endswith("__init__.py"))
    return [*files, *(str(source) for package in packages for source in package.glob("*.[ch]"))]


def _keep_mujoco_from_logging_to_a_file() -> None:
    with suppress(ImportError):
        import mujoco

        mujoco.set_mju_user_warning(lambda message: print(message, file=sys.stderr))


def main(folder: Path) -> None:
    with (folder / "stack").open("w") as stack:
        # A process that a killed run left behind may take a moment to go.
        fcntl.lockf(stack, fcntl.LOCK_EX)
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack)
        if not read_report(folder).finished:
            write_report(
                folder, work(msgspec.json.decode((folder / "job.json").read_bytes(), type=Job), folder)
            )
    end_own_group()  # the subject's threads and children must not hold the run up


if __name__ == "__main__":
    (folder,) = worker_arguments()
    sys.path.append(str(Path.cwd()))  # for a task named as module:ID
    main(Path(folder))
