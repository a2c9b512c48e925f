from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import apply_paths, files_option, prune_option, report
from shiftbell_cli.printing import json_option
from shiftbell_cli.remote import with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("apply")
@files_option
@prune_option
@click.option("--env", help="Also deploy each schedule to this environment.")
@json_option
@with_hub
async def command(
    hub: HubClient, paths: tuple[Path, ...], prune: str | None, env: str | None, as_json: bool
) -> None:
    """Store documents on the hub: all of them, or none.

    A changed schedule gets a new version. Nothing runs it until it is deployed, by `deploy`, by a
    deployment document or with --env.
    """
    report(await apply_paths(hub, paths, prune=prune, deploy_to=env), as_json)
