"""A tick that was recorded as not run, and is then settled again, still has just one record."""

from collections import Counter

import pytest
from sqlalchemy import select

from shiftbell.records import Record
from shiftbell.times import DAY, HOUR, MINUTE
from shiftbell_hub.history import records as stored
from shiftbell_hub.history import totals
from shiftbell_hub.history.adding import add_records
from shiftbell_hub.lead import successions
from shiftbell_hub.queue import ticking
from shiftbell_hub.store.settings import put_setting
from shiftbell_hub.tables.history import rollups
from tests.lead.crew import ENV, NAME
from tests.lead.test_successions import succeed
from tests.support.clock import START
from tests.support.rig import Rig, job
from tests.support.waiting import eventually


def minutes(records):
    return sorted(((r.scheduled_at - START) // MINUTE, r.ticks, r.outcome) for r in records)


async def on_hub(crew):
    rows = await crew.hub.db.read(stored.fetch, stored.query(stored.of_schedule(ENV, NAME)))
    return minutes(row.record for row in rows)


async def has(crew, expected):
    async def arrived():
        return await on_hub(crew) == expected

    await eventually(arrived)
    counts, rolled_up = Counter(), Counter()
    for _, ticks, outcome in expected:
        counts[outcome] += ticks
    hours = select(rollups.c.tally).where(rollups.c.span == HOUR)
    for tally in await crew.hub.db.read(lambda tx: tx.execute(hours).scalars().all()):
        rolled_up.update(totals.decode_tally(tally).outcomes)
    summary = (await crew.hub.db.read(totals.load_summaries, ENV))[NAME]
    assert Counter(summary.outcomes) == rolled_up == counts


@pytest.mark.parametrize("ahead", [60, 70 * 365 * DAY // MINUTE], ids=["an hour", "decades"])
async def test_ticks_missed_under_a_clock_that_ran_ahead_are_withdrawn(
    crew, tmp_path, site, admin_token, ahead
):
    token = (await crew.client.create_token("agent", ENV)).token
    async with Rig(tmp_path / "a", hub=crew.hub.url, token=token) as rig:
        await rig.give(job(NAME, every=MINUTE))
        await rig.step(ahead * MINUTE)
        await has(crew, [(1, ahead - 1, "missed"), (ahead, 1, "succeeded")])
        await rig.step((2 - ahead) * MINUTE)
        await rig.advance(2 * MINUTE)
        expected = [(1, 2, "missed"), *((at, 1, "succeeded") for at in (3, 4, ahead))]
        assert minutes(rig.records()) == expected
        await has(crew, expected)

    site.use_hub(crew.hub.url, admin_token)
    for source in (["--env", ENV], ["--state-dir", tmp_path / "a"]):
        (status,) = (await site.run("status", NAME, "--json", *source, code=None)).rows
        assert status["runs"] == 3
        events = (await site.run("events", "list", "--family", "schedule", "--json", *source)).out
        assert "Missed 2 ticks from 2027-01-04T12:01:00Z to 2027-01-04T12:02:00Z: " in events


def made(outcome, first, last=None):
    span = {"ticks": last - first + 1, "last_tick": START + last * MINUTE} if last else {}
    tick = START + first * MINUTE
    return Record(f"{outcome}-{first}", NAME, "1", "every", outcome, "", START, tick, **span)


async def report(crew, agent, *records):
    await crew.hub.db.write(
        lambda tx: add_records(tx, ENV, agent, successions.own_records(tx, ENV, agent, records))
    )


async def test_what_a_leader_called_missed_ahead_of_time_goes_to_its_successor(crew):
    await crew.deploy()
    await report(crew, "a", made("missed", 1, 60))
    await succeed(crew, "a", "b", START + 2 * MINUTE)
    await report(crew, "b", made("succeeded", 3))
    outcomes = [each for each in await on_hub(crew) if each[2] != "unknown"]
    assert outcomes == [(1, 2, "missed"), (3, 1, "succeeded")]


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_takeovers_that_a_restore_forgot_leave_one_record_for_each_tick(crew, order):
    """Since the backup, b led for ticks 4 to 7 while a was cut off, and then a led again."""
    await crew.deploy()
    await crew.hub.db.write(put_setting, "restored_at", str(START + HOUR))
    resent = {
        "a": [made("missed", 1, 9), made("succeeded", 10)],
        "b": [made("missed", 4, 5), made("succeeded", 6), made("failed", 7)],
    }
    for agent in order:
        await report(crew, agent, *resent[agent])
    records = await on_hub(crew)
    ticks = [(first + n, outcome) for first, count, outcome in records for n in range(count)]
    ran = {6: "succeeded", 7: "failed", 10: "succeeded"}
    assert ticks == [(tick, ran.get(tick, "missed")) for tick in range(1, 11)]
    await has(crew, records)


async def test_queued_ticks_missed_under_a_hubs_wrong_clock_are_withdrawn(crew):
    def tick(tx):
        for ticker in ticking.tickers(tx, ENV):
            ticker.advance()

    await crew.deploy(dispatch="queue")
    for step in (0, HOUR, 2 * MINUTE - HOUR):
        crew.clock.step(step)
        await crew.hub.db.write(tick)
    # With no worker the first tick still waits, so later ones are skipped. 3 to 59 are due again.
    assert await on_hub(crew) == [(1, 1, "missed"), (2, 1, "skipped"), (60, 1, "skipped")]
