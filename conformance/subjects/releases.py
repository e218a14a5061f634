"""Runs Python with another release of some packages in front of the environment's own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def release(*pins: str) -> Iterator[dict[str, str]]:
    """The environment variables under which `pins`, installed without dependencies, are imported."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/site-packages"  # by that name, a report tells a library from the user's code
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, *pins], check=True
        )
        yield {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))}
