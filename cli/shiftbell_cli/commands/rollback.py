from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import report, schedule_argument
from shiftbell_cli.printing import json_option
from shiftbell_cli.remote import one_env_option, with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("rollback")
@schedule_argument
@one_env_option
@json_option
@with_hub
async def command(hub: HubClient, schedule: str, env: str, as_json: bool) -> None:
    """Go back to the version that was deployed before. Each call goes further back."""
    report([await hub.rollback(schedule, env)], as_json)
