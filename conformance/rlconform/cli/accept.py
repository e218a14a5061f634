"""The `--accept` option of `check` and `audit`."""

from collections.abc import Sequence

import click

from rlconform.findings import Judgement
from rlconform.report.wording import printable
from rlconform.settings import Settings

accept_option = click.option(
    "--accept", is_flag=True, help="Write the present failures and verified clauses into the settings."
)


def accepted(judgements: Sequence[Judgement], settings: Settings) -> Settings:
    from rlconform.accepting import accept

    settings, account = accept(judgements, settings)
    click.echo(f"\n{printable(account)}")
    return settings
