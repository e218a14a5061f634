"""`rlconform calibrate`."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from rlconform.cli.gate_running import MAX_SEEDS, campaign_for, require_gate_support, running_options
from rlconform.cli.outputs import FILE
from rlconform.errors import UsageError
from rlconform.files import OutputFile
from rlconform.gates.jobs import REFERENCE
from rlconform.gates.presets import MAX_STEPS, preset_named
from rlconform.results import Status
from rlconform.spec import algorithm_named

_STEPS = click.IntRange(1, MAX_STEPS)
_SEEDS = click.IntRange(4, MAX_SEEDS)


@click.command(short_help="Set a gate's threshold on a task, and measure how often it errs.")
@click.option("--algo", "algorithm", metavar="NAME", help="Start from this algorithm's gate.")
@click.option("--preset", "preset_name", metavar="NAME", help="Start from this preset.")
@click.option(
    "--task", metavar="ID", help="A Gymnasium task; module:ID imports the module that registers it."
)
@click.option("--steps", type=_STEPS, metavar="N", help="The budget of each seed.")
@click.option(
    "--episode-steps",
    type=_STEPS,
    metavar="N",
    help="The time limit of an episode; by default, --task's own.",
)
@click.option(
    "--set", "options", multiple=True, metavar="OPTION=VALUE", help="Such as hidden=64,64; repeatable."
)
@click.option("--dataset", type=FILE, metavar="FILE", help="CRR's .npz data, which `gate` reads there too.")
@click.option(
    "--seeds",
    type=_SEEDS,
    default=64,
    show_default=True,
    metavar="N",
    help="Seeds that set the threshold; each gross fault gets half.",
)
@click.option(
    "--validation-seeds",
    type=_SEEDS,
    default=200,
    show_default=True,
    metavar="N",
    help="Other seeds of the reference, which measure its errors.",
)
@click.option(
    "--fault-seeds",
    type=_SEEDS,
    default=100,
    show_default=True,
    metavar="N",
    help="The same, for each gross fault; other faults get half.",
)
@click.option(
    "--out", type=FILE, required=True, metavar="FILE", help="Write the gate here, for `gate --calibration`."
)
@running_options
def calibrate(
    algorithm: str | None,
    preset_name: str | None,
    task: str | None,
    steps: int | None,
    episode_steps: int | None,
    options: tuple[str, ...],
    dataset: Path | None,
    seeds: int,
    validation_seeds: int,
    fault_seeds: int,
    out: Path,
    **running: Any,
) -> None:
    """Train the reference, sound and with faults, to make a gate with known error rates.

    Exits with 3 if the gate cannot be shown to err under 1% of the time. If the run is interrupted, the same
    command resumes it.
    """
    require_gate_support("calibrate")
    from rlconform.gates import calibration
    from rlconform.gates.customising import customised
    from rlconform.gates.decision import RISK
    from rlconform.gates.tables import validation_table

    if bool(algorithm) == bool(preset_name):
        raise UsageError("Give either --algo or --preset.")
    base = preset_named(preset_name or algorithm_named(algorithm or ""))
    preset = customised(base, task, steps, episode_steps, options, dataset)
    without_curve = msgspec.structs.replace(preset, curve_points=1)
    with OutputFile(out) as file, campaign_for(REFERENCE, without_curve, out, **running) as (setup, campaign):
        made = calibration.calibrate(preset, setup, campaign.train, seeds, validation_seeds, fault_seeds)
        file.write_bytes(calibration.encode(made))
    click.echo(f"{preset.name} on {preset.task}: threshold {made.threshold:g}\n\n{validation_table(made)}")
    if max(calibration.worst_errors(calibration.error_rates(made, calibration.looks_for(preset)))) >= RISK:
        click.echo(
            "\nThis gate may err 1% of the time or more. More steps or more validation seeds may help."
        )
        sys.exit(Status.INCONCLUSIVE)
