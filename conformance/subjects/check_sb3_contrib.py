"""Checks sb3-contrib's three adapters, into one results file under the library's name.

Usage: python check_sb3_contrib.py RESULTS_FILE [OPTION_OF_CHECK...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from rlconform.results_file import ResultsWriter, read_results

SETTINGS = Path(__file__).parent / "sb3-contrib" / "rlconform.toml"
SUBJECTS = {
    "sb3-contrib": "TQC as SAC, and QR-DQN as DQN.",
    "rlconform.adapters.sb3_contrib:CrossQ": "CrossQ as SAC.",
    "rlconform.adapters.sb3_contrib:RecurrentPPO": "RecurrentPPO as PPO.",
}


def check(subject: str, options: list[str], out: ResultsWriter) -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "check.jsonl")
        command = [sys.executable, "-m", "rlconform", "check", subject, "--config", SETTINGS, "--out", path]
        status = subprocess.run([*command, *options]).returncode
        for results in read_results(path) if path.exists() else ():
            notes = (SUBJECTS[subject], *results.run.notes)
            run = msgspec.structs.replace(results.run, subject="sb3-contrib", notes=notes)
            out.write(run, *results.results, *results.fingerprints, *filter(None, [results.end]))
    return status


if __name__ == "__main__":
    with ResultsWriter(Path(sys.argv[1])) as writer:
        statuses = [check(subject, sys.argv[2:], writer) for subject in SUBJECTS]
    sys.exit(max(statuses))
