import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import apply_paths, files_option, prune_option
from shiftbell_cli.printing import json_option, print_json, safe, say
from shiftbell_cli.remote import with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient

_VERBS = {"created": "create", "changed": "change", "removed": "remove"}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command("diff")
@files_option
@prune_option
@click.option("--env", help="Also show what deploying each schedule there would change.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything would change.")
@json_option
@with_hub
async def command(
    hub: HubClient,
    paths: tuple[Path, ...],
    prune: str | None,
    env: str | None,
    exit_code: bool,
    as_json: bool,
) -> None:
    """Show what `apply` would change, and change nothing."""
    changes = await apply_paths(hub, paths, prune=prune, deploy_to=env, dry_run=True)
    changes = [change for change in changes if change.action != "unchanged"]
    if as_json:
        print_json(changes)
    elif not changes:
        say("Nothing would change.")
    for change in [] if as_json else changes:
        subject = " ".join(filter(None, (change.kind, change.name, change.version)))
        where = f" in {change.env}" if change.env else ""
        say(f"Would {_VERBS[change.action]} the {subject}{where}.")
        for line in change.diff.splitlines():
            click.secho(safe(line), fg=_COLOURS.get(line[:1]))
    if exit_code and changes:
        sys.exit(1)
