"""How commands find their hub: from the environment, or from what `login` saved."""

import asyncio
import functools
import json
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

import click

from shiftbell.errors import InvalidError
from shiftbell.private_files import read_credential, write_private
from shiftbell_cli.places import login_file

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient

# Where a change goes when nothing names an environment: never to production.
FALLBACK_ENV = "devtest"


def save_login(url: str, token: str, env: str | None) -> None:
    login_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(login_file(), json.dumps({"url": url, "token": token, "env": env}).encode())


def _saved_login() -> dict[str, str]:
    """Empty when SHIFTBELL_HUB names another hub, which must not see the saved token."""
    try:
        login = dict(json.loads(login_file().read_bytes()))
    except FileNotFoundError:
        return {}
    except ValueError, TypeError:
        raise InvalidError(f"{login_file()} is damaged. Run `shiftbell login` again.") from None
    named = os.environ.get("SHIFTBELL_HUB", "").rstrip("/")
    return login if named in ("", login.get("url")) else {}


def read_token(token_file: Path | None) -> str:
    """From a file, SHIFTBELL_TOKEN or standard input: never an argument, which others can see."""
    if token_file:
        return read_credential(token_file)
    if token := os.environ.get("SHIFTBELL_TOKEN") or read_hidden_line("Token"):
        return token
    raise InvalidError("Give the token on standard input, or with --token-file.")


def read_hidden_line(prompt: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True)).strip()
    return sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace").strip()


def connect() -> HubClient:
    from shiftbell_hubclient import HubClient

    login = _saved_login()
    url = os.environ.get("SHIFTBELL_HUB") or login.get("url")
    token = os.environ.get("SHIFTBELL_TOKEN") or login.get("token")
    if not (url and token):
        raise InvalidError(
            "No hub is known. Run `shiftbell login URL`, or set SHIFTBELL_HUB and SHIFTBELL_TOKEN."
        )
    return HubClient(url, token)


def with_hub[**P](
    command: Callable[Concatenate[HubClient, P], Awaitable[None]],
) -> Callable[P, None]:
    """Run an async command with a client as its first argument. Put it below click's decorators."""

    async def connected(*args: P.args, **kwargs: P.kwargs) -> None:
        async with connect() as hub:
            await command(hub, *args, **kwargs)

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(connected(*args, **kwargs))

    return run


def default_env() -> str | None:
    return _saved_login().get("env")


env_option = click.option(
    "--env", default=default_env, help="The environment. Default: login's, or else all of them."
)
one_env_option = click.option(
    "--env",
    default=lambda: default_env() or FALLBACK_ENV,
    help=f"The environment. Default: login's, or else {FALLBACK_ENV}.",
)
