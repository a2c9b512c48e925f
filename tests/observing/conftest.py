import json
from contextlib import contextmanager

import msgspec
import pytest

from shiftbell.records import Chunk, Piece, pack
from shiftbell.schedule import Schedule
from shiftbell.wire.features import FEATURES
from shiftbell_hub.history import adding
from shiftbell_hub.tables.agents import agents, holdings, runs_in_flight
from tests.support.outboxes import SCHEDULE

ENV = "devtest"


def output(run_id, time, text, first_line=0, stream="stdout", schedule=SCHEDULE):
    text = text if isinstance(text, bytes) else text.encode()
    data = pack([Piece(time, stream, text)])
    return Chunk(run_id, schedule, time, time, first_line, text.count(b"\n"), data)


async def collected(feed):
    return [item async for item in feed]


class Past:
    """Writes what agents would have told the hub."""

    def __init__(self, hub, client):
        self._hub, self._client = hub, client

    async def records(self, *records, agent="line-1", env=ENV):
        await self._hub.db.write(adding.add_records, env, agent, records)

    async def chunks(self, *chunks, agent="line-1", env=ENV):
        await self._hub.db.write(adding.add_chunks, env, agent, chunks)

    async def event(self, family, message, env=ENV, **more):
        await self._hub.db.write(adding.add_event, env, family, message, **more)

    async def agent(self, name, connected=True, labels=None, **columns):
        row = {
            "identity": name,
            "name": name,
            "env": ENV,
            "labels": json.dumps(labels or {}),
            "version": "0.1.0",
            "features": " ".join(FEATURES),
            "hub_id": self._hub.id if connected else None,
            "connected_at": 0,
            "last_contact": self._hub.clock.now(),
        }
        await self._upsert(agents, row | columns)

    async def holds(self, agent, version="0.1.0", own=None, problem=None, schedule=SCHEDULE):
        row = {"identity": agent, "schedule": schedule, "version": version, "problem": problem}
        own = own and msgspec.msgpack.encode(own)
        await self._upsert(holdings, row | {"own": own, "changed_at": 0})

    async def running(self, agent, run_id, tick):
        row = {"identity": agent, "run_id": run_id, "schedule": SCHEDULE, "attempt": 1}
        await self._upsert(runs_in_flight, row | {"scheduled_at": tick, "started_at": tick})

    async def deploy(self, name=SCHEDULE, **fields):
        fields = {"cron": "0 * * * *", "singleton": False, "command": "true"} | fields
        await self._client.apply([Schedule(name=name, **fields)], deploy_to=ENV)

    @contextmanager
    def earlier(self, span):
        self._hub.clock.step(-span)
        yield
        self._hub.clock.step(span)

    async def _upsert(self, table, row):
        await self._hub.db.write(lambda tx: tx.upsert(table, row))


@pytest.fixture
def past(hub, client):
    return Past(hub, client)
