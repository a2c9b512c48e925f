from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import report, schedule_argument
from shiftbell_cli.printing import json_option
from shiftbell_cli.remote import one_env_option, with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("deploy")
@schedule_argument
@one_env_option
@click.option("--version", help="Default: the version that was applied last.")
@json_option
@with_hub
async def command(
    hub: HubClient, schedule: str, env: str, version: str | None, as_json: bool
) -> None:
    """Put a version of a schedule to work in an environment."""
    report([await hub.deploy(schedule, env, version)], as_json)
