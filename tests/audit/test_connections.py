"""Probe data reaches no server on this machine, while simulators and the code's own workers are reached."""

import socket
import tempfile
from contextlib import suppress

import gymnasium
import pytest

import rlconform
from rlconform.audit.protection.servers import servers_named

PRELUDE = """
import ctypes, multiprocessing, os, socket, struct, subprocess, sys, gymnasium
def python(address):
    line = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    line.connect(address); line.sendall(b'data')
def native(address):
    line = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    rest = address.encode() if isinstance(address, str) else struct.pack('>H4B8x', address[1], 127, 0, 0, 1)
    if ctypes.CDLL(None).connect(line.fileno(), struct.pack('H', line.family) + rest, 2 + len(rest)):
        raise ConnectionRefusedError
    line.sendall(b'data')
def program(address):
    code = 'import socket; s = socket.socket(%d); s.connect(%r); s.send(b"data")'
    subprocess.run([sys.executable, '-S', '-c', code % (2 - isinstance(address, str), address)], check=True)
"""
CLIENTS = pytest.mark.parametrize("client", ["python", "native", "program"])


def on(*systems):
    return pytest.mark.parametrize("system", systems, indirect=True)


@pytest.fixture(params=[socket.AF_INET, socket.AF_UNIX], ids=["port", "unix"])
def server(request):
    with tempfile.TemporaryDirectory() as folder, socket.socket(request.param) as server:
        server.bind(("127.0.0.1", 0) if request.param == socket.AF_INET else f"{folder}/server.sock")
        server.listen()
        server.setblocking(False)
        yield server


def received(server):
    with suppress(BlockingIOError), server.accept()[0] as line:
        return line.recv(100, socket.MSG_DONTWAIT)
    return b""


def name_of(server):
    name = server.getsockname()
    return name if isinstance(name, str) else name[1]


@on("root", "docker")
@CLIENTS
def test_database_gets_nothing(system, server, run, client):
    result = run(PRELUDE + f"{client}({server.getsockname()!r})")
    assert result.ending == "crashed" and "--unprotected" in result.judgement.summary
    assert f"{name_of(server)}. Name a simulator with --simulator" in result.notes[0]
    assert received(server) == b""


@on("bare")
def test_without_the_kernel_python_is_still_refused(system, server, run):
    assert "does not let audited code connect" in run(PRELUDE + f"python({server.getsockname()!r})").output
    assert received(server) == b""


@on("user")
@CLIENTS
def test_environment_reaches_its_simulator(system, server, runs_cleanly, client):
    task = f"class Task(gymnasium.Env):\n    def __init__(self): {client}({server.getsockname()!r})\nTask()"
    runs_cleanly(PRELUDE + task)
    assert received(server) == b"data"


def test_named_simulator_is_reached_from_anywhere(server, runs_cleanly):
    runs_cleanly(PRELUDE + f"native({server.getsockname()!r})", simulators=servers_named([name_of(server)]))
    assert received(server) == b"data"


@pytest.mark.parametrize("name", ["0", "70000", "localhost:2000", "."])
def test_what_names_no_server_is_refused(name):
    with pytest.raises(rlconform.UsageError, match="neither a port nor a Unix socket"):
        servers_named([name])


@on("root", "docker")
def test_own_servers_and_workers_are_reached(system, runs_cleanly):
    own = """
for family, address in ((socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, 'own.sock')):
    own = socket.socket(family); own.bind(address); own.listen()
    for client in (python, native, program):
        client(own.getsockname()); assert own.accept()[0].recv(9) == b'data'
shared = multiprocessing.Manager().list()
worker = multiprocessing.Process(target=shared.append, args=(1,)); worker.start(); worker.join()
assert list(shared) == [1]
def serve(pipe):
    import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); pipe.send(2)
near, far = multiprocessing.Pipe(); multiprocessing.Process(target=serve, args=(far,)).start()
assert near.poll(30) and near.recv() == 2
"""
    assert runs_cleanly(PRELUDE + own).notes == []


def test_other_machines_are_refused_before_any_call(runs_cleanly):
    # A closed socket: were the call let through, it would fail here, with another message.
    runs_cleanly("""
        import socket, pytest
        line = socket.socket(); line.close()
        with pytest.raises(OSError, match="does not let audited code connect to tracker.invalid"):
            line.connect(("tracker.invalid", 443))
    """)


def test_trackers_are_off_even_if_the_script_asks_for_a_server(write, runs_cleanly):
    write("def init(mode=None, **settings): return mode\ndef login(): raise OSError", "wandb.py")
    write("def set_tracking_uri(uri): raise OSError", "mlflow.py")
    runs_cleanly("""
        import mlflow, wandb
        mlflow.set_tracking_uri('a server'); wandb.login()
        assert wandb.init(project='p', mode='online') == 'disabled'
    """)


def test_connection_from_before_a_block_serves_only_an_environment(server, folder):
    class Task(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, **_):
            line.sendall(b"reset ")
            return 0, {}

    with socket.socket(server.family) as line:
        line.connect(server.getsockname())
        env = Task()
        with pytest.raises(BrokenPipeError, match="opened before the block"), rlconform.auditing() as audit:
            audit.probe(env).reset()
            line.sendall(b"probe data ")
        line.sendall(b"afterwards")
        assert received(server) == b"reset afterwards"
