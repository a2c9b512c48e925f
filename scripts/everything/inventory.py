"""What there is to time, as the product itself lists it."""

import inspect

import click

from shiftbell_cli.main import shiftbell
from shiftbell_hub.http import make_app
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from shiftbell_hubclient.transport import Transport


def _commands(command, name):
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield name
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from _commands(command.get_command(context, child), f"{name} {child}")


def _methods():
    for name, _ in inspect.getmembers(HubClient, inspect.isfunction):
        if not name.startswith("_") and not hasattr(Transport, name):
            yield f"client.{name}"


async def _routes(folder):
    async with serving(HubOptions(state_dir=folder, port=0)) as hub:
        routes = make_app(hub).router.routes()
    return {f"{r.method} {r.resource.canonical}" for r in routes if r.method != "HEAD"}


async def left_out(stage, folder):
    names = [*_commands(shiftbell, "shiftbell"), *_methods()]
    untimed = [n for n in names if not any(f"{s} ".startswith(f"{n} ") for s in stage.samples)]
    return untimed + sorted(await _routes(folder) - stage.routes)
