"""Audits the scripts in the CleanRL checkout that CLEANRL_DIR names, into one results file.

Usage: python audit_cleanrl.py RESULTS_FILE
"""

import os
import subprocess
import sys
from pathlib import Path

from audits import audited, write
from releases import release

from rlconform.results import End, RunHeader, Status
from rlconform.results_file import ResultsWriter

SETTINGS = Path(__file__).parent / "cleanrl"
SCRIPTS = {
    "sac_continuous_action.py": "sac",
    "td3_continuous_action.py": "td3",
    "ddpg_continuous_action.py": "ddpg",
    "ppo_continuous_action.py": "ppo",
    "ppo.py": "ppo",
    "dqn.py": "dqn",
    "c51.py": "dqn",
}


def audit(
    checkout: Path, script: str, settings: str, out: ResultsWriter, variables: dict[str, str] | None = None
) -> int:
    git = subprocess.run(["git", "rev-parse", "HEAD"], cwd=checkout, capture_output=True, text=True)
    commit = git.stdout.strip() or "unknown"
    options: list[str | Path] = ["--name", "cleanrl", "--algo", SCRIPTS[script]]
    results = audited(
        [*options, "--config", SETTINGS.resolve() / settings], [f"cleanrl/{script}"], checkout, variables
    )
    note = f"cleanrl/{script}, unmodified, on Gymnasium {results.run.versions['gymnasium']}."
    write(out, results, {"cleanrl": commit[:8], "commit": commit}, note)
    return results.status


def main(out: ResultsWriter) -> int:
    checkout = Path(os.environ.get("CLEANRL_DIR", ""))
    if not (checkout / "cleanrl" / "ppo.py").is_file():
        reason = "CLEANRL_DIR does not name a checkout of CleanRL"
        out.write(RunHeader(command="audit", subject="cleanrl", absent=reason), End(status=Status.ERROR))
        print(reason, file=sys.stderr)
        return Status.ERROR
    statuses = [audit(checkout, script, "rlconform.toml", out) for script in SCRIPTS]
    # CleanRL pins Gymnasium 0.29.1. Of these scripts, only ppo.py also runs on 1.x.
    with release("gymnasium==1.4.0") as variables:
        statuses.append(audit(checkout, "ppo.py", "gymnasium-1.toml", out, variables))
        reproduce = [
            sys.executable,
            SETTINGS.parent / "reproduce.py",
            "cleanrl",
            "gymnasium-1/ppo_reset_steps",
        ]
        statuses.append(subprocess.run(reproduce, env=variables).returncode)
    return max(statuses)


if __name__ == "__main__":
    with ResultsWriter(Path(sys.argv[1])) as writer:
        sys.exit(main(writer))
