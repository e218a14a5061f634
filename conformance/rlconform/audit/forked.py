"""A forked copy of the process, in which the body of a `with` block runs. The original waits for it."""

import codecs
import multiprocessing.pool
import multiprocessing.util
import os
import pickle
import queue
import random
import select
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch

from rlconform.process_groups import end_group, end_own_group, end_with, how_it_ended

_REPORT = "report.pickle"
_POLL = 0.02
_SETTLE = 0.05  # seconds for a thread that has just been started to reach its queue


class Fork:
    def __init__(self, scratch: Path) -> None:
        self._report = scratch / _REPORT

    def start(self) -> bool:
        """Returns in both processes: true in the copy."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        self._consumers = _waiting_on_queues()
        self._output, self._errors, self._original = os.pipe(), os.pipe(), os.getpid()
        state = random.getstate()  # which Python would seed afresh
        self._child = os.fork()
        if self._child:
            return False
        os.setsid()
        random.setstate(state)
        for name, number, (_, end) in (("stdout", 1, self._output), ("stderr", 2, self._errors)):
            os.dup2(end, number)
            ours = os.fdopen(number, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
            with suppress(AttributeError):  # log handlers hold on to the earlier stream
                getattr(sys, name).write, getattr(sys, name).flush = ours.write, ours.flush
            setattr(sys, name, ours)
        torch.set_num_threads(1)  # OpenMP's threads are gone, and would be waited for
        return True

    def resume(self, objects: Iterable[Any]) -> None:
        """In the copy, once it may have threads: stand in for those that a fork leaves behind."""
        end_with(self._original)
        multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
        for thread, waited_on in self._consumers:
            waited_on.not_empty._waiters.clear()  # type: ignore[attr-defined]
            threading.Thread(target=thread.run, daemon=True).start()
        for pool in objects:
            if issubclass(type(pool), ThreadPoolExecutor):
                vars(pool).update(
                    _threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=queue.SimpleQueue()
                )
            # Their workers are not protected. An error is better than waiting for them for ever.
            elif issubclass(type(pool), ProcessPoolExecutor):
                pool._broken = "Start this pool inside the `auditing` block."
            elif issubclass(type(pool), multiprocessing.pool.Pool):
                pool._state = "TERMINATE"

    def end(self, report: Callable[[], Any]) -> NoReturn:
        """In the copy: no thread, exit handler or finaliser of the block gets to run."""
        try:
            draft = self._report.with_suffix(".part")
            draft.write_bytes(pickle.dumps(report()))
            draft.rename(self._report)
            sys.stdout.flush()
            sys.stderr.flush()
        except BaseException:
            traceback.print_exc()
        finally:
            end_own_group()

    def wait(self) -> Any:
        """In the original: show what the copy prints, and return its report."""
        streams = {self._output[0]: sys.stdout, self._errors[0]: sys.stderr}
        decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in streams}
        events = select.poll()
        for number in streams:
            events.register(number, select.POLLIN)
        try:
            while True:
                ended = os.waitid(os.P_PID, self._child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                for number, _ in events.poll(0 if ended else 1000 * _POLL):
                    text = decoders[number].decode(os.read(number, 2**16))
                    print(text, end="", file=streams[number], flush=True)
                if ended:
                    break
        finally:
            end_group(self._child)
            status = os.waitstatus_to_exitcode(os.waitpid(self._child, 0)[1])
            for number in (*self._output, *self._errors):
                os.close(number)
        if not self._report.exists():
            raise ChildProcessError(f"The process that ran the `auditing` block {how_it_ended(status)}.")
        return pickle.loads(self._report.read_bytes())


def can_train() -> bool:
    """In the copy. torch refuses to, once the original has used an accelerator or started its threads."""
    if torch.cuda._is_in_bad_fork() and torch.cuda.is_available():
        return False
    # Beside a GPU a backward pass starts threads, and only a process with one thread can be confined.
    if not (trial := os.fork()):
        try:
            with torch.inference_mode(False), torch.enable_grad():
                torch.zeros(1, requires_grad=True, device="cpu").sum().backward()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(trial, 0)[1] == 0


def _waiting_on_queues() -> list[tuple[threading.Thread, queue.Queue[Any]]]:
    """Such as a TensorBoard writer's thread. Without it the queue would fill, and the block hang."""
    time.sleep(_SETTLE)
    frames, found = sys._current_frames(), []
    for thread in threading.enumerate():
        for frame, _ in traceback.walk_stack(frames[thread.ident]) if thread.ident in frames else ():
            if frame.f_code is queue.Queue.get.__code__:
                found.append((thread, frame.f_locals["self"]))
    return found
