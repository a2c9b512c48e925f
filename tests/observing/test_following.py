"""Following goes on across an outage, with no gap and no repeat."""

import pytest

from tests.observing.conftest import output
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE
from tests.support.proxy import Proxy


@pytest.mark.parametrize("database", [None])
async def test_followers_wait_for_the_hub_and_go_on_where_they_were(site, hub, admin_token, past):
    async def happens(word):
        # Each is older than the last, as from an agent that was cut off for longer.
        await past.chunks(output(word, START - len(word), f"{word}\n"))
        await past.event("audit", word)

    async def all_print(text):
        for follower in followers:
            await follower.printed(text)

    async with Proxy(int(hub.url.rpartition(":")[2])) as proxy:
        site.use_hub(proxy.url, admin_token)
        await happens("first")
        followers = [site.start("logs", SCHEDULE, "-f"), site.start("events", "list", "-f")]
        await all_print("first")
        await happens("second")
        await all_print("second")
        proxy.cut()
        await all_print("Waiting for it.")
        await happens("meanwhile")
        proxy.heal()
        await all_print("meanwhile")
    for follower in followers:
        words = [line.split()[-1] for line in follower.output.splitlines() if line[0].isdigit()]
        assert words == ["first", "second", "meanwhile"]
