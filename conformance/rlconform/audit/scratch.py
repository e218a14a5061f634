"""The folder that holds all that one run writes."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Neither follows a link, and many here lead to the user's files. Some Pythons' own clean-up does.
_REMOVE_AFTER_INPUT = 'read -r _; command -p chmod -R u+rwX "$0"; command -p rm -rf "$0"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Removed even if this process is killed, which a confined child could not do for it."""
    if os.name != "posix":
        with tempfile.TemporaryDirectory(prefix="rlconform-", ignore_cleanup_errors=True) as name:
            yield Path(name).resolve()
        return
    folder = Path(tempfile.mkdtemp(prefix="rlconform-")).resolve()
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_AFTER_INPUT, folder],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield folder
    finally:
        janitor.communicate(b"\n")
