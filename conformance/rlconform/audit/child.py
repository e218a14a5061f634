"""One run of a script, from inside the process that runs it. However it ends, it leaves an `Attempt`."""

import gc
import io
import multiprocessing
import os
import pickle
import random
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NoReturn

import numpy as np
import torch

from rlconform.audit.command import Command
from rlconform.audit.experiments import Experiments
from rlconform.audit.language.hub import ask_for_models
from rlconform.audit.language.reach import advice_on
from rlconform.audit.offline import Offline
from rlconform.audit.protection import Protection
from rlconform.audit.protection.gate import Gate
from rlconform.audit.protection.servers import Server
from rlconform.audit.remainder import later_training
from rlconform.audit.session import Session
from rlconform.audit.stage import Conditions, Sightings
from rlconform.evidence.experience import Experience
from rlconform.evidence.source import is_subjects
from rlconform.findings import Judgement
from rlconform.own_errors import own_failure
from rlconform.process_groups import end_own_group, end_with

# "broke" is our own error.
Ending = Literal["stopped", "finished", "crashed", "waited", "timed out", "broke"]
Limit = Literal["absent", "never trained on", "open"]  # of rows that a time limit cut

ATTEMPT_FILE = "attempt.pickle"
JUDGING_FILE = "judging"
PROGRESS_FILE = "progress"
PATIENCE = 1.0  # seconds past the time limit for the script to reach its next step

