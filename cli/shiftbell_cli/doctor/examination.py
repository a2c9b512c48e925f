"""Runs every check in turn."""

import asyncio
import os
from collections.abc import Iterator

from shiftbell.clock import Clock
from shiftbell_cli.doctor import host, network, state
from shiftbell_cli.doctor.commands import check_commands
from shiftbell_cli.doctor.finding import Finding
from shiftbell_cli.doctor.setup import Setup, acting_as, owner_of
from shiftbell_cli.remote import read_token


def examine(setup: Setup, clock: Clock) -> Iterator[Finding]:
    yield host.check_clock(clock.now(), synchronised=host.is_synchronised())
    yield from host.check_disk(setup.state_dir)
    with acting_as(owner_of(setup.state_dir)):
        store, kept = state.read_store(setup.state_dir)
        findings = [*state.check_folder(setup.state_dir), store, *check_commands(setup, kept)]
    yield from findings
    yield from _check_hub(setup, clock)
    yield from asyncio.run(network.check_pair(setup.peer_listen, kept))


def _check_hub(setup: Setup, clock: Clock) -> list[Finding]:
    if not setup.hub:
        return [Finding("hub", "ok", "None is named, so none was checked. See --hub.")]
    if not (setup.token_file or os.environ.get("SHIFTBELL_TOKEN")):
        fix = "Give --token-file, or set SHIFTBELL_TOKEN."
        return [Finding("hub", "problem", "There is no token to try.", fix)]
    try:
        token = read_token(setup.token_file)
    except OSError as error:
        message = f"Cannot read {setup.token_file}: {error.strerror}."
        return [Finding("hub", "problem", message, "Run this with sudo, or install again.")]
    return asyncio.run(network.check_hub(setup.hub, token, clock))
