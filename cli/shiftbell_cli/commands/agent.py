import os
import socket
from collections.abc import Sequence
from pathlib import Path

import click

from shiftbell.errors import InvalidError
from shiftbell.private_files import read_credential
from shiftbell.systemd import credential
from shiftbell_cli.places import default_state_dir
from shiftbell_cli.printing import json_option
from shiftbell_cli.types import ADDRESS, EXISTING_FILE, EXISTING_PATH, FOLDER, PAIR, SIZE, TEXT


@click.command("agent")
@click.option("--hub", metavar="URL", help="The hub to take schedules from and report to.")
@click.option("--token-file", type=EXISTING_FILE, help="Default: the token in SHIFTBELL_TOKEN.")
@click.option("--name", type=TEXT, default=socket.gethostname, help="Default: the host's name.")
@click.option("--state-dir", type=FOLDER, help="Default: ~/.local/state/shiftbell/agent.")
@click.option("--label", "labels", type=PAIR, multiple=True, help="What schedules may require.")
@click.option("--schedules", type=EXISTING_PATH, multiple=True, help="The host's own schedules.")
@click.option("--set", "variables", type=PAIR, multiple=True, help="A variable for those.")
@click.option("--slots", type=click.IntRange(min=1), help="How many commands may run at once.")
@click.option(
    "--allow-command", metavar="PATH", multiple=True, help="Run no other program for the hub."
)
@click.option(
    "--allow-env", metavar="NAME", multiple=True, help="With that: a variable the hub may set."
)
@click.option(
    "--allow-dir", metavar="PATH", multiple=True, help="With that: a workingDir the hub may set."
)
@click.option("--peer-listen", type=ADDRESS, help="Where a standby listens for its leader.")
@click.option(
    "--peer-advertise", type=ADDRESS, help="Where the leader reaches it, if elsewhere (NAT)."
)
@click.option("--max-disk", type=SIZE, help="The most that records and logs may take.")
@json_option
def command(
    hub: str | None,
    token_file: Path | None,
    name: str,
    state_dir: Path | None,
    labels: tuple[tuple[str, str], ...],
    schedules: tuple[Path, ...],
    variables: tuple[tuple[str, str], ...],
    slots: int | None,
    allow_command: tuple[str, ...],
    allow_env: tuple[str, ...],
    allow_dir: tuple[str, ...],
    peer_listen: tuple[str, int] | None,
    peer_advertise: tuple[str, int] | None,
    max_disk: int | None,
    as_json: bool,
) -> None:
    """Fire schedules on this host, with or without a network, and report to the hub.

    SIGTERM or Ctrl-C lets runs finish, and a second signal ends them.
    """
    from shiftbell_agent.agent import Agent, AgentOptions
    from shiftbell_agent.service import run_in_process, serve
    from shiftbell_agent.store import DEFAULT_MAX_DISK

    hub = hub or os.environ.get("SHIFTBELL_HUB")
    if not (hub or schedules):
        raise InvalidError("There is nothing to run. Give --hub URL, --schedules PATH or both.")
    check_allowances(allow_command, allow_env, allow_dir)
    options = AgentOptions(
        state_dir=state_dir or default_state_dir("agent"),
        name=name,
        schedules=schedules,
        variables=dict(variables),
        hub=hub,
        token=_token(token_file) if hub else None,
        labels=dict(labels),
        peer_listen=peer_listen,
        peer_advertise=peer_advertise,
        slots=slots,
        allow_commands=allow_command,
        allow_env=allow_env,
        allow_dirs=allow_dir,
        max_disk=DEFAULT_MAX_DISK if max_disk is None else max_disk,
        json=as_json,
    )
    run_in_process(lambda: serve(Agent(options)))


def check_allowances(commands: Sequence[str], env: Sequence[str], dirs: Sequence[str]) -> None:
    if (env or dirs) and not commands:
        raise InvalidError("--allow-env and --allow-dir have no effect without --allow-command.")


def _token(token_file: Path | None) -> str | None:
    if token_file:
        return read_credential(token_file)
    return os.environ.get("SHIFTBELL_TOKEN") or credential("token")
