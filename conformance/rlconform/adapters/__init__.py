"""Finds an adapter by name. Each built-in one is imported, with its library, only when asked for."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from rlconform.errors import UsageError, describe_exception, unknown
from rlconform.spec import ALGORITHMS
from rlconform.subject import Adapter

# Each name is a module of this package with a class called `Agent`, and how to get its library.
BUILT_IN = {
    "reference": "pip install rlconform",
    "sb3": "pip install 'rlconform[sb3]'",
    "sb3-contrib": "pip install sb3-contrib",
    "garage": "tox run -e garage",
    "rllib": "tox run -e rllib",
    "imitation": "tox run -e imitation",
    "schola": "put Schola's Resources/python on PYTHONPATH",
    "tianshou": "pip install 'rlconform[tianshou]'",
    "torchrl": "pip install 'rlconform[torchrl]'",
    "skrl": "pip install 'rlconform[skrl]'",
    "d3rlpy": "pip install 'rlconform[d3rlpy]'",
    "pfrl": "tox run -e pfrl",
    "rsl-rl": "pip install rsl-rl-lib",
}

_ARGUMENTS = {
    "__init__": "make_env config",
    "learn": "steps",
    "act": "obs",
    "parameters": "",
    "update": "batch",
    "save": "folder",
    "load": "folder",
    "to": "target",
    "stats": "",
}


class LoadError(UsageError):
    """A subject could not be loaded. The text is one line that says why."""


class MissingLibrary(LoadError):
    """The adapter exists, and the library that it drives is not installed."""


def load(subject: str) -> type[Adapter]:
    """The adapter class for a built-in name, `module:attr` or `file.py:attr`."""
    if subject.lower() in BUILT_IN:
        return _built_in(subject.lower())
    source, colon, attribute = subject.rpartition(":")
    if not (colon and source and attribute.isidentifier()):
        if subject.rstrip(":").endswith(".py"):
            raise LoadError(f"Name the adapter class too, as in {subject.rstrip(':')}:MyAdapter")
        raise _unknown("subject", subject, [*BUILT_IN, "MODULE:CLASS", "FILE.py:CLASS"])
    try:
        module = _import_file(Path(source).expanduser()) if source.endswith(".py") else _import_module(source)
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(f"Importing {source} raised {describe_exception(error)}") from error
    if not hasattr(module, attribute):
        classes = [
            name
            for name, value in vars(module).items()
            if isinstance(value, type) and hasattr(value, "learn")
        ]
        raise _unknown("adapter", attribute, classes) if classes else LoadError(f"{source} has no adapter.")
    return validate(getattr(module, attribute))


def validate(adapter: object) -> type[Adapter]:
    """`adapter`, if it has the members that every adapter needs."""
    if not isinstance(adapter, type):
        raise LoadError(f"An adapter is a class, and this is a {type(adapter).__name__}")
    name, algorithms = adapter.__name__, getattr(adapter, "algorithms", None)
    if not isinstance(algorithms, tuple | list) or not algorithms:
        raise LoadError(f'{name}.algorithms must be a tuple such as ("sac",), not {algorithms!r}')
    for algorithm in algorithms:
        if algorithm not in ALGORITHMS:
            raise _unknown(f"entry of {name}.algorithms", str(algorithm), ALGORITHMS)
    if not callable(getattr(adapter, "learn", None)):
        raise LoadError(f"{name} has no learn(steps) method")
    for member, arguments in _ARGUMENTS.items():
        if inspect.isfunction(method := inspect.getattr_static(adapter, member, None)):
            try:
                inspect.signature(method, follow_wrapped=False).bind(adapter, *arguments.split())
            except TypeError:
                raise LoadError(
                    f"{name}.{member} must take ({', '.join(['self', *arguments.split()])})"
                ) from None
    return adapter


def versions(adapter: type[Adapter]) -> dict[str, str]:
    """What the adapter declares about its library, which comes first. Empty if it declares nothing."""
    return {str(name): str(version) for name, version in getattr(adapter, "versions", {}).items()}


def _built_in(name: str) -> type[Adapter]:
    try:
        return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").Agent
    except ModuleNotFoundError as error:
        message = f"{name} needs the module {error.name!r}, which is not installed: {BUILT_IN[name]}"
        raise MissingLibrary(message) from error
    except Exception as error:
        raise LoadError(f"Importing {name} raised {describe_exception(error)}") from error


def _import_module(name: str) -> ModuleType:
    # A console script lacks the working folder on its path, where `python -m` has it.
    _add_to_path(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        neighbours = [str(file) for file in path.parent.glob("*.py")]
        raise _unknown("file", str(path), neighbours) if neighbours else LoadError(f"No such file: {path}")
    path = path.resolve()
    # Its own name lets pickle and its siblings find it, unless another module has that name.
    name = path.stem
    taken = name in sys.modules or (name.isidentifier() and importlib.util.find_spec(name) is not None)
    if taken:
        name = f"_rlconform_subject_{name}"
    _add_to_path(path.parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader, "a .py file always has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _add_to_path(folder: Path) -> None:
    # Last, so that an adapter named after its library does not hide the library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _unknown(kind: str, name: str, valid: Iterable[str]) -> LoadError:
    return LoadError(str(unknown(kind, name, valid)))
