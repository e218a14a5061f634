"""Nothing that a block does reaches the user's files, during it or after, and the program goes on."""

import atexit
import logging
import multiprocessing
import os
import queue
import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import rlconform
from rlconform.audit import block

FILES = Path(__file__).parent / "inputs" / "files"


def on(*systems):
    return pytest.mark.parametrize("system", systems, indirect=True)


def test_database_checkpoints_and_working_folder_survive_their_programs(folder):
    names = ["block_changes_database.py", "block_enters_run_folder.py", "block_saves_afterwards.py"]
    program = "import os, runpy, sys\nfor file in sys.argv[1:]: os.chdir('/'); runpy.run_path(file)"
    command = [sys.executable, "-c", program, *(FILES / name for name in names)]
    database, place, checkpoints = subprocess.check_output(command, text=True).splitlines()
    assert database == "database changed: False"
    assert "run_1" not in place and "rlconform-" not in place
    assert checkpoints == "{'at_exit.pt': 'trained', 'in_thread.pt': 'trained'}"


@on("root", "user", "docker")
def test_block_reads_back_what_it_wrote(system, work):
    with rlconform.auditing() as audit:
        torch.save(torch.ones(3), "model.pt")
        total = torch.load("model.pt", mmap=True).sum().item()
    assert total == 3
    assert audit.results.run.notes == ("Protected from being changed or deleted: model.pt.",)


@pytest.mark.parametrize("found", [False, True])
def test_block_is_forked_after_a_search_for_a_gpu_unless_one_was_found(folder, monkeypatch, found):
    # A CUDA build of torch calls every fork bad once it has been asked for its devices.
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: found)
    with rlconform.auditing():
        process = os.getpid()
    assert (process == os.getpid()) == found


@on("root", "user", "docker", "bare")
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_what_was_opened_before_the_block_is_protected(system, folder, journal):
    buffer = np.memmap("buffer", np.uint8, "w+", shape=4)
    directory = os.open(".", os.O_RDONLY)
    with closing(sqlite3.connect("study.db", timeout=0)) as database, Path("log").open("w") as log:
        database.executescript(f"pragma journal_mode = {journal}; create table t(x); insert into t values(1)")
        log.write("before ")
        with rlconform.auditing():
            buffer[:] = 9
            with suppress(OSError):
                os.write(log.fileno(), b"noise ")
                os.unlink("log", dir_fd=directory)
            with suppress(sqlite3.OperationalError):
                database.executescript("delete from t")
            seen = Path("buffer").read_bytes(), database.execute("select x from t").fetchall()
        log.write("after")
        assert database.execute("select x from t").fetchall() == [(1,)]
    os.close(directory)
    assert Path("log").read_text() == "before after" and not buffer.any()
    if system == "root":
        assert seen == (b"\t" * 4, [])


def test_variables_outlast_the_block(folder):
    class Saver:
        def __del__(self):
            Path("saved").touch()

    log, steps, earlier = {"losses": []}, 0, torch.nn.Linear(1, 1)
    weight = earlier.weight.item()
    with rlconform.auditing():
        log["losses"].append(0.5)
        steps += 1
        earlier.weight.data += 1
        same, saver, lock = earlier, Saver(), threading.Lock()
    assert (log, steps) == ({"losses": [0.5]}, 1)
    assert same is earlier and earlier.weight.item() == weight
    with pytest.raises(rlconform.UsageError, match="`lock` did not outlast"):
        lock.acquire()
    del saver
    assert not Path("saved").exists()


def test_module_first_imported_in_the_block_does_not_run_again(folder, write, monkeypatch):
    write("open('saved', 'w').close()", "trains_on_import.py")
    monkeypatch.syspath_prepend(folder)
    with rlconform.auditing():
        import trains_on_import
    assert "first imported there" in repr(trains_on_import) and not Path("saved").exists()


def test_body_runs_once_whatever_it_begins_with(folder, capsys):
    random.seed(0)
    tracing = sys.gettrace()
    with rlconform.auditing():
        try:
            print("γ", random.random())
        finally:
            Path("saved").touch()
    assert capsys.readouterr().out == f"γ {random.random()}\n"
    assert not Path("saved").exists() and sys.gettrace() is tracing


def test_errors_keep_their_class_and_say_where_they_were_raised(folder):
    class Diverged(ArithmeticError):
        pass

    class NeedsTwo(KeyError):
        def __init__(self, first, second):
            super().__init__(first + second)

    with pytest.raises(Diverged, match=r"^nan$") as caught, rlconform.auditing():
        raise Diverged("nan")
    assert 'raise Diverged("nan")' in str(caught.value.__cause__)
    with pytest.raises(NeedsTwo, match="ab"), rlconform.auditing():
        raise NeedsTwo("a", "b")
    with pytest.raises(ChildProcessError, match="exited with 7"), rlconform.auditing():
        os._exit(7)


def test_helpers_started_before_the_block_serve_it_or_fail_at_once(work):
    def write_events():
        while text := events.get():
            Path("model.pt").write_text(text)
            events.task_done()

    events = queue.Queue(1)
    threading.Thread(target=write_events).start()
    with ThreadPoolExecutor(1) as threads, multiprocessing.get_context("fork").Pool(1) as processes:
        threads.submit(int).result()
        with rlconform.auditing():
            for text in "abc":
                events.put(text)
            events.join()
            seen = threads.submit(Path("model.pt").read_text).result()
            with pytest.raises(ValueError, match="not running"):
                processes.apply(os.remove, ["model.pt"])
        assert processes.apply(abs, [-1]) == 1
    events.put("")
    assert seen == "c"


@contextmanager
def through_a_stack():
    with ExitStack() as stack:
        yield stack.enter_context(rlconform.auditing())


@contextmanager
def through_a_generator():
    with rlconform.auditing() as audit:
        yield audit


@pytest.mark.parametrize("enter", [through_a_stack, through_a_generator, rlconform.auditing])
def test_block_without_a_process_of_its_own_refuses_writes(work, tmp_path_factory, monkeypatch, enter):
    def save_later():
        go_on.wait()
        with suppress(PermissionError):
            torch.save("noise", "model.pt")

    monkeypatch.setattr(block, "can_train", lambda: False)
    go_on, elsewhere, handlers = threading.Event(), tmp_path_factory.mktemp("own"), atexit._ncallbacks()
    with closing(sqlite3.connect(elsewhere / "db")) as database, (elsewhere / "log").open("w") as log:
        with enter() as audit:
            for write in (lambda: torch.save(1, "model.pt"), lambda: print(1, file=log, flush=True)):
                with pytest.raises(PermissionError, match="does not let audited code change"):
                    write()
            with pytest.raises(sqlite3.OperationalError, match="readonly"):
                database.execute("create table t(x)")
            atexit.register(logging.error, "an exit handler of the block ran")
            (late := threading.Thread(target=save_later)).start()
        go_on.set()
        late.join()
        database.execute("create table t(x)")
        torch.save(1, elsewhere / "model.pt")
    assert atexit._ncallbacks() == handlers and (elsewhere / "log").read_text() == ""
    assert audit.results.status == rlconform.Status.INCONCLUSIVE


def test_unprotected_block_writes_for_real(folder):
    with rlconform.auditing(protect_files=False):
        Path("log.txt").write_text("real")
    assert Path("log.txt").read_text() == "real"
