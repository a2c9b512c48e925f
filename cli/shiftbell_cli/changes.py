"""What the commands that change a fleet share: sending documents, and saying what changed."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftbell.errors import InvalidError
from shiftbell_cli.printing import busy, print_json, say, warn
from shiftbell_cli.types import PATH_OR_INPUT

if TYPE_CHECKING:
    from shiftbell.api.deploying import Change
    from shiftbell_hubclient import HubClient

schedule_argument = click.argument("schedule", metavar="PROJECT/NAME")
files_option = click.option(
    "-f",
    "--file",
    "paths",
    type=PATH_OR_INPUT,
    multiple=True,
    required=True,
    help="A file of documents, a folder of them, or - for standard input. Can be repeated.",
)
prune_option = click.option(
    "--prune",
    metavar="PROJECT",
    help="Also remove and undeploy this project's schedules that are not in the files.",
)


async def apply_paths(
    hub: HubClient,
    paths: Sequence[Path],
    *,
    prune: str | None = None,
    deploy_to: str | None = None,
    dry_run: bool = False,
) -> list[Change]:
    from shiftbell.documents import load

    with busy("Reading the documents"):
        documents = load(paths)
    documents.check()
    if not (documents.schedules or documents.variables or documents.deployments):
        raise InvalidError(f"There are no documents in {', '.join(map(str, paths))}.")
    with busy("Waiting for the hub"):
        return await hub.apply(
            schedules=documents.schedules,
            variables=documents.variables,
            deployments=documents.deployments,
            prune=prune,
            deploy_to=deploy_to,
            dry_run=dry_run,
        )


def report(changes: Iterable[Change], as_json: bool = False) -> None:
    if as_json:
        print_json(changes)
        return
    for change in changes:
        say(change.message)
        for warning in change.warnings:
            warn(f"  {warning}")
