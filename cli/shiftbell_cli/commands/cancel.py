from typing import TYPE_CHECKING

import click

from shiftbell_cli.printing import json_option, print_json, say
from shiftbell_cli.remote import with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("cancel")
@click.argument("run_id")
@json_option
@with_hub
async def command(hub: HubClient, run_id: str, as_json: bool) -> None:
    """End a run, with TERM and then KILL, or take it out of the queue. It is not retried."""
    cancelled = await hub.cancel(run_id)
    if as_json:
        print_json([cancelled])
    else:
        say(cancelled.message)
