"""`rlconform audit`: judge a training script as it is."""

import sys
from pathlib import Path

import click

from rlconform import progress
from rlconform.audit.command import Command
from rlconform.audit.protection.servers import servers_named
from rlconform.cli.accept import accept_option, accepted, selected
from rlconform.cli.outputs import Outputs, judging_options
from rlconform.errors import UsageError, refuse_windows
from rlconform.report.wording import printable
from rlconform.results import RunHeader, Status
from rlconform.settings import load_settings
from rlconform.spec import algorithm_named
from rlconform.verdicts import conclude
from rlconform.versions import installed_versions, require_supported_versions

_TIME_LIMIT = 300.0
_SHOWN_LINES = 60


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--algo", metavar="NAME", help="The algorithm that was meant. By default it is recognised.")
@judging_options
@accept_option
@click.option("--name", help="What to call the script in the results.")
@click.option("--seed", type=int, help="Seed of the probes, and of a script that sets none. [default: 0]")
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help=f"For all runs of the script together; at most 3600. [default: {_TIME_LIMIT:g}]",
)
@click.option(
    "--simulator",
    multiple=True,
    metavar="PORT",
    help="A port or Unix socket that the script may connect to; repeatable.",
)
@click.option("--reward", metavar="NAME", help="The function that scores a language model's completions.")
@click.option("--keep-device", is_flag=True, help="Let the script use a GPU. By default it runs on the CPU.")
@click.option("--unprotected", is_flag=True, help="Let the script change files, run programs and go online.")
@click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar="-- SCRIPT [ARGS]... | -- -m MODULE [ARGS]..."
)
def audit(
    algo: str | None,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    out: Path | None,
    junit: Path | None,
    markdown: Path | None,
    sarif: Path | None,
    config: Path | None,
    strict: bool | None,
    verbose: bool,
    accept: bool,
    name: str | None,
    seed: int | None,
    time_limit: float | None,
    simulator: tuple[str, ...],
    reward: str | None,
    keep_device: bool,
    unprotected: bool,
    words: tuple[str, ...],
) -> None:
    """Judge an unmodified PyTorch training script or notebook.

    The script runs on probe environments until enough has been seen. What it writes is thrown away.
    """
    refuse_windows("audit", ", or train inside `with rlconform.auditing():`")
    require_supported_versions()
    command, simulators = Command.parse(words), servers_named(simulator)
    algorithm = algorithm_named(algo) if algo else None
    settings = load_settings(config, create=accept).judging("audit", name or command.target)
    settings = settings.overridden(strict=strict, seed=seed, time_limit=time_limit)
    settings = selected(settings, select, ignore, accept)
    for path in (out, junit, markdown, sarif):
        if path and path.resolve() == Path(command.target).resolve():
            raise UsageError(f"{path} is the script itself; write the results elsewhere.")

    with Outputs(out, junit, markdown, sarif, verbose) as outputs:
        outputs.write(
            RunHeader(
                command="audit",
                subject=name or Path(command.target).name,
                versions=installed_versions(),
                seed=settings.seed,
                strict=settings.strict,
                left_out=settings.left_out,
            )
        )
        with progress.showing(f"Auditing {Path(command.target).name}"):
            from rlconform.audit.script import Plan, audit_script
            from rlconform.audit.stage import Conditions

            result = audit_script(
                Plan(
                    command=command,
                    algorithm=algorithm,
                    seed=settings.seed,
                    time_limit=settings.time_limit or _TIME_LIMIT,
                    protected=not unprotected,
                    simulators=simulators,
                    conditions=Conditions(devices="kept" if keep_device else "hidden", reward=reward),
                )
            )
        judgement = result.judgement
        failed = result.ending in ("crashed", "broke")
        unjudged = judgement.algorithm is None and (result.ending != "stopped" or verbose)
        if result.output and (failed or unjudged):
            click.echo("The script's output ends:", err=True)
            for line in click.unstyle(result.output).splitlines()[-_SHOWN_LINES:]:
                click.echo(printable(line), err=True)
        judgement.summary = "\n".join(filter(None, [judgement.summary, *result.notes]))
        if accept:
            settings = accepted([judgement], settings)
        outputs.write(*conclude(judgement, settings))
        status = outputs.finish(Status.ERROR if failed and not outputs.store().failures else None)
    sys.exit(status)
