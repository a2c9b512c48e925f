import asyncio
import threading

import pytest

from shiftbell.wire.session import Ping, Pong, RunInFlight, RunsInFlight
from shiftbell_hub.links.agents import runs_in
from tests.outbox.test_link import greeted, next_of, until_disconnected
from tests.support.clock import START


@pytest.mark.parametrize("database", [None])
async def test_reports_of_runs_hold_up_no_other_message_and_the_last_is_kept(hub, token):
    free = threading.Event()
    async with greeted(hub.url, token) as (channel, _):
        channel.send(Ping())
        await next_of(channel, Pong)
        slow = asyncio.create_task(hub.db.write(lambda _: free.wait()), eager_start=True)
        try:
            for n in range(20):
                channel.send(RunsInFlight((RunInFlight(f"run-{n}", "a/b", START, START, 1),)))
            channel.send(Ping())
            await next_of(channel, Pong)
        finally:
            free.set()
    await slow
    await until_disconnected(hub)
    assert [run.run_id for run in await hub.db.read(runs_in)] == ["run-19"]
