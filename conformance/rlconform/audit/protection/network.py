"""Keeps probe data out of databases, experiment trackers, buckets and model hubs.

Weights & Biases, MLflow, Comet, Neptune, ClearML, SwanLab and the Hugging Face Hub are set to their offline
or disabled mode. A refused connection to this machine raises `ConnectionRefusedError`, and gets a note.
"""

import errno
import os
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rlconform.audit.patches import Patches
from rlconform.audit.protection.servers import Server, Servers, is_this_machine, spelt

# With these, the trackers carry on quietly instead of failing on the refused connection.
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_TRACKING_URI": "",
    "HF_HUB_OFFLINE": "1",
}


def turn_trackers_off(patches: Patches) -> None:
    for name, value in _TRACKERS_OFF.items():
        patches.set_variable(name, value)

    # What the code says outranks the variables.
    def disable_wandb(wandb: Any) -> None:
        patches.wrap(
            wandb, "init", lambda init, *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"})
        )
        patches.wrap(wandb, "login", lambda *_, **__: True)

    patches.when_imported("wandb", disable_wandb)
    patches.when_imported(
        "mlflow", lambda mlflow: patches.wrap(mlflow, "set_tracking_uri", lambda *_, **__: None)
    )


def refuse_connections(patches: Patches, servers: Servers, advice: str) -> None:
    """Those that Python makes, on any system, and in words that the kernel's refusal lacks."""
    bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def bind(original: Callable[..., None], connection: socket.socket, address: Any) -> None:
        original(connection, address)
        bound.add(connection)

    def own() -> list[Server]:
        names = [connection.getsockname() for connection in list(bound) if connection.fileno() >= 0]
        return [name[1] if isinstance(name, tuple) else spelt(os.fsdecode(name)) for name in names]

    def refusal(connection: socket.socket, address: Any) -> OSError | None:
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            address = (os.fsdecode(address[0]), address[1])
        elif connection.family == getattr(socket, "AF_UNIX", None):
            address = os.fsdecode(address)
        else:
            return None
        if servers.permit(address, own()):
            return None
        reason = f"rlconform does not let audited code connect to {spelt(address)}"
        if isinstance(address, str) or is_this_machine(address[0]):
            return ConnectionRefusedError(errno.ECONNREFUSED, f"{reason}. {advice}")
        return OSError(errno.ENETUNREACH, reason)

    def connect(original: Callable[..., Any], connection: socket.socket, address: Any) -> Any:
        if error := refusal(connection, address):
            raise error
        return original(connection, address)

    def connect_ex(original: Callable[..., int], connection: socket.socket, address: Any) -> int | None:
        error = refusal(connection, address)
        return error.errno if error else original(connection, address)

    def sendto(original: Callable[..., int], connection: socket.socket, data: Any, *rest: Any) -> int:
        with suppress(IndexError):
            if refusal(connection, rest[-1]):
                return len(data)  # lost, as a datagram may be
        return original(connection, data, *rest)

    for method in (bind, connect, connect_ex, sendto):
        patches.wrap(socket.socket, method.__name__, method)
