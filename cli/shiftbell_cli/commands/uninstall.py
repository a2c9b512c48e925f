from pathlib import Path
from typing import Literal

import click

from shiftbell_cli.installing.options import dry_run_option, root_option
from shiftbell_cli.installing.service import Service
from shiftbell_cli.installing.steps import carry_out, removal
from shiftbell_cli.printing import say


@click.command("uninstall")
@click.argument("kind", type=click.Choice(["agent", "hub"]), default="agent")
@click.option("--purge", is_flag=True, help="Also delete the state, with any records not yet sent.")
@root_option
@dry_run_option
def command(kind: Literal["agent", "hub"], purge: bool, root: Path, dry_run: bool) -> None:
    """Stop the agent's service, or the hub's, and remove it.

    The state, the credential and the options stay, so that a later install carries on.
    """
    service = Service(kind, root)
    steps = list(removal(service, purge=purge))
    if steps:
        carry_out(service, steps, dry_run=dry_run)
    else:
        say(f"The {kind} is not installed.")
    if not purge and (state_dir := service.at(service.state_dir)).exists():
        say(f"Its records stay in {state_dir}. --purge deletes them.")
