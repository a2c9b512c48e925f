"""Starts and stops a hub."""

import asyncio
import fcntl
import importlib
import logging
import pkgutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from aiohttp import web
from sqlalchemy import insert

from shiftbell.addresses import format_address
from shiftbell.clock import Clock
from shiftbell.errors import ConflictError, ShiftbellError, UnavailableError
from shiftbell.private_files import read_credential, write_private
from shiftbell_hub import api, presence
from shiftbell_hub.access.keys import open_keys
from shiftbell_hub.access.tls import server_context
from shiftbell_hub.access.tokens import issue, with_pin
from shiftbell_hub.endpoints import LOOPS, Loop
from shiftbell_hub.environments import FIRST_ENVIRONMENTS, environment_names
from shiftbell_hub.http import make_app
from shiftbell_hub.hub import Hub, HubOptions
from shiftbell_hub.schema import migrate
from shiftbell_hub.store.bus import Bus
from shiftbell_hub.store.database import Database
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import environments

log = logging.getLogger(__name__)

ADMIN_TOKEN_FILE = "admin.token"
LOCK_FILE = "hub.lock"

for module in pkgutil.iter_modules(api.__path__):
    importlib.import_module(f"{api.__name__}.{module.name}")


@contextmanager
def owning(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (state_dir / LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"A hub is running on {state_dir}. Stop it first.") from None
        yield


@asynccontextmanager
async def serving(options: HubOptions, clock: Clock | None = None) -> AsyncIterator[Hub]:
    clock, bus = clock or Clock(), Bus()
    async with AsyncExitStack() as stack:
        stack.enter_context(owning(options.state_dir))
        db = Database(options.state_dir, options.database, clock, bus)
        stack.push_async_callback(db.close)
        await db.listen()
        await db.write(lambda tx: migrate(tx.connection))
        hub = Hub(options, clock, bus, db, await db.write(open_keys, options.state_dir))
        hub.tls, hub.pin = await server_context(hub)
        await db.write(_prepare, hub)
        stack.push_async_callback(_leave, hub)

        # Open streams would stall the shutdown, so they are cut at once.
        runner = web.AppRunner(
            make_app(hub), access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        loops = [asyncio.create_task(_keep_running(loop, hub)) for loop in LOOPS]
        stack.push_async_callback(_cancel, loops)
        site = web.TCPSite(runner, options.host, options.port, ssl_context=hub.tls, backlog=4096)
        try:
            await site.start()
        except OSError as error:
            address = format_address(options.host, options.port)
            raise ConflictError(f"Cannot listen on {address}: {error.strerror}") from None
        address = format_address(options.host, runner.addresses[0][1])
        hub.url = f"{'https' if hub.tls else 'http'}://{address}"
        yield hub


def write_admin_token(tx: Tx, state_dir: Path, pin: str | None) -> None:
    token = issue(tx, pin, "admin", name="admin").token
    write_private(state_dir / ADMIN_TOKEN_FILE, f"{token}\n".encode())


def _prepare(tx: Tx, hub: Hub) -> None:
    token_file = hub.state_dir / ADMIN_TOKEN_FILE
    if not environment_names(tx):
        tx.execute(insert(environments), [{"name": name} for name in FIRST_ENVIRONMENTS])
        write_admin_token(tx, hub.state_dir, hub.pin)
    elif token_file.exists():
        token = read_credential(token_file)
        if (pinned := with_pin(token, hub.pin)) != token:
            write_private(token_file, f"{pinned}\n".encode())
    put_setting(tx, "pin", hub.pin or "")
    if get_setting(tx, "restore") == "pending":
        put_setting(tx, "restore", "started")
        put_setting(tx, "restored_at", str(tx.now))
    presence.arrive(tx, hub)


async def _leave(hub: Hub) -> None:
    with suppress(UnavailableError):
        await hub.db.write(presence.remove, [hub.id])


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def _keep_running(loop: Loop, hub: Hub) -> None:
    reported = ""
    while True:
        try:
            return await loop(hub)
        except Exception as error:
            cause = _cause_of(error)
            if str(cause) != reported:
                trace = None if isinstance(cause, ShiftbellError) else error
                log.error("%s failed: %s", loop.__name__, cause, exc_info=trace)
            reported = str(cause)
        await asyncio.sleep(1)


def _cause_of(error: Exception) -> Exception:
    """A loop with several tasks fails with a group, whose own text says nothing."""
    while isinstance(error, ExceptionGroup):
        error = (error.split(ShiftbellError)[1] or error).exceptions[0]
    return error
