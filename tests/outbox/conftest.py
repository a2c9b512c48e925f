import pytest
from sqlalchemy import select
from yarl import URL

from shiftbell.records import unpack
from shiftbell_hub.access.tokens import issue
from shiftbell_hub.tables import history
from tests.support.outboxes import opened
from tests.support.proxy import Proxy


class Stored:
    """What a hub has stored, in the order that it did."""

    def __init__(self, hub):
        self._hub = hub

    async def _column(self, column):
        statement = select(column).order_by(column.table.c.seq)
        return await self._hub.db.read(lambda tx: tx.execute(statement).scalars().all())

    async def runs(self):
        return [int(run_id[4:]) for run_id in await self._column(history.records.c.run_id)]

    async def lines(self):
        pieces = [p for data in await self._column(history.chunks.c.data) for p in unpack(data)]
        return b"".join(piece.text for piece in pieces).decode().splitlines()

    async def events(self, containing=""):
        return [text for text in await self._column(history.events.c.message) if containing in text]


@pytest.fixture
def stored(hub):
    return Stored(hub)


@pytest.fixture
async def token(hub):
    return (await hub.db.write(issue, None, "agent", env="devtest")).token


@pytest.fixture
async def store(tmp_path, clock):
    async with opened(tmp_path / "agent", clock=clock) as store:
        yield store


@pytest.fixture
async def proxy(hub):
    async with Proxy(URL(hub.url).port) as proxy:
        yield proxy
