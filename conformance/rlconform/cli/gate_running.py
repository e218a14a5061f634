"""What `gate` and `calibrate` share: where seeds run, and how their progress is shown."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlconform.errors import UsageError, refuse_windows
from rlconform.gates.jobs import Conditions, Job, Report, Setup
from rlconform.gates.presets import Preset
from rlconform.report.wording import number, printable
from rlconform.versions import require_supported_versions

if TYPE_CHECKING:
    from rlconform.gates.campaign import Campaign

MAX_SEEDS = 1000
SEED_COUNT = click.IntRange(1, MAX_SEEDS)
_SECONDS_BETWEEN_LOG_LINES = 30

_OPTIONS = (
    click.option(
        "--workers",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Local processes.  [default: one per core]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run the seeds on this Dask scheduler's workers."),
    click.option("--device", default="cpu", show_default=True, help="Where the agents train, such as cuda."),
    click.option("--compile", "compiled", is_flag=True, help="Train the reference under torch.compile."),
    click.option(
        "--time-limit",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=Conditions().time_limit,
        show_default=True,
        metavar="SECONDS",
        help="A seed that takes no step for this long counts as crashed. Starting gets 60 more.",
    ),
    click.option(
        "--state",
        type=click.Path(path_type=Path, readable=False),
        default=".rlconform",
        show_default=True,
        metavar="FOLDER",
        help="Where an unfinished run keeps its seeds and checkpoints.",
    ),
    click.option("--show-output", is_flag=True, help="Copy what the subject prints to standard error."),
)


def running_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def require_gate_support(command: str) -> None:
    refuse_windows(command)
    require_supported_versions()
    if not find_spec("scipy"):
        raise UsageError(f"{command} needs SciPy: install rlconform[gate], or [mujoco] for its tasks too.")


@contextmanager
def campaign_for(
    subject: str,
    preset: Preset,
    out: Path | None,
    *,
    workers: int | None,
    scheduler: str | None,
    device: str,
    compiled: bool,
    time_limit: float,
    state: Path,
    show_output: bool,
) -> Iterator[tuple[Setup, "Campaign"]]:
    """A run resumes another whose subject, versions, preset, device and output file were the same."""
    from rlconform.gates.campaign import Campaign, resumable_folder, survey
    from rlconform.gates.pools import dask_pool, local_pool

    if workers and scheduler:
        raise UsageError("--workers is for local processes; with --scheduler, the cluster sets their number.")
    conditions = Conditions(
        device=device,
        backend="compile" if compiled else "auto",
        time_limit=time_limit,
        show_output=show_output,
    )
    # A cancelled CI job gets SIGTERM, and should keep its results as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = _Progress()
    with dask_pool(scheduler) if scheduler else local_pool(workers) as submit:
        setup = survey(subject, preset, conditions, submit)
        with resumable_folder(
            state, subject, setup.versions, preset, device, out and str(out.resolve())
        ) as folder:
            try:
                yield setup, Campaign(subject, preset, conditions, folder, submit, progress)
            finally:
                progress.clear()


class _Progress:
    """A line for each finished job, and a count of steps: in place on a terminal, now and then in a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._started = self._shown = time.monotonic()

    def finished(self, job: Job, report: Report, earlier: bool) -> None:
        self.clear()
        if len(report.seeds) == 1:
            (seed,) = report.seeds
            text = f"seed {seed.seed}: {seed.failure or number(seed.score)}"
        else:
            scores = [seed.score for seed in report.seeds if seed.score is not None]
            text = f"{len(report.seeds)} seeds of {job.fault or job.subject}: "
            text += f"{number(min(scores))} to {number(max(scores))}" if scores else report.seeds[0].failure
        click.echo(f"      {printable(text)}{' (from the interrupted run)' if earlier else ''}", err=True)

    def stepped(self, taken: int, wanted: int) -> None:
        now = time.monotonic()
        text = f"      {taken:,} of {wanted:,} steps, {now - self._started:.0f} s"
        if self._terminal:
            click.echo(f"\r{text}\x1b[K", err=True, nl=False)
        elif now - self._shown > _SECONDS_BETWEEN_LOG_LINES:
            self._shown = now
            click.echo(text, err=True)

    def clear(self) -> None:
        if self._terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
