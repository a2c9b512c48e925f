"""Trades the token that many hosts share for this host's own credential, and keeps only that."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from shiftbell.errors import InvalidError, UnauthenticatedError, UnavailableError
from shiftbell.private_files import read_credential, write_private
from shiftbell_cli.installing.service import Service
from shiftbell_cli.installing.steps import Step
from shiftbell_cli.printing import say
from shiftbell_cli.remote import read_token
from shiftbell_hubclient import HubClient


def enrolment(
    service: Service, hub: str, name: str, token_file: Path | None, *, again: bool
) -> Iterator[Step]:
    HubClient(hub, "none")  # refuses a bad address while nothing has been changed yet
    enrolled_here = service.options().get("--hub") == [hub]

    async def enrol() -> None:
        if not again and await _has_credential(service, hub, name, if_unreachable=enrolled_here):
            say(f"  Kept the credential in {service.credential}.")
            return
        service.credential.parent.mkdir(parents=True, exist_ok=True)
        async with HubClient(hub, read_token(token_file)) as client:
            credential = await client.enrol(name)
        write_private(service.credential, f"{credential.token}\n".encode())

    yield Step(f"enrol as {name} with {hub}", lambda: asyncio.run(enrol()))


async def _has_credential(service: Service, hub: str, name: str, *, if_unreachable: bool) -> bool:
    try:
        async with HubClient(hub, read_credential(service.credential)) as client:
            return (await client.who_am_i()).name == name
    except FileNotFoundError, InvalidError, UnauthenticatedError:
        return False
    except UnavailableError:
        return if_unreachable
