from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import report, schedule_argument
from shiftbell_cli.printing import json_option
from shiftbell_cli.remote import one_env_option, with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("undeploy")
@schedule_argument
@one_env_option
@json_option
@with_hub
async def command(hub: HubClient, schedule: str, env: str, as_json: bool) -> None:
    """Take a schedule out of an environment. A run in flight finishes, and records stay."""
    report([await hub.undeploy(schedule, env)], as_json)
