from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import report, schedule_argument
from shiftbell_cli.printing import json_option
from shiftbell_cli.remote import one_env_option, with_hub
from shiftbell_cli.types import DURATION

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("pause")
@schedule_argument
@one_env_option
@click.option("--for", "span", type=DURATION, help="End the pause by itself after this long.")
@json_option
@with_hub
async def command(hub: HubClient, schedule: str, env: str, span: int | None, as_json: bool) -> None:
    """Stop firing a schedule. A run in flight finishes, and `invoke` still works."""
    report([await hub.pause(schedule, env, span)], as_json)
