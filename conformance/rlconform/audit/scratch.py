"""The folder that holds all that one run writes."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_REMOVE_AT_END_OF_INPUT = 'read -r _; chmod -R u+rwX "$0"; rm -rf "$0"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Removed even if this process is killed, which a confined child could not do for it."""
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="rlconform-", ignore_cleanup_errors=True)
        )
        if os.name == "posix":
            janitor = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, folder],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(janitor)
            stack.callback(janitor.kill)
        yield Path(folder).resolve()
