"""Gets a named model's configuration and tokenizer to a script that may not go online.

The script asks through a file. The auditing process then runs this module, which fetches as the script would.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from rlconform.audit.patches import Patches

_FOLDER = "hub"
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
_LONGEST_FETCH = 60.0  # seconds
_POLL = 0.02


def ask_for_models(patches: Patches, scratch: Path, refuse: Callable[[str], None]) -> None:
    @cache
    def folder_of(name: str, revision: str | None, token: str | bool | None) -> Path:
        folder = scratch / _FOLDER / uuid.uuid4().hex
        folder.mkdir(parents=True)
        (folder / "draft").write_text(json.dumps({"repo_id": name, "revision": revision, "token": token}))
        (folder / "draft").rename(folder / "asked")
        while not (folder / "answer").exists():
            time.sleep(_POLL)
        return folder

    def from_folder(find: Callable[..., Any], path_or_repo_id: Any, *args: Any, **options: Any) -> Any:
        name, wanted = (
            str(path_or_repo_id or "."),
            args[0] if args else options.get("filenames") or options["filename"],
        )
        small = all(
            any(map(Path(file).match, _SMALL_FILES))
            for file in ([wanted] if isinstance(wanted, str) else wanted)
        )
        if not small or Path(name).is_absolute() or Path(name).exists():
            return find(path_or_repo_id, *args, **options)
        folder = folder_of(name, options.get("revision"), options.get("token"))
        reason = (folder / "answer").read_text()
        try:  # where the hub cannot be reached, the cache may still hold enough
            return find(name if reason else str(folder / "files"), *args, **options)
        except OSError:
            if reason:
                refuse(f"The configuration of {name} could not be had, as a folder or from the hub: {reason}")
            raise

    def patch(module: Any) -> None:
        for name in ("cached_file", "cached_files"):
            patches.wrap(module, name, from_folder)

    patches.when_imported("transformers.utils.hub", patch)


def answer_requests(scratch: Path) -> None:
    for asked in (scratch / _FOLDER).glob("*/asked"):
        request = asked.read_text()
        asked.unlink()
        command = [sys.executable, "-m", __name__, str(asked.with_name("files"))]
        environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        try:
            done = subprocess.run(
                command,
                input=request,
                capture_output=True,
                text=True,
                env=environment,
                timeout=_LONGEST_FETCH,
                check=False,
            )
            reason = (done.stdout.strip() or "the download failed") * bool(done.returncode)
        except subprocess.TimeoutExpired:
            reason = f"the hub did not answer in {_LONGEST_FETCH:g} seconds"
        asked.with_name("draft").write_text(reason)
        asked.with_name("draft").rename(asked.with_name("answer"))


def _fetch(target: Path) -> None:
    from huggingface_hub import snapshot_download

    try:
        cached = Path(snapshot_download(**json.load(sys.stdin), allow_patterns=_SMALL_FILES))
    except Exception as error:
        print(str(error.__cause__ or error).strip().splitlines()[0])
        sys.exit(1)
    for file in (file for pattern in _SMALL_FILES for file in cached.rglob(pattern)):
        (copy := target / file.relative_to(cached)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


if __name__ == "__main__":
    _fetch(Path(sys.argv[1]))
