from typing import get_args

import click

from shiftbell.api.base import Role
from shiftbell_cli.printing import json_option, say, show
from shiftbell_cli.remote import default_env, with_hub
from shiftbell_cli.types import DURATION
from shiftbell_hubclient import HubClient


@click.group("token")
def command() -> None:
    """Create, list and revoke tokens."""


@command.command()
@click.option("--role", required=True, type=click.Choice(get_args(Role.__value__), False))
@click.option("--env", help="Limit it to this environment. An agent's token needs one.")
@click.option("--name", help="Shown in lists, and in events as who made a change.")
@click.option("--expires", type=DURATION, help="How long it lasts, such as 30d. Default: for ever.")
@with_hub
async def create(
    hub: HubClient, role: Role, env: str | None, name: str | None, expires: int | None
) -> None:
    """Print a new token. The hub keeps only its hash, so it cannot be shown again."""
    if role == "agent":
        env = env or default_env()
    say((await hub.create_token(role, env, name, expires)).token)


@command.command("list")
@click.option("--env", help="Only the tokens of this environment.")
@json_option
@with_hub
async def list_(hub: HubClient, env: str | None, as_json: bool) -> None:
    """List tokens."""
    columns = {
        "id": lambda token: token.id,
        "name": lambda token: token.name,
        "role": lambda token: token.role,
        "env": lambda token: token.env or "all",
        "created": lambda token: token.created_at,
        "expires": lambda token: token.expires_at,
        "revoked": lambda token: token.revoked,
    }
    show(await hub.tokens(env), columns, as_json=as_json, empty="There are no tokens.")


@command.command()
@click.argument("token", metavar="ID|NAME")
@with_hub
async def revoke(hub: HubClient, token: str) -> None:
    """Revoke a token, and cut the connections that use it."""
    revoked = await hub.revoke_token(token)
    say(f"Revoked {revoked.name} in {revoked.env or 'all environments'}.")
