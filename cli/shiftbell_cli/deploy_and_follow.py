"""`run PATH --env E`: apply, deploy, and print what the schedules print."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from shiftbell.api.observing import Logs
from shiftbell_cli.asking import tell_of_outage
from shiftbell_cli.changes import apply_paths, report
from shiftbell_cli.commands.logs import line_printer
from shiftbell_cli.printing import warn
from shiftbell_cli.remote import with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@with_hub
async def deploy_and_follow(
    hub: HubClient, paths: Sequence[Path], env: str, follow: bool, as_json: bool = False
) -> None:
    since = datetime.now(UTC)
    changes = await apply_paths(hub, paths, deploy_to=env)
    report(changes, as_json)
    names = {change.name for change in changes if change.kind == "schedule"}
    if follow and names:
        with suppress(asyncio.CancelledError):  # Ctrl-C is the usual way out
            await _follow(hub, names, env, since, as_json)


async def _follow(
    hub: HubClient, names: set[str], env: str, since: datetime, as_json: bool
) -> None:
    warn(f"Following the logs in {env}. Ctrl-C stops following, and the deployment stays.")
    show = line_printer(as_json)
    only = next(iter(names)) if len(names) == 1 else None
    async with aclosing(hub.follow(Logs(only, env, since=since), tell_of_outage)) as batches:
        async for lines in batches:
            show([line for line in lines if line.schedule in names])
