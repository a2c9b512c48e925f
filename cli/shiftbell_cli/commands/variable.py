from typing import TYPE_CHECKING

import click

from shiftbell_cli.changes import report
from shiftbell_cli.printing import json_option, show
from shiftbell_cli.remote import env_option, one_env_option, with_hub

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient

name_argument = click.argument("name", metavar="PROJECT/NAME")
project_option = click.option("--project", help="Only this project's.")


@click.group("variable")
def command() -> None:
    """The values of {{names}} in schedules. Each environment has its own."""


@command.command("set", context_settings={"ignore_unknown_options": True})
@name_argument
@click.argument("value")
@one_env_option
@json_option
@with_hub
async def set_variable(hub: HubClient, name: str, value: str, env: str, as_json: bool) -> None:
    """Set a value. It applies from the next run."""
    report([await hub.set_variable(name, value, env)], as_json)


@command.command("list")
@env_option
@project_option
@json_option
@with_hub
async def list_variables(
    hub: HubClient, env: str | None, project: str | None, as_json: bool
) -> None:
    """List variables with their values, and secrets without."""
    show(
        await hub.variables(env, project),
        {
            "name": lambda variable: variable.name,
            "env": lambda variable: variable.env or "(all)",
            "value": lambda variable: "(secret)" if variable.secret else variable.value,
            "set": lambda variable: variable.updated_at,
            "by": lambda variable: variable.updated_by,
        },
        as_json=as_json,
        empty="There are none. Set one with `shiftbell variable set PROJECT/NAME VALUE`.",
    )


@command.command("unset")
@name_argument
@one_env_option
@click.option(
    "--all-envs", is_flag=True, help="Remove the value that was applied with no environment."
)
@json_option
@with_hub
async def unset(hub: HubClient, name: str, env: str, all_envs: bool, as_json: bool) -> None:
    """Remove a value."""
    report([await hub.unset_variable(name, None if all_envs else env)], as_json)
