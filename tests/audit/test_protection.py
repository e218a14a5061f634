"""A script reads back what it wrote, and the user's files stay as they were, on each kind of system."""

import sys
import tempfile
from pathlib import Path

import pytest

from rlconform.audit.protection import mirror
from rlconform.audit.protection.commands import is_query

FILES = Path(__file__).parent / "inputs" / "files"


def on(*systems):
    return pytest.mark.parametrize("system", systems, indirect=True)


SCRIPTS = {
    "torch.save": "torch.save({'probe': 1}, 'model.pt'); assert torch.load('model.pt') == {'probe': 1}",
    "torch.jit": "torch.jit.script(torch.nn.ReLU()).save('model.pt'); torch.jit.load('model.pt')",
    "absolute path": "torch.save(2, Path('model.pt').absolute()); assert torch.load('./model.pt') == 2",
    "append through a link": """
        print('new', file=open('latest/log.txt', 'a'), flush=True)
        assert Path('runs/old/log.txt').read_text() == 'old\\nnew\\n'""",
    "write through a new link": "os.symlink('model.pt', 'best.pt'); Path('best.pt').write_text('x')",
    "numpy": """
        np.savetxt('model.pt', [1, 2]); assert np.loadtxt('model.pt').tolist() == [1, 2]
        np.savez('runs/a', x=3); assert np.load('runs/a.npz')['x'] == 3
        np.arange(2).tofile('model.pt'); np.memmap('model.pt', mode='r+')[0] = 9""",
    "atomic save": """
        with tempfile.NamedTemporaryFile('w', dir='.', delete=False) as file: file.write('new')
        os.replace(file.name, 'model.pt'); assert open('model.pt').read() == 'new'""",
    "temporary files": """
        with tempfile.TemporaryDirectory() as name: torch.save(1, name + '/a'); os.stat(name + '/a')
        with tempfile.TemporaryDirectory(dir='runs') as name: torch.save(1, name + '/a')
        assert os.listdir('runs') == ['old']""",
    "clearing": "shutil.rmtree('runs'); os.makedirs('runs/new'); assert os.listdir('runs') == ['new']",
    "numbering runs": "os.mkdir('runs/1'); assert sorted(glob.glob('runs/*')) == ['runs/1', 'runs/old']",
    "working in a new folder": """
        os.makedirs('out/1'); os.chdir('out/1'); torch.save(3, 'a.pt')
        assert torch.load('../../model.pt')['trained'] and torch.load(os.getcwd() + '/a.pt') == 3""",
    "logging and archives": """
        logging.getLogger().addHandler(logging.FileHandler('runs/old/log.txt', 'w')); logging.error('x')
        shutil.make_archive('backup', 'gztar', 'runs'); zipfile.ZipFile('model.pt', 'w').close()""",
    "sqlite": "sqlite3.connect('study.db').execute('create table trials (x)')",
    "hdf5": """
        import h5py
        with h5py.File('model.pt', 'w') as file: file['x'] = 4
        assert h5py.File('model.pt')['x'][()] == 4""",
    "other programs": """
        assert os.system('rm -rf runs; echo new > model.pt') == 0
        subprocess.run(['mv', 'model.pt', 'x'], check=True)
        assert Path('x').read_text() == 'new\\n' and not os.path.exists('runs')""",
    "native code": "assert ctypes.CDLL(None).unlink(b'model.pt') == 0 and not os.path.exists('model.pt')",
    "mapped": "torch.save(torch.ones(2), 'model.pt'); assert torch.load('model.pt', mmap=True).sum() == 2",
    "safetensors": """
        import safetensors, safetensors.torch
        safetensors.torch.save_file({'w': torch.ones(2)}, 'model.pt')
        assert safetensors.safe_open('model.pt', 'pt').get_tensor('w').sum() == 2""",
    "beside the script, at home and above": """
        for folder in (Path(__file__).resolve().parent / 'runs', Path.home(), Path('..')):
            torch.save(4, folder / 'audited.pt'); assert torch.load(folder / 'audited.pt') == 4""",
    "a pool of workers": "p = multiprocessing.Pool(1); assert p.map(abs, [-1]) == [1]; os._exit(0)",
    "spawned process": """
        saver = multiprocessing.get_context('spawn').Process(target=torch.save, args=(5, 'model.pt'))
        saver.start(); saver.join(); assert torch.load('model.pt') == 5""",
}
IMPORTS = """
import ctypes, glob, io, logging, multiprocessing, os, shutil, sqlite3, subprocess, sys, tempfile, zipfile
from pathlib import Path
import numpy as np, pytest, torch
"""


def script(name):
    return IMPORTS + SCRIPTS[name].replace("\n        ", "\n")


@on("root", "docker")
@pytest.mark.parametrize("name", SCRIPTS)
def test_script_sees_its_changes_and_the_user_does_not(system, work, runs_cleanly, monkeypatch, name):
    monkeypatch.setenv("HOME", str(work / "runs" / "old"))
    runs_cleanly(script(name))
    assert not (work.parent / "audited.pt").exists()


@on("docker")
@pytest.mark.parametrize("name", ["torch.save", "append through a link", "clearing", "safetensors", "hdf5"])
def test_files_too_large_to_copy_at_once_are_copied_when_changed(
    system, work, runs_cleanly, monkeypatch, name
):
    monkeypatch.setattr(mirror, "_FIRST_ENTRIES", 0)
    runs_cleanly(script(name) + "\nassert len(list(os.walk('runs'))) == 2")


