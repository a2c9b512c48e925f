import click

from shiftbell.units import format_size
from shiftbell_cli.printing import json_option, say, show
from shiftbell_cli.remote import with_hub
from shiftbell_cli.types import SIZE
from shiftbell_hubclient import HubClient


@click.group("env")
def command() -> None:
    """Create, list and set environments."""


@command.command()
@click.argument("name")
@with_hub
async def create(hub: HubClient, name: str) -> None:
    """Make an environment."""
    say(f"Created the environment {(await hub.create_environment(name)).name}.")


@command.command("set")
@click.argument("name")
@click.option("--runs-bytes", type=SIZE, help="How much of run records to keep, such as 512MiB.")
@click.option("--logs-bytes", type=SIZE, help="How much of compressed output to keep.")
@with_hub
async def set_(hub: HubClient, name: str, runs_bytes: int | None, logs_bytes: int | None) -> None:
    """Change an environment's budgets. Past a budget, the oldest go first."""
    if runs_bytes is None and logs_bytes is None:
        raise click.UsageError("Give --runs-bytes, --logs-bytes or both.")
    env = await hub.set_environment(name, runs_bytes, logs_bytes)
    runs, logs = format_size(env.runs_bytes), format_size(env.logs_bytes)
    say(f"{env.name} keeps {runs} of records and {logs} of logs.")


@command.command("list")
@json_option
@with_hub
async def list_(hub: HubClient, as_json: bool) -> None:
    """List environments and their budgets."""
    columns = {
        "name": lambda env: env.name,
        "records": lambda env: format_size(env.runs_bytes),
        "logs": lambda env: format_size(env.logs_bytes),
    }
    show(await hub.environments(), columns, as_json=as_json)
