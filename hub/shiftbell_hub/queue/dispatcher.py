"""Hands the queue's items to the workers on this hub's links.

An item is stored as a worker's before it is sent, and it is sent once. If that message is lost,
the worker finds the item among those it is said to hold, and gives it back.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, select

from shiftbell.times import Millis
from shiftbell.wire.work import Item, Take, Work
from shiftbell_hub.deploy.assigning import Assigner
from shiftbell_hub.deploy.deployments import Catalog, catalog
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.gateway import AgentLink
from shiftbell_hub.queue import work
from shiftbell_hub.queue.planning import ASK_ANOTHER_AFTER, Plan, Pool, Worker, plan
from shiftbell_hub.queue.work import Entry
from shiftbell_hub.stale import Stale
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.work import cancellations

HEAD = 32  # waiting items that are read beyond those that the workers have room for

_CANCELLATIONS = select(cancellations.c.worker, cancellations.c.run_id).where(
    cancellations.c.env == bindparam("env")
)


@dataclass(eq=False, kw_only=True)
class _Linked(Worker):
    link: AgentLink
    take_at: Millis = 0  # by the worker's own clock
    sent: int = 0
    told: Work = field(default_factory=Work)

    def tell(self, message: Work, now: Millis) -> None:
        """Unless it is no news. That it holds less can wait, until it holds nothing."""
        holds_more = not message.held.items() <= self.told.held.items()
        holds_nothing = bool(self.told.held) and not message.held
        cancels = not set(message.cancelled) <= set(self.told.cancelled)
        if not (message.ask or holds_more or holds_nothing or cancels):
            return
        self.link.send(message)
        self.told = Work(held=message.held, cancelled=message.cancelled)
        self.sent += len(message.items)
        if self.slots is not None:
            self.slots -= len(message.items)
        if message.ask:
            self.asked_at = now


class _Snapshot(NamedTuple):
    catalog: Catalog
    assigned: list[Entry]  # handed out, or invoked on one agent
    waiting: list[Entry]  # the oldest of the rest
    cancelled: dict[str, list[str]]  # by worker


class _Matching(NamedTuple):
    revision: str | None
    by_schedule: dict[str, list[Worker]]
    everyone: set[Worker]


class Dispatcher:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._stale = Stale(hub, "work:")
        self._assigner = hub.part(Assigner)
        self._workers: defaultdict[str, dict[str, _Linked]] = defaultdict(dict)
        self._holding: defaultdict[str, set[str]] = defaultdict(set)  # told of something
        self._matchings: dict[str, _Matching] = {}
        self._to_rematch: set[str] = set()
        self._assigner.on_sent(self._rematch)

    def welcome(self, link: AgentLink) -> None:
        self._workers[link.env][link.identity] = _Linked(link.identity, link=link)
        self._to_rematch.add(link.env)

    def forget(self, link: AgentLink) -> None:
        self._workers[link.env].pop(link.identity, None)
        self._rematch(link.env)

    def hear(self, link: AgentLink, take: Take) -> None:
        worker = self._workers[link.env][link.identity]
        worker.slots = take.slots - (worker.sent - take.received)
        worker.said_at, worker.asked_at = self._hub.clock.monotonic(), None
        worker.take_at, worker.unable = take.at, take.unable
        self._stale.add(link.env)

    async def run(self) -> None:
        await self._stale.serve(self._dispatch)

    def _rematch(self, env: str) -> None:
        self._to_rematch.add(env)
        self._stale.add(env)

    async def _dispatch(self, env: str) -> Millis | None:
        if env in self._to_rematch:
            self._to_rematch.remove(env)
            self._matchings.pop(env, None)
        # Only links that are older than the snapshot, or one could be told less than it holds.
        if not (workers := dict(self._workers[env])):
            return None
        hub = self._hub
        # A long queue means busy workers, so its head is nearly always enough to fill them.
        pooled = self._matchings[env].everyone if env in self._matchings else ()
        head = HEAD + sum(max(worker.slots or 0, 0) for worker in pooled)
        snapshot = await hub.db.read(_look, env, head)
        planned = self._plan(env, snapshot, workers)
        if len(snapshot.waiting) == head and planned.leaves_room(self._matchings[env].everyone):
            snapshot = await hub.db.read(_look, env, None)
            planned = self._plan(env, snapshot, workers)

        gifts = [(workers[worker.identity].link, ids) for worker, ids in planned.give.items()]
        given = await hub.db.write(_hand_out, gifts) if gifts else {}
        self._tell_all(env, workers, snapshot, given, {worker.identity for worker in planned.ask})
        # A question can go unanswered, and a pause can end, with no topic to say so.
        return hub.clock.now() + ASK_ANOTHER_AFTER if snapshot.waiting else None

    def _plan(self, env: str, snapshot: _Snapshot, workers: dict[str, _Linked]) -> Plan:
        by_name, clock = snapshot.catalog.by_name, self._hub.clock

        def addressee(entry: Entry) -> Worker | None:
            worker, deployment = workers.get(entry.worker or ""), by_name.get(entry.schedule)
            holds = worker and deployment and self._assigner.holds(worker.link, deployment)
            return worker if holds else None

        pools, now = {}, clock.now()
        if snapshot.waiting:
            matching = self._matching(env, snapshot.catalog, workers).by_schedule
            for name in {entry.schedule for entry in snapshot.waiting} & matching.keys():
                if (deployment := by_name[name]).resolved and not deployment.paused(now):
                    pools[name] = Pool(matching[name], deployment.schedule.overlap != "allow")
        return plan(snapshot.assigned + snapshot.waiting, pools, addressee, clock.monotonic())

    def _matching(self, env: str, deployed: Catalog, workers: dict[str, _Linked]) -> _Matching:
        if (known := self._matchings.get(env)) and known.revision == deployed.revision:
            return known
        queued = Catalog(None, {deployment.name: deployment for deployment in deployed.queued})
        by_schedule: dict[str, list[Worker]] = {name: [] for name in queued.by_name}
        for worker in workers.values():
            for deployment in queued.matching(worker.link):
                if self._assigner.holds(worker.link, deployment):
                    by_schedule[deployment.name].append(worker)
        everyone = {worker for pool in by_schedule.values() for worker in pool}
        self._matchings[env] = _Matching(deployed.revision, by_schedule, everyone)
        return self._matchings[env]

    def _tell_all(
        self,
        env: str,
        workers: dict[str, _Linked],
        snapshot: _Snapshot,
        given: dict[str, list[Item]],
        asked: set[str],
    ) -> None:
        held: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for entry in snapshot.assigned:
            if entry.worker and entry.state != "waiting":
                held[entry.worker][entry.run_id] = entry.turn
        for identity, items in given.items():
            held[identity].update((item.run_id, item.turn) for item in items)
        holding = {*held, *snapshot.cancelled}
        for identity in (self._holding[env] | holding | asked) & workers.keys():
            worker, cancelled = workers[identity], snapshot.cancelled.get(identity, [])
            items = given.get(identity, [])
            message = Work(items, worker.take_at, held[identity], cancelled, identity in asked)
            worker.tell(message, self._hub.clock.monotonic())
        self._holding[env] = holding


def _look(tx: Tx, env: str, limit: int | None) -> _Snapshot:
    cancelled = defaultdict(list)
    for identity, run_id in tx.execute(_CANCELLATIONS, {"env": env}):
        cancelled[identity].append(run_id)
    waiting = work.unassigned(tx, env, limit)
    return _Snapshot(catalog(tx, env), work.assigned(tx, env), waiting, cancelled)


def _hand_out(tx: Tx, gifts: list[tuple[AgentLink, list[str]]]) -> dict[str, list[Item]]:
    return {
        link.identity: work.hand_out(tx, run_ids, link.identity, link.name)
        for link, run_ids in gifts
    }
