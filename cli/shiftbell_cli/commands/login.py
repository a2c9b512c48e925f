import asyncio
from pathlib import Path

import click

from shiftbell.errors import NotFoundError
from shiftbell_cli.printing import say
from shiftbell_cli.remote import read_token, save_login
from shiftbell_cli.types import EXISTING_FILE
from shiftbell_hubclient import HubClient


@click.command("login")
@click.argument("url")
@click.option("--token-file", type=EXISTING_FILE, help="Default: SHIFTBELL_TOKEN, or ask.")
@click.option("--env", help="The environment that commands use when they name none.")
def command(url: str, token_file: Path | None, env: str | None) -> None:
    """Check a token against the hub at URL, and remember both."""
    asyncio.run(_log_in(url, read_token(token_file), env))


async def _log_in(url: str, token: str, env: str | None) -> None:
    async with HubClient(url, token) as hub:
        me = await hub.who_am_i()
        names = [environment.name for environment in await hub.environments()]
    if env and env not in names:
        raise NotFoundError(f"There is no environment {env!r}. There are: {', '.join(names)}.")
    env = env or me.env
    save_login(hub.url, token, env)
    say(f"Logged in to {hub.url} as {me.name} ({me.role}).")
    if env:
        say(f"The default environment is {env}.")
