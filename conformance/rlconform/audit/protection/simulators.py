"""Tells when an environment's own code is running: the connections that it uses are a simulator's."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rlconform.audit.patches import Patches
from rlconform.audit.protection.inherited import Lines
from rlconform.audit.protection.servers import Servers

_METHODS = ("__init__", "reset", "step", "seed", "close")


class Simulators:
    present: "Simulators | None" = None

    def __init__(self, patches: Patches, servers: Servers, lines: Lines | None) -> None:
        self._patches = patches
        self._servers = servers
        self._lines = lines
        self._trusted: set[type] = set()
        patches.set(Simulators, "present", self)

    def trust(self, task: type) -> None:
        if task not in self._trusted:
            self._trusted.add(task)
            for name in _METHODS:
                if inspect.isfunction(method := inspect.getattr_static(task, name, None)):
                    self._patches.set(task, name, _trusted(method))

    @contextmanager
    def running(self) -> Iterator[None]:
        mark = self._servers.simulating / f"{os.getpid()}-{threading.get_ident()}"
        if mark.exists():
            yield
            return
        mark.touch()
        try:
            with self._lines.restored() if self._lines else nullcontext():
                yield
        finally:
            mark.unlink()


def _trusted(method: Callable[..., Any]) -> Callable[..., Any]:
    # Holds nothing but the method, since vector environments pickle a script's classes by value.
    @functools.wraps(method)
    def trusted(*args: Any, **kwargs: Any) -> Any:
        if Simulators.present is None:
            return method(*args, **kwargs)
        with Simulators.present.running():
            return method(*args, **kwargs)

    return trusted
