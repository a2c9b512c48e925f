"""Agents so light that thousands fit in one process.

Each has the real link, outbox, batches and rules for leading. Its database is in memory, a tick
leaves a record and two lines but starts no command, and a leader asks its standby by a call.
"""

import asyncio
import sqlite3
import time
from collections import Counter
from itertools import chain

from msgspec.structs import replace

from benching import one_run
from shiftbell.clock import Clock
from shiftbell.lead.member import HUB, Member
from shiftbell.lead.timings import Timings
from shiftbell.ledger import Ledger
from shiftbell.records import Chunk
from shiftbell.times import SECOND
from shiftbell.triggers import trigger_of
from shiftbell.wire.assignments import Assign, Held
from shiftbell.wire.lead import Grants, Postings
from shiftbell.wire.session import Holding, Holdings, identity_of
from shiftbell_agent.store import DEFAULT_MAX_DISK, outbox, schema
from shiftbell_agent.uplink import Uplink
from shiftbell_hubclient.dialer import Dialer

CLOCK = Clock()


def nothing(*_, **__):
    pass


class MemoryStore:
    """As much of a store as an `Uplink` uses. It times how long records wait for the hub."""

    problem, disk_is_full, used, max_disk = None, False, 0, DEFAULT_MAX_DISK
    put = commit_soon = report_loss = nothing

    def __init__(self, key):
        self.key, self.records_added = key, 0
        self.confirmed = dict.fromkeys(outbox.LANES, 0)
        self.waits, self._made_at, self._on_change = [], {}, []
        self._db = sqlite3.connect(":memory:", isolation_level=None)
        for statement in chain.from_iterable(schema.MIGRATIONS):
            self._db.execute(statement)

    def on_change(self, callback):
        self._on_change.append(callback)

    async def run(self, work, *args):
        return work(self._db, *args)

    async def commit(self):
        pass

    def add(self, *items):
        records = [outbox.row_of(item) for item in items if not isinstance(item, Chunk)]
        chunks = [outbox.row_of(item) for item in items if isinstance(item, Chunk)]
        with schema.transaction(self._db):
            outbox.append(self._db, "records", records)
            outbox.append(self._db, "logs", chunks)
        self.records_added += len(records)
        self._made_at[self.records_added] = time.monotonic()
        for callback in self._on_change:
            callback()

    def confirm(self, lane, seq):
        self.confirmed[lane] = seq
        if lane == "logs":  # a run has one chunk, which is never stored before its record
            for done in [made for made in self._made_at if made <= seq]:
                self.waits.append((time.monotonic() - self._made_at.pop(done)) * 1000)


class Fleet:
    def __init__(self, url, token, source):
        self.url, self.token, self.source = url, token, source
        self.up = {}  # by identity
        self.runs = Counter()  # by schedule and tick
        self.firing = True


class Agent:
    """It is also its member's host."""

    save = give_up = nothing

    def __init__(self, fleet, number, labels):
        self.name, self._number, self._fleet = f"line-{number:06}", number, fleet
        self.own = f"plant/job-{number}"  # the schedule that it is meant to lead
        self.store = MemoryStore(fleet.source.randbytes(32))
        dialer = Dialer(fleet.url, fleet.token)
        self._uplink = Uplink(self.store, dialer, self.name, labels, CLOCK, nothing)
        self.member = Member(identity_of(self.store.key), {}, self, Timings(), CLOCK.monotonic())
        self.member.listening(f"{self.name}:1")
        self.schedules, self._digests, self._triggers = {}, {}, {}
        self._permits, self._ledgers = {}, {}
        self.link = link = self._uplink.link
        link.on_connect(self._greet)
        link.on_disconnect(self.member.disconnected)
        link.on(Assign, self._take)
        link.on(Postings, self._told)
        link.on(Grants, lambda grants: self.member.granted(HUB, grants, CLOCK.now()))

    def start(self):
        self._fleet.up[self.member.me] = self
        self._tasks = [asyncio.create_task(work()) for work in (self._uplink.run, self._tick)]

    def stop(self):
        del self._fleet.up[self.member.me]
        for task in self._tasks:
            task.cancel()

    @property
    def is_flushed(self):
        return self.store.confirmed["logs"] == self.store.records_added

    @property
    def leads(self):
        return self._permits.keys()

    def remember(self, runs):
        """Put copies of these runs in the outbox, as its own."""
        self.store.add(
            *(
                replace(item, run_id=f"{item.run_id[:-8]}{self._number:08x}", schedule=self.own)
                for item in chain.from_iterable(runs)
            )
        )

    def ticks(self, schedule):
        return self._triggers.get(schedule)

    def ledger(self, schedule):
        return self._ledgers.get(schedule)

    def is_idle(self, _schedule):
        return True

    def refuses(self, _schedule):
        return False

    def busy(self):
        return {}

    def permit(self, schedule, permit):
        if permit is None:
            self._permits.pop(schedule, None)
        else:
            self._permits[schedule] = permit
            self._ledgers.setdefault(schedule, Ledger(CLOCK.now()))

    def _greet(self):
        self._report_holdings()
        self.link.send(Held(self._digests))
        self.member.connected()
        self._step()

    def _report_holdings(self):
        held = {name: Holding(schedule.version) for name, schedule in self.schedules.items()}
        self.link.send(Holdings(True, held))

    def _take(self, message):
        for digest, assignment in message.changed:
            name = assignment.schedule.name
            self.schedules[name], self._digests[name] = assignment.schedule, digest
            self._triggers[name] = trigger_of(assignment.schedule)
        if message.changed:
            self._report_holdings()

    def _told(self, postings):
        self.member.told(postings, CLOCK.now(), CLOCK.monotonic())
        self._step()

    def _step(self):
        now, uptime = CLOCK.now(), CLOCK.monotonic()
        report, asks = self.member.step(now, uptime)
        if report:
            self.link.send(report)
        for peer, ask in asks.items():
            if standby := self._fleet.up.get(peer.identity):
                grants = standby.member.asked(self.member.me, ask, now, uptime)
                self.member.granted(peer.identity, grants, now)

    def _fire(self):
        for schedule, permit in self._permits.items():
            tick = self._triggers[schedule].latest_through(CLOCK.now())
            if tick > self._ledgers[schedule].cursor and permit.covers(tick):
                self._ledgers[schedule] = Ledger(tick, ((tick, tick),))
                self._fleet.runs[schedule, tick] += 1
                self.store.add(*one_run(schedule, tick, self._fleet.source))

    async def _tick(self):
        await asyncio.sleep(self._fleet.source.random())
        while True:
            self._step()
            if self._fleet.firing:
                self._fire()
            await CLOCK.sleep(SECOND)
