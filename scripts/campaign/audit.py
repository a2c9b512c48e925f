"""Holds three accounts against each other: the jobs' stamps, the agents' stores and the hub's."""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import msgspec

from campaign.factory import ENV, KEEP_LEADING, PAIRS, SERIES, series_of
from shiftbell.api.observing import RunRecord
from shiftbell.clock import Clock
from shiftbell.records import Record
from shiftbell.times import SECOND, format_time, to_millis
from tests.support.waiting import PATIENCE

MAY_HAVE_RUN = {"succeeded", "interrupted"}
DID_NOT_RUN = {"missed", "skipped"}
LED = {schedule.name for schedule in [*PAIRS, KEEP_LEADING]}


@dataclass
class Accounts:
    ticks: range  # those that must be accounted for
    stamps: list
    kept: dict[str, list[Record]]  # by agent
    records: list[RunRecord]  # the hub's, in its order

    def violations(self, excused=lambda record: False):
        """`excused` says which records may stay `unknown`."""
        return [
            *self._ticks_run_twice(),
            *self._records_repeated(),
            *self._records_lost_or_out_of_order(),
            *self._stamps_against_records(excused),
            *self._ticks_not_accounted_for_once(),
            *(f"Still unknown: {_told(r)}" for r in self._unknown() if not excused(r)),
        ]

    def outcomes(self):
        """In ticks."""
        return Counter(r.outcome for r in self.records for t in ticks_in(r) if t in self.ticks)

    def _unknown(self):
        return [record for record in self.records if record.outcome == "unknown"]

    def _ticks_run_twice(self):
        runs = Counter((series_of(s.schedule, s.agent), s.tick) for s in self.stamps)
        for (series, tick), count in runs.items():
            if count > 1:
                yield f"Ran {count} times: {series} at {format_time(tick)}"

    def _records_repeated(self):
        for run_id, count in Counter(record.run_id for record in self.records).items():
            if count > 1:
                yield f"Stored {count} times: {run_id}"

    def _records_lost_or_out_of_order(self):
        place = {record.run_id: n for n, record in enumerate(self.records)}
        for agent, kept in self.kept.items():
            places = [place[record.run_id] for record in kept if record.run_id in place]
            if places != sorted(places):
                yield f"Out of order: the records of {agent}"
            for record in kept:
                if record.run_id in place:
                    stored = self.records[place[record.run_id]]
                    if (stored.agent, stored.outcome) != (agent, record.outcome):
                        yield f"Changed: {record} of {agent} became {_told(stored)}"
                # The hub leaves out what a deposed leader says of its successor's ticks.
                elif not (record.schedule in LED and record.outcome in DID_NOT_RUN):
                    yield f"Lost: {record} of {agent}"

    def _stamps_against_records(self, excused):
        by_run = {record.run_id: record for record in self.records}
        for stamp in self.stamps:
            record = by_run.get(stamp.run_id)
            if record is None:
                if stamp.tick < self.ticks.stop:
                    yield f"Ran with no record: {stamp}"
            elif (record.schedule, ticks_in(record)[0], record.agent) != stamp[:3] or (
                record.outcome not in MAY_HAVE_RUN and not excused(record)
            ):
                yield f"Ran as {stamp}, but recorded as {_told(record)}"
        stamped = {stamp.run_id for stamp in self.stamps}
        for record in self.records:
            if record.outcome == "succeeded" and record.run_id not in stamped:
                yield f"Never ran: {_told(record)}"

    def _ticks_not_accounted_for_once(self):
        covering = defaultdict(list)
        for record in self.records:
            ticks = ticks_in(record)
            if len(ticks) != record.ticks:
                yield f"Miscounts its ticks: {_told(record)}"
            for tick in ticks:
                covering[series_of(record.schedule, record.agent), tick].append(record)
        for (series, tick), records in covering.items():
            if len(records) > 1:
                both = "; ".join(map(_told, records))
                yield f"Counted twice: {series} at {format_time(tick)}: {both}"
        for series in SERIES:
            for tick in self.ticks:
                if (series, tick) not in covering:
                    yield f"Not accounted for: {series} at {format_time(tick)}"


def ticks_in(record):
    first = to_millis(record.scheduled_at)
    return range(first, to_millis(record.last_tick or record.scheduled_at) + 1, SECOND)


def _told(record):
    return (
        f"[{record.schedule} {record.scheduled_at:%T} x{record.ticks} {record.outcome} "
        f"by {record.agent or 'the hub'}, {record.run_id}: {record.message}]"
    )


async def gather(factory, through):
    """Each account is read after the one that it must have caught up with."""
    factory.read_outboxes()
    kept = {
        agent: [record for record in outbox.values() if record.scheduled_at <= through]
        for agent, outbox in factory.outboxes.items()
    }
    events = await factory.events("schedule")
    records = [msgspec.convert(event.body, RunRecord) for event in events if event.run_id]
    return Accounts(range(factory.began, through + 1, SECOND), factory.stamps, kept, records)


async def audit(factory, excused=lambda record: False, patience=PATIENCE):
    """The accounts up to now, and what is still wrong once things have had time to settle."""
    through, deadline = Clock().now(), time.monotonic() + patience
    while True:
        await asyncio.sleep(1)
        accounts = await gather(factory, through)
        violations = accounts.violations(excused)
        violations += [f"Has not run again: {name}" for name in factory.idle_since(through)]
        if not violations or time.monotonic() > deadline:
            return accounts, violations + await _other_violations(factory)


async def _other_violations(factory):
    async def read_lines():
        return [line async for line in factory.client.logs(env=ENV)]

    printed = Counter(
        line.run_id for line in await factory.ask(read_lines) if line.stream == "stdout"
    )
    found = [f"Its line is stored {n} times: {run}" for run, n in printed.items() if n > 1]
    for machine in factory.machines:
        found += [f"{machine.name} exited by itself, with {code}" for code in machine.crashes]
        if "Traceback" in machine.service.output:
            found.append(f"{machine.name} printed a traceback, in {machine.service.log}")
    return found