@on("root", "user", "docker")
def test_reads_are_those_of_plain_python(system, folder, runs_cleanly):
    source = (FILES / "reads_back_wrongly.py").read_text()
    runs_cleanly(source, "prepare", protected=False)
    assert runs_cleanly(source).output == "tensor([1.])\ntensor([1.])\nkept\n[(1,)]\n"
    assert runs_cleanly("import torch; print(torch.load('old.pt'))").output == "tensor([0.])\n"
    assert sorted(path.name for path in folder.iterdir()) == ["data", "old.pt", "runs.db", "train.py"]


SHUFFLING = """
import random
random.seed(0)
names = ["a", "b", "d", "d/a", "d/e", "d/e/a", "n"]
operations = [
    lambda path, _: path.write_text(path.name),
    lambda path, _: path.open("ab", buffering=0).write(b"+"),
    lambda path, _: path.touch(exist_ok=False),
    lambda path, _: path.mkdir(),
    lambda path, _: path.unlink(),
    lambda path, _: path.rmdir(),
    lambda path, _: shutil.rmtree(path),
    lambda path, other: path.replace(other) if path.is_file() else None,
    shutil.copy2,
]
for tree in sorted(Path().glob("tree*")):
    for _ in range(8):
        try:
            random.choice(operations)(tree / random.choice(names), tree / random.choice(names))
        except OSError as error:
            print(error.errno, end=" ")
    print([(str(path), path.is_file() and path.read_text()) for path in sorted(tree.rglob("*"))])
"""


@on("root", "user", "docker")
def test_random_changes_end_as_they_do_unprotected(system, folder, runs_cleanly):
    for number in range(60):
        (folder / f"tree{number}/d/e").mkdir(parents=True)
        for name in ("a", "d/a", "d/e/a"):
            (folder / f"tree{number}" / name).write_text(name)
    protected = runs_cleanly(IMPORTS + SHUFFLING).output  # first: a leak would change the second run
    assert protected == runs_cleanly(IMPORTS + SHUFFLING, protected=False).output


@on("root", "user", "docker")
def test_notes_say_what_was_held_back(system, work, runs_cleanly):
    result = runs_cleanly(
        IMPORTS + "torch.save(1, 'model.pt'); open('new.txt', 'w'); os.system('rm -r runs')"
    )
    assert result.notes == ["Protected from being changed or deleted: model.pt, runs."]


@on("root", "user", "docker")
def test_shared_memory_is_no_exception(system, folder, runs_cleanly):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as checkpoint:
        runs_cleanly(
            IMPORTS + f"os.system('echo noise > {checkpoint.name}')\n" + SCRIPTS["a pool of workers"]
        )
        assert checkpoint.read() == b""


@on("root", "user")
def test_absolute_paths_lead_into_the_view(system, work, runs_cleanly):
    runs_cleanly(IMPORTS + f"torch.save(7, '{work}/model.pt'); assert torch.load('model.pt') == 7")


@on("docker")
def test_without_a_view_absolute_paths_are_refused_and_never_stale(system, work, run, runs_cleanly):
    result = run(IMPORTS + f"torch.save(7, '{work}/model.pt')")
    assert "it can use only relative paths" in result.output
    assert "--unprotected" in result.judgement.summary
    runs_cleanly(IMPORTS + f"assert ctypes.CDLL(None).unlink(b'{work}/model.pt') == -1")
    result = run(IMPORTS + f"torch.save(7, 'model.pt'); torch.load('{work}/model.pt', mmap=True)")
    assert "the original of a file that it has changed" in result.output


@on("docker")
def test_without_a_view_paths_in_the_command_lead_to_the_copy(system, work, runs_cleanly):
    source = IMPORTS + "torch.save(7, sys.argv[1][6:] + '/a'); assert torch.load('runs/a') == 7"
    runs_cleanly(source, f"--out={work}/runs")


@on("bare")
def test_without_the_kernel_every_write_is_refused(system, work, runs_cleanly):
    result = runs_cleanly(
        IMPORTS
        + """
import h5py, safetensors.torch
for write in (
    lambda: open('model.pt', 'w'), lambda: io.FileIO('new', 'w'), lambda: shutil.rmtree('runs'),
    lambda: torch.save(1, 'model.pt'), lambda: sqlite3.dbapi2.connect('study.db'), lambda: os.mkdir('a'),
    lambda: safetensors.torch.save_file({}, 'model.pt'), lambda: h5py.File('model.pt', mode='w'),
):
    with pytest.raises(PermissionError, match='neither a mount namespace nor a sandbox'):
        write()
with tempfile.TemporaryDirectory() as name: torch.save(1, name + '/a')
os.makedirs('runs', exist_ok=True); os.system('rm -r runs')
"""
    )
    assert result.notes == ["Skipped the command `rm -r runs`: it could have changed your files."]


def test_script_cannot_replace_itself_with_another_program(run):
    assert "audit that instead" in run("import os; os.execlp('true', 'true')").output


def test_unprotected_script_writes_for_real(folder, runs_cleanly):
    runs_cleanly("open('log.txt', 'w').write('real')", protected=False)
    assert (folder / "log.txt").read_text() == "real"


@pytest.mark.parametrize(
    ("command", "harmless"),
    [
        (["git", "rev-parse", "HEAD"], True),
        ("/usr/bin/uname -p", True),
        ([sys.executable, "-c", "import glfw"], True),
        (["git", "clean", "-fd"], False),
        ("git diff > changes.patch", False),
        ("uname; rm x", False),
        ([sys.executable, "train.py"], False),
    ],
)
def test_only_queries_are_run(command, harmless):
    assert is_query(command) == harmless
