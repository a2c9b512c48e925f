"""The event stream."""

import sys
from collections.abc import AsyncGenerator

from shiftbell.api.observing import Event, Events
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import serves
from shiftbell_hub.environments import environments_in
from shiftbell_hub.history import events
from shiftbell_hub.history.usage import last_seq
from shiftbell_hub.hub import Hub

_PAGE = 1000


@serves(Events)
async def list_events(hub: Hub, caller: Caller, request: Events) -> AsyncGenerator[list[Event]]:
    envs = await hub.db.read(environments_in, request.env)
    after, last = request.after or 0, request.last
    before = sys.maxsize if request.before is None else request.before
    with hub.bus.watch(*[f"events:{env}" for env in envs]) as changes:
        while True:
            through = await hub.db.read(last_seq)
            seqs = range(after + 1, min(through + 1, before))
            if last:
                yield await hub.db.read(events.page, envs, request, seqs, last, newest=True)
            else:
                while seqs:
                    page = await hub.db.read(events.page, envs, request, seqs, _PAGE)
                    yield page
                    seqs = range(page[-1].seq + 1 if len(page) == _PAGE else seqs.stop, seqs.stop)
            if not request.follow:
                return
            after, last = max(after, through), None
            await changes.wait()
