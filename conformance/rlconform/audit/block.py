"""The audit of a `with` block, for notebooks and for code that brings its own environment or data."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import gymnasium

from rlconform.audit.session import Session
from rlconform.audit.standin import Conditions, StandIn
from rlconform.errors import UsageError
from rlconform.evidence import SeenEnough
from rlconform.report.terminal import plain
from rlconform.results import End, Results, Run
from rlconform.settings import load_settings
from rlconform.spec import algorithm_named
from rlconform.subject import Arrays
from rlconform.verdicts import conclude
from rlconform.versions import installed_versions

_COLUMNS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
_Env = TypeVar("_Env")


class Audit:
    """What `auditing` yields. After the block, `results` holds the verdicts and `print` shows them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._results: Results | None = None

    @property
    def results(self) -> Results:
        if self._results is None:
            raise UsageError("An audit has results only once its `with` block has ended without an error.")
        return self._results

    def probe(self, env: _Env) -> _Env:
        """Let a probe answer for an environment, or a vector of them, that was built before the block."""
        self._running().environments.take_over(env)
        return env

    def watch(self, env: gymnasium.Env) -> gymnasium.Env:
        """Record the real environment instead of a probe. Train on the one that is returned."""
        session = self._running()
        session.environments.release(env)
        session.has_own_data = True
        return session.recorder.watch(env)

    def dataset(
        self, observation_space: gymnasium.Space, action_space: gymnasium.Space, steps: int = 1000
    ) -> Arrays:
        """Probe data for an offline learner: obs, action, reward, next_obs, terminated and truncated."""
        session = self._running()
        session.has_own_data = True
        return session.recorder.dataset(observation_space, action_space, steps)

    def watch_dataset(self, arrays: Arrays, action_space: gymnasium.Space) -> None:
        """Record your own offline data, given under the same six names, instead of probe data."""
        session = self._running()
        lengths = {name: len(arrays[name]) if name in arrays else "missing" for name in _COLUMNS}
        if "missing" in lengths.values() or len(set(lengths.values())) > 1:
            found = ", ".join(f"{name}: {length}" for name, length in lengths.items())
            raise UsageError(f"A dataset needs six arrays with one row per step. Found {found}.")
        session.has_own_data = True
        session.recorder.watch_dataset(arrays, action_space)

    def __repr__(self) -> str:
        return plain(self._results) if self._results else "<audit without results>"

    def _running(self) -> Session:
        if not self._session.patches.active:
            raise UsageError("This audit has ended: make the call inside its `with` block.")
        return self._session


@contextmanager
def auditing(
    algorithm: str | None = None,
    *,
    short_episodes: bool = True,
    protect_files: bool = True,
    config: str | os.PathLike[str] | None = None,
) -> Iterator[Audit]:
    """Judge the PyTorch training that happens inside the block, and leave the block once enough is seen.

    Environments built inside the block answer from probes. `short_episodes=False` keeps their own time
    limit, for code that hard-codes it. `config` names a settings file, in place of the project's.
    """
    settings = load_settings(config)
    algorithm = algorithm and algorithm_named(algorithm)
    if StandIn.stage:
        raise UsageError("An audit is already under way: audits cannot be nested.")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rlconform-")))
        session = Session(
            Conditions(short_episodes=short_episodes), scratch if protect_files else None, _leave
        )
        audit = Audit(session)
        with session, suppress(SeenEnough):
            yield audit
    run = Run(
        command="audit",
        subject="audited block",
        versions=installed_versions(),
        strict=settings.strict,
        notes=tuple(session.notes()),
    )
    results = Results(run)
    for line in conclude(session.judge(algorithm), settings):
        results.add(line)
    results.add(End(status=results.earned))
    audit._results = results


def _leave() -> NoReturn:
    raise SeenEnough
