import socket
from pathlib import Path
from typing import Any

import click

from shiftbell.addresses import check_database_url
from shiftbell.private_files import read_credential
from shiftbell_cli.commands import agent as agent_service
from shiftbell_cli.commands import hub as hub_service
from shiftbell_cli.hosting import require_hub
from shiftbell_cli.installing.options import (
    checked,
    dry_run_option,
    options_of,
    reset_option,
    root_option,
)
from shiftbell_cli.installing.service import Service
from shiftbell_cli.installing.steps import carry_out, installation, write
from shiftbell_cli.printing import say
from shiftbell_cli.types import EXISTING_FILE


@click.group("install")
def command() -> None:
    """Install the agent or the hub as a systemd service, or upgrade it."""


@options_of(agent_service.command)
@command.command()
@click.option(
    "--token-file", type=EXISTING_FILE, help="Default: SHIFTBELL_TOKEN, or standard input."
)
@click.option("--enrol-again", is_flag=True, help="Replace the credential that this host has.")
@reset_option
@root_option
@dry_run_option
def agent(
    token_file: Path | None,
    enrol_again: bool,
    reset_options: bool,
    root: Path,
    dry_run: bool,
    **given: Any,
) -> None:
    """Enrol this host, install the agent's service and start it.

    It is safe to repeat, and repeating it with a newer version is the upgrade. Options that are
    not given keep their earlier values.
    """
    from shiftbell_cli.installing.enrolment import enrolment

    service = Service("agent", root)
    given = checked(agent_service.command, given, root)
    options = given if reset_options else service.options() | given
    if not options.keys() & {"--hub", "--schedules"}:
        raise click.UsageError("Give --hub URL, or --schedules PATH for a host with no hub.")
    allowed = (options.get(f"--allow-{what}", []) for what in ("command", "env", "dir"))
    agent_service.check_allowances(*allowed)
    # Written down, so that the credential still fits after the host is renamed.
    [name] = options.setdefault("--name", service.options().get("--name", [socket.gethostname()]))

    steps = list(installation(service, options))
    # A plain upgrade asks nothing of the hub.
    if "--hub" in options and (
        given.keys() & {"--hub", "--name"}
        or token_file
        or enrol_again
        or not service.credential.exists()
    ):
        steps[:0] = enrolment(service, options["--hub"][0], name, token_file, again=enrol_again)
    carry_out(service, steps, dry_run=dry_run)
    if service.is_on_this_host and not dry_run:
        say(f"The agent {name} is running. `shiftbell doctor` checks this host.")


@options_of(hub_service.command)
@command.command()
@click.option("--database-file", type=EXISTING_FILE, help="Holds a postgresql:// URL.")
@reset_option
@root_option
@dry_run_option
def hub(
    database_file: Path | None, reset_options: bool, root: Path, dry_run: bool, **given: Any
) -> None:
    """Install the hub's service and start it. Repeat it after an upgrade."""
    require_hub()
    service = Service("hub", root)
    given = checked(hub_service.command, given, root)
    steps = list(installation(service, given if reset_options else service.options() | given))
    if database_file:
        url = check_database_url(read_credential(database_file))
        steps[:0] = write(service.credential, f"{url}\n".encode(), 0o600)
    carry_out(service, steps, dry_run=dry_run)
    if service.is_on_this_host and not dry_run:
        say(f"The hub is running. Its first token is in {service.state_dir}/admin.token.")