_PASSES_TO_FIND_ENVIRONMENTS = 24
_PROGRESS_PERIOD = 0.5  # seconds
_HEADLESS = {"MPLBACKEND": "Agg", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_OWN_FOLDER = str(Path(__file__).parent.parent)


@dataclass(frozen=True, kw_only=True)
class Plan:
    command: Command
    time_limit: float
    algorithm: str | None = None
    seed: int = 0
    protected: bool = True
    simulators: frozenset[Server] = frozenset()
    conditions: Conditions = field(default_factory=Conditions)


@dataclass(kw_only=True)
class Attempt:
    ending: Ending
    judgement: Judgement
    conditions: Conditions = field(default_factory=Conditions)
    sightings: Sightings = field(default_factory=Sightings)
    notes: list[str] = field(default_factory=list)
    updates: int = 0  # optimiser steps
    needs_wider_observations: bool = False
    idle_environments: frozenset[int] = frozenset()  # they run episodes that are not trained on
    limit: Limit = "open"
    warm_up: int = 0  # steps before training began
    outran_tape: bool = False  # so nothing was judged
    needs_whole_tape: bool = False
    lacked_a_key: bool = False  # perhaps: it crashed so after a probe had ended an episode
    single_done_flag: bool = False
    offline: bool = False
    output: str = ""  # the end of what the script printed, with its traceback if it crashed


def run(
    plan: Plan,
    scratch: Path,
    output: Connection,
    protection: Protection | None,
    gate: Gate | None,
    supervisor: int,
) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    sys.stdout, sys.stderr = (
        os.fdopen(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
        for descriptor in (1, 2)
    )
    if protection:
        try:
            protection.confine(gate)
        except BaseException:
            (scratch / JUDGING_FILE).touch()  # from here on, a failure is known to be ours
            raise
        plan = replace(plan, command=plan.command.relocated(protection.relocated))
    os.environ.update(_HEADLESS)
    multiprocessing.set_start_method(None, force=True)  # our fork fixed it, and a script may choose
    gc.freeze()  # the tape sets off many collections, which need not go through torch
    torch.set_num_threads(1)
    for seed in (random.seed, np.random.seed, torch.manual_seed):  # for scripts that set none
        seed(plan.seed)
    _ScriptRun(plan, scratch, protection, supervisor).start()


class _ScriptRun:
    def __init__(self, plan: Plan, scratch: Path, protection: Protection | None, supervisor: int) -> None:
        self._plan = plan
        self._scratch = scratch
        self._process, self._supervisor = os.getpid(), supervisor
        self._overdue = self._lacked_a_key = False
        self._session = Session(
            plan.conditions,
            protection,
            stop=lambda: self._end("stopped"),
            between_steps=self._end_if_overdue,
            seed=plan.seed,
        )

    def start(self) -> NoReturn:
        end_with(self._supervisor)
        threading.Thread(target=self._keep_watch, daemon=True).start()
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_Unanswered(self)))
        with self._session:
            self._session.patches.wrap(os, "_exit", self._exit_at_once)
            Offline(self._session.patches, self._session.stage, self._plan.seed)
            if self._session.protection:
                ask_for_models(self._session.patches, self._scratch, self._session.refuse)
            Experiments(self._session, self._leave_experiment)
            try:
                self._plan.command.run(self._session.sightings.note)
                _wait_as_python_would(self._session.processes)
            except SystemExit as request:
                self._exit(request.code)
            except BaseException as error:
                if self._session.forgive_crash():
                    self._end("stopped")
                self._session.devices.note_failure(str(error))
                self._lacked_a_key = self._session.may_lack_a_key(error)
                sys.stderr.write(_traceback_of_script(error))
                self._end(
                    "crashed",
                    f"The script crashed with {type(error).__name__}{_raised_at(error)}{self._blame(error)}",
                )
            if not self._session.updates and any(process.exitcode for process in self._session.processes):
                self._end("crashed", "A process that the script started has crashed")
            self._end("finished")

    def refuse_input(self) -> NoReturn:
        self._end("waited", f"The script waits for input{_place(sys._getframe())}, and an audit gives none")

    def _leave_experiment(self) -> NoReturn:
        sightings = self._session.sightings
        sightings.left_an_experiment = True
        sightings.note(f"Only the first experiment was judged. Another begins{_place(sys._getframe())}.")
        self._end("stopped" if self._session.forgive_crash() else "finished")

    def _blame(self, error: BaseException) -> str:
        modules = [
            str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)
        ]
        blame = advice_on(error, modules).removesuffix(".")
        blame = blame or (self._session.protection.blame(error) if self._session.protection else "")
        return f". {blame}" if blame else ""

    def _exit(self, code: object) -> NoReturn:
        if code in (None, 0):
            self._end("finished")
        if not isinstance(code, int):
            print(code, file=sys.stderr)
        self._end("crashed", f"The script exited with status {code if isinstance(code, int) else 1}")

    def _exit_at_once(self, exit_process: Any, status: int) -> None:
        if os.getpid() == self._process:
            self._exit(status)
        exit_process(status)

    def _keep_watch(self) -> None:
        """Enforce the time limit, even on a script that takes no further step."""
        deadline = time.monotonic() + self._plan.time_limit
        while (left := deadline - time.monotonic()) > 0:
            with suppress(OSError):
                (self._scratch / PROGRESS_FILE).write_text(self._session.progress)
            time.sleep(min(left, _PROGRESS_PERIOD))
        self._overdue = True
        time.sleep(PATIENCE)
        self._end_if_overdue()

    def _end_if_overdue(self) -> None:
        if self._overdue:
            place = _place(sys._current_frames().get(threading.main_thread().ident or 0))
            self._end("timed out", f"The time limit ran out{place}. --time-limit raises it")

    def _end(self, ending: Ending, cause: str = "") -> NoReturn:
        """Judge, and kill the process group: no `except`, `finally` or exit handler of the script runs."""
        try:  # several threads or forked processes may get here; the first one reports
            (self._scratch / JUDGING_FILE).touch(exist_ok=False)
        except FileExistsError:
            while True:
                time.sleep(1)
        try:
            draft = self._scratch / f"{ATTEMPT_FILE}.part"
            draft.write_bytes(pickle.dumps(self._attempt(ending, cause)))
            draft.rename(self._scratch / ATTEMPT_FILE)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            end_own_group()

    def _attempt(self, ending: Ending, cause: str) -> Attempt:
        session = self._session
        warnings.simplefilter("ignore")  # the script may have turned them into errors
        result = Attempt(
            ending=ending,
            judgement=Judgement(None),
            sightings=session.sightings,
            notes=session.notes(),
            updates=session.updates,
            lacked_a_key=self._lacked_a_key,
            single_done_flag=session.recorder.recording.log.single_done_flag,
            offline=session.recorder.recording.log.offline,
            outran_tape=session.recorder.recording.outran_tape,
        )
        if self._plan.conditions.rehearsal or result.outran_tape:
            return result
        try:
            result.judgement = judgement = session.judge(self._plan.algorithm, interrupted=bool(cause))
            self._guide_reruns(result)
            script = sys._current_frames().get(threading.main_thread().ident or 0)
            untold = judgement.algorithm and not result.sightings.left_an_experiment
            if untold and (later := later_training(script, vars(sys.modules["__main__"]))):
                result.notes.append(
                    f"Only the first experiment was judged. Another seems to begin at {later}."
                )
        except BaseException as error:
            traceback.print_exception(error.__cause__ or error, file=sys.__stderr__)
            result.ending, result.judgement = "broke", Judgement(None, summary=f"{own_failure(error)}.")
            return result
        if cause:
            judged = "What came before was judged" if judgement.algorithm else "Nothing was judged"
            lines = [
                f"{cause}.",
                judgement.summary if judgement.cut_short else "",
                f"{judged}; it had taken {session.progress}.",
            ]
            judgement.cut_short = f"{cause[0].lower()}{cause[1:]}"
            judgement.summary = "\n".join(filter(None, lines))
        return result

    def _guide_reruns(self, result: Attempt) -> None:
        recording, budget = self._session.recorder.recording, self._session.at_own_limit
        experience = Experience.of(recording.log)
        cut = experience.truncated & ~experience.terminated & (experience.reset_obs >= 0)
        if not budget:
            trained = experience.env[recording.trained_steps(experience, _PASSES_TO_FIND_ENVIRONMENTS)]
            if trained.size:
                running = experience.env[experience.reset_obs >= 0]
                result.idle_environments = frozenset(map(int, np.setdiff1d(running, trained)))
            result.needs_wider_observations = recording.needs_wider_observations(experience)
            result.needs_whole_tape = recording.keeps_graphs
            result.warm_up = min((each.steps_before for each in recording.backwards), default=0)
        if not cut.any() and (not budget or budget.limits.absent or result.ending == "finished"):
            result.limit = "absent"
        elif budget and budget.complete and not cut[recording.trained_steps(experience)].any():
            result.limit = "never trained on"


