"""The hub as a process: its signals, systemd and the limits that it runs under."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from contextlib import suppress

from shiftbell.errors import InvalidError
from shiftbell.systemd import Notifier
from shiftbell.times import SECOND
from shiftbell_hub.access.tls import load_certificate
from shiftbell_hub.hub import Hub, HubOptions
from shiftbell_hub.server import ADMIN_TOKEN_FILE, serving

log = logging.getLogger(__name__)


async def serve(options: HubOptions) -> None:
    _make_room()
    notifier, stop = Notifier(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    async with serving(options) as hub:
        loop.add_signal_handler(signal.SIGHUP, _reload, hub)
        gc.freeze()
        log.info("The hub is listening on %s", hub.url)
        if (token_file := hub.state_dir / ADMIN_TOKEN_FILE).exists():
            log.info("The admin's token is in %s", token_file)
        notifier.status(f"Listening on {hub.url}")
        notifier.ready()
        period = notifier.watchdog_period
        while not stop.is_set():
            notifier.watchdog()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), period and period / SECOND)
        notifier.stopping()


def _make_room() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # SQLite's threads give up the GIL at each row, and would wait 5 ms to get it back.
    sys.setswitchinterval(0.0005)


def _reload(hub: Hub) -> None:
    if hub.tls and hub.options.tls_cert:
        try:
            load_certificate(hub.tls, hub.options.tls_cert, hub.options.tls_key)
            log.info("Read the certificate again.")
        except InvalidError as error:
            log.error("Keeping the old certificate. %s", error)
