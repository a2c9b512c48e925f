import dataclasses
import itertools
import os
import sys
from pathlib import Path

import click

from shiftbell_cli.installing.options import root_option
from shiftbell_cli.installing.service import Service
from shiftbell_cli.places import default_state_dir
from shiftbell_cli.printing import json_option, print_json, safe
from shiftbell_cli.types import ADDRESS, EXISTING_FILE, EXISTING_PATH, FOLDER, PAIR

COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
INDENT = "\n" + " " * 22


@click.command("doctor")
@click.argument("schedules", metavar="[PATH]...", nargs=-1, type=EXISTING_PATH)
@click.option("--state-dir", type=FOLDER, help="Check this agent, and not the installed one.")
@click.option("--hub", metavar="URL", help="The hub to try.")
@click.option("--token-file", type=EXISTING_FILE, help="Default: the token in SHIFTBELL_TOKEN.")
@click.option("--peer-listen", type=ADDRESS, help="Where a standby would listen for its leader.")
@click.option("--set", "variables", type=PAIR, multiple=True, help="A variable for PATH.")
@root_option
@json_option
def command(
    schedules: tuple[Path, ...],
    state_dir: Path | None,
    hub: str | None,
    token_file: Path | None,
    peer_listen: tuple[str, int] | None,
    variables: tuple[tuple[str, str], ...],
    root: Path,
    as_json: bool,
) -> None:
    """Check this host, and say how to fix what is wrong.

    It checks the clock, the disk, the state folder, the hub and its certificate, the pair's port,
    and the command of each schedule that the agent holds or that PATH defines. Where the agent is
    installed, it takes that service's options. It exits with 1 if it finds a problem.
    """
    from shiftbell.clock import Clock
    from shiftbell_cli.doctor.examination import examine
    from shiftbell_cli.doctor.host import check_service
    from shiftbell_cli.doctor.setup import Setup, installed_setup

    service = Service("agent", root)
    installed = state_dir is None and service.unit.exists()
    if installed:
        setup = installed_setup(service)
    else:
        state_dir = state_dir or default_state_dir("agent")
        setup = Setup(state_dir=state_dir, hub=os.environ.get("SHIFTBELL_HUB"))
    setup = dataclasses.replace(
        setup,
        schedules=setup.schedules + schedules,
        variables=setup.variables | dict(variables),
        hub=hub or setup.hub,
        # The installed credential goes to its own hub alone.
        token_file=token_file or (setup.token_file if hub in (None, setup.hub) else None),
        peer_listen=peer_listen or setup.peer_listen,
    )

    first = [check_service(service)] if installed and service.is_on_this_host else []
    healthy = True
    for finding in itertools.chain(first, examine(setup, Clock())):
        healthy &= finding.verdict != "problem"
        if as_json:
            print_json([finding])
        else:
            verdict = click.style(finding.verdict.ljust(8), fg=COLOURS[finding.verdict])
            text = safe(f"{finding.message}\n{finding.fix or ''}".rstrip()).replace("\n", INDENT)
            click.echo(f"{verdict} {finding.check:12} {text}")
    sys.exit(0 if healthy else 1)