class _Unanswered(io.RawIOBase):
    """Standard input. A plain end of file would send `while not input()` round for ever."""

    def __init__(self, run: _ScriptRun) -> None:
        self._run = run

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, _: Any) -> int:
        if threading.current_thread() is not threading.main_thread():
            threading.Event().wait()  # a listener for key presses, which training does not wait for
        self._run.refuse_input()


def _wait_as_python_would(processes: list[BaseProcess]) -> None:
    workers: list[threading.Thread | BaseProcess] = [*threading.enumerate(), *processes]
    for worker in workers:
        if not worker.daemon and worker is not threading.current_thread():
            worker.join()


def _is_machinery(file: str) -> bool:
    return file.startswith((_OWN_FOLDER, "<frozen "))


def _traceback_of_script(error: BaseException) -> str:
    """As Python would print it. The audit's frames are left in only where the error may be the audit's."""
    report = traceback.TracebackException.from_exception(error)
    frames, innermost = report.stack, traceback.StackSummary()
    while frames and _is_machinery(frames[-1].filename):
        innermost.insert(0, frames.pop())
    frames[:] = [frame for frame in frames if not _is_machinery(frame.filename)]
    if frames and not isinstance(error, ImportError | OSError | SyntaxError):
        frames += innermost
    return "".join(report.format())


def _raised_at(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return _place(frames[-1])


def _place(frame: FrameType | None) -> str:
    """The innermost line that is not part of Python or of an installed package."""
    while frame:
        file = frame.f_code.co_filename
        if is_subjects(file) and not (_is_machinery(file) or file.startswith((sys.prefix, sys.base_prefix))):
            return f" at {Path(file).name}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
