"""Each tick around a takeover has one record on the hub."""

import pytest

from shiftbell.lead.standing import Standing, depose
from shiftbell.lead.term import Taken, Term
from shiftbell.records import Record
from shiftbell.times import DAY, MINUTE
from shiftbell_hub.deploy.deployments import require
from shiftbell_hub.lead import successions
from shiftbell_hub.tables.agents import holdings
from tests.lead.crew import ENV, NAME
from tests.support.clock import START
from tests.support.waiting import eventually


async def succeed(crew, old, new, after):
    before = Standing(term=Term(1, old))
    row = depose(before, new, Taken(after), "silent")

    def record(tx):
        successions.record(tx, ENV, NAME, require(tx, ENV, NAME), before, row, new, old)

    await crew.hub.db.write(record)


async def test_a_long_silence_shares_one_unknown_record(crew):
    await crew.deploy()
    await crew.jump(DAY)
    await succeed(crew, "a", "b", START + DAY)
    counts = [record.get("ticks", 1) for record in await crew.records()]
    singles = successions.MAX_SINGLE_UNKNOWNS
    assert counts == [DAY // MINUTE - singles] + [1] * singles


async def test_ticks_from_before_the_first_leader_had_the_schedule_are_not_unknown(crew):
    await crew.deploy()
    await crew.jump(10 * MINUTE)
    held = {"identity": "a", "schedule": NAME, "changed_at": START + 8 * MINUTE}
    await crew.hub.db.write(lambda tx: tx.upsert(holdings, held))
    await succeed(crew, "a", "b", START + 10 * MINUTE)
    assert len(await crew.records()) == 2


@pytest.mark.parametrize("database", [None], ids=["sqlite"])
async def test_a_deposed_leader_cannot_call_its_successors_ticks_missed(crew):
    await crew.deploy()
    await succeed(crew, "a", "b", START + 3 * MINUTE)
    await succeed(crew, "b", "a", START + 7 * MINUTE)

    def record(outcome, first, last):
        fields = {"ticks": last - first + 1, "last_tick": START + last * MINUTE}
        return Record("id", NAME, "1", "every", outcome, "", 0, START + first * MINUTE, **fields)

    records = [record("missed", 1, 9), record("missed", 4, 7), record("succeeded", 5, 5)]
    kept = await crew.hub.db.read(successions.own_records, ENV, "a", records)
    assert [(r.outcome, (r.scheduled_at - START) // MINUTE, r.ticks) for r in kept] == [
        ("missed", 1, 3),
        ("missed", 8, 2),
        ("succeeded", 5, 1),
    ]


@pytest.mark.parametrize("database", [None], ids=["sqlite"])
async def test_once_every_agent_runs_a_schedule_a_former_leaders_misses_count_again(crew):
    await crew.lone()
    heir = await crew.add("b")
    await crew.client.promote(NAME, ENV, "b")
    await crew.leads(heir)
    missed = [Record("id", NAME, "1", "every", "missed", "", 0, START + MINUTE)]

    def kept():
        return crew.hub.db.read(successions.own_records, ENV, "a", missed)

    assert await kept() == []
    await crew.deploy(singleton=False)
    assert await eventually(kept) == missed
