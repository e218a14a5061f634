"""The `rlconform` command. Each subcommand is imported when it is used, and none imports torch to start."""

import io
import os
import sys
import traceback
from importlib import import_module
from typing import Any

import click

from rlconform.errors import UsageError, unknown
from rlconform.report.wording import printable
from rlconform.results import Status

# Each is the click command of the same name in the module of the same name.
_COMMANDS = ("check", "audit", "gate", "calibrate", "report", "compare", "explain", "mutants", "init")
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise unknown("command", cmd_name, _COMMANDS)
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        try:
            return super().invoke(ctx)
        except UsageError as error:
            click.echo(printable(f"Error: {error}"), err=True)
            ctx.exit(Status.ERROR)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception:
            # Python's own status for a crash is 1, which here would accuse the subject.
            click.echo(traceback.format_exc(), err=True)
            ctx.exit(Status.ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rlconform", message="rlconform %(version)s")
def main() -> None:
    """The conformance suite for deep-RL implementations: SAC, TD3, PPO, DQN, GRPO, DPO and more.

    \b
    Exit status:
      0  conforms
      1  a new MUST failure, a stale known failure, or an accepted clause or a pin no longer seen
      2  bad usage, or a crash of the subject or of rlconform
      3  inconclusive: a core clause was not verified, or something is unexplained
    """
    # Messages use the papers' symbols, which not every terminal's encoding has.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
