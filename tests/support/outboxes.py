"""An outbox and its link to a hub in this process, with no scheduler."""

import asyncio
import random
from contextlib import asynccontextmanager

import msgspec

from shiftbell.records import Chunk, Piece, Record, pack
from shiftbell_agent.link import Pacing
from shiftbell_agent.store import DEFAULT_MAX_DISK, Store
from shiftbell_agent.uplink import Uplink
from shiftbell_hubclient.dialer import Dialer
from tests.support.clock import START, ManualClock
from tests.support.waiting import eventually

EAGER = Pacing(first_retry=0.01, longest_retry=0.05)
SCHEDULE = "plant/check"


def record(n, **changes):
    time = START + n * 1000
    made = Record(
        f"run-{n}", SCHEDULE, "0.1.0", "cron", "succeeded", "Done.", time, time, time, 0, 1
    )
    return msgspec.structs.replace(made, **changes)


def chunk(n, lines=None):
    lines = lines or [f"line of run {n}"]
    time = START + n * 1000
    text = "".join(f"{line}\n" for line in lines).encode()
    return Chunk(
        f"run-{n}", SCHEDULE, time, time, 0, len(lines), pack([Piece(time, "stdout", text)])
    )


def noise(lines, seed=0):
    """Lines that compress to about 50 bytes each."""
    source = random.Random(seed)
    return [source.randbytes(48).hex() for _ in range(lines)]


@asynccontextmanager
async def opened(folder, max_disk=DEFAULT_MAX_DISK, clock=None):
    store = await Store.open(folder, max_disk, clock or ManualClock())
    try:
        yield store
    finally:
        await store.close()


async def fill(store, numbers, with_lines=False):
    for n in numbers:
        if with_lines:
            store.add(chunk(n))
        store.add(record(n))
    await store.commit()


@asynccontextmanager
async def linked(store, url, token, name="line-1", clock=None, pacing=EAGER):
    """Gives the running `Uplink`. What it would print is in `.said`."""
    said = []
    uplink = Uplink(
        store,
        Dialer(url, token),
        name,
        {},
        clock or ManualClock(),
        lambda text, _level: said.append(text),
        pacing,
    )
    uplink.said = said
    await uplink.start()
    running = asyncio.create_task(uplink.run())
    try:
        yield uplink
    finally:
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled(), running.exception()


async def flushed(uplink):
    await eventually(lambda: uplink.link.connected and uplink.sync.backlog == 0)
