import sys
from typing import TYPE_CHECKING

import click

from shiftbell.errors import InvalidError
from shiftbell.variables import MAX_VALUE_BYTES
from shiftbell_cli.changes import report
from shiftbell_cli.commands.variable import name_argument, project_option, unset
from shiftbell_cli.printing import json_option, show
from shiftbell_cli.remote import env_option, one_env_option, with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.group("secret")
def command() -> None:
    """Variables that are encrypted on the hub, never shown, and masked in output."""


def _read_value() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True))
    data = sys.stdin.buffer.read(MAX_VALUE_BYTES + 8)  # with room for a BOM and a line end
    try:
        value = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError("A secret is UTF-8 text. Encode binary data, say as Base64.") from None
    value = value.removesuffix("\r\n" if value.endswith("\r\n") else "\n")
    if not value:
        raise InvalidError("Standard input was empty. Give the secret's value there.")
    return value


def _refuse_value(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> None:
    if given:
        raise InvalidError("Give the value on standard input: other users can see arguments.")


@command.command("set")
@name_argument
@click.argument("value", nargs=-1, metavar="", expose_value=False, callback=_refuse_value)
@one_env_option
@json_option
def set_secret(name: str, env: str, as_json: bool) -> None:
    """Set a secret from standard input, less one line end. It applies from the next run."""
    _send(name, _read_value(), env, as_json)


@with_hub
async def _send(hub: HubClient, name: str, value: str, env: str, as_json: bool) -> None:
    report([await hub.set_variable(name, value, env, secret=True)], as_json)


@command.command("list")
@env_option
@project_option
@json_option
@with_hub
async def list_secrets(hub: HubClient, env: str | None, project: str | None, as_json: bool) -> None:
    """List the names of secrets."""
    show(
        [variable for variable in await hub.variables(env, project) if variable.secret],
        {
            "name": lambda secret: secret.name,
            "env": lambda secret: secret.env,
            "set": lambda secret: secret.updated_at,
            "by": lambda secret: secret.updated_by,
        },
        as_json=as_json,
        empty="There are none. Set one with `shiftbell secret set PROJECT/NAME`.",
    )


command.add_command(unset)
