"""Hands the queue's items to the workers on this hub's links.

An item is stored as a worker's before it is sent, and it is sent once. If that message is lost,
the worker finds the item among those it is said to hold, and gives it back.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select

from shiftbell.times import Millis
from shiftbell.wire.work import Item, Take, Work
from shiftbell_hub import work
from shiftbell_hub.assigning import Assigner
from shiftbell_hub.deployments import Catalog, catalog
from shiftbell_hub.gateway import AgentLink
from shiftbell_hub.hub import Hub
from shiftbell_hub.stale import Stale
from shiftbell_hub.tables.work import cancellations
from shiftbell_hub.transaction import Tx
from shiftbell_hub.work import Entry
from shiftbell_hub.work_plan import ASK_ANOTHER_AFTER, Pool, Worker, plan

_CANCELLATIONS = select(cancellations.c.worker, cancellations.c.run_id).where(
    cancellations.c.env == bindparam("env")
)


@dataclass(eq=False, kw_only=True)
class _Linked(Worker):
    link: AgentLink
    take_at: Millis = 0  # by the worker's own clock
    sent: int = 0
    told: Work = field(default_factory=Work)


class Dispatcher:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._stale = Stale(hub, "work:")
        self._assigner = hub.part(Assigner)
        self._workers: defaultdict[str, dict[str, _Linked]] = defaultdict(dict)
        self._holding: defaultdict[str, set[str]] = defaultdict(set)  # told of something
        self._pools: dict[str, tuple[str | None, dict[str, list[Worker]]]] = {}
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
            self._pools.pop(env, None)
        # Only links that are older than the snapshot, or one could be told less than it holds.
        if not (workers := dict(self._workers[env])):
            return None
        hub = self._hub
        deployed, entries, cancelled = await hub.db.read(_look, env)

        def addressee(entry: Entry) -> Worker | None:
            worker, deployment = (
                workers.get(entry.worker or ""),
                deployed.by_name.get(entry.schedule),
            )
            holds = worker and deployment and self._assigner.holds(worker.link, deployment)
            return worker if holds else None

        waiting = {entry.schedule for entry in entries if entry.state == "waiting"}
        pools = self._pools_for(env, waiting, deployed, workers)
        planned = plan(entries, pools, addressee, hub.clock.monotonic())
        gifts = [(workers[worker.identity].link, ids) for worker, ids in planned.give.items()]
        given = await hub.db.write(_hand_out, gifts) if gifts else {}

        held: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for entry in entries:
            if entry.worker and entry.state != "waiting":
                held[entry.worker][entry.run_id] = entry.turn
        asked = {worker.identity for worker in planned.ask}
        concerned = self._holding[env].union(held, cancelled, given, asked)
        self._holding[env] = {*held, *cancelled, *given}
        for identity in concerned & workers.keys():
            items = given.get(identity, [])
            turns = held[identity] | {item.run_id: item.turn for item in items}
            self._tell(
                workers[identity], items, turns, cancelled.get(identity, []), identity in asked
            )
        # A question can go unanswered, and a pause can end, with no topic to say so.
        return hub.clock.now() + ASK_ANOTHER_AFTER if waiting else None

    def _pools_for(
        self, env: str, names: set[str], deployed: Catalog, workers: dict[str, _Linked]
    ) -> dict[str, Pool]:
        if not names:
            return {}
        if env not in self._pools or self._pools[env][0] != deployed.revision:
            self._pools[env] = deployed.revision, self._match(deployed, workers)
        matching, now = self._pools[env][1], self._hub.clock.now()
        return {
            name: Pool(matching[name], deployment.schedule.overlap != "allow")
            for name in names & matching.keys()
            if (deployment := deployed.by_name[name]).resolved and not deployment.paused(now)
        }

    def _match(self, deployed: Catalog, workers: dict[str, _Linked]) -> dict[str, list[Worker]]:
        queued = Catalog(None, {deployment.name: deployment for deployment in deployed.queued})
        return {
            name: [
                workers[link.identity]
                for link in links
                if self._assigner.holds(link, queued.by_name[name])
            ]
            for name, links in queued.agents_for(w.link for w in workers.values()).items()
        }

    def _tell(
        self,
        worker: _Linked,
        items: list[Item],
        held: dict[str, int],
        cancelled: list[str],
        ask: bool,
    ) -> None:
        told = worker.told
        is_news = not held.items() <= told.held.items() or not set(cancelled) <= set(told.cancelled)
        if not (items or ask or is_news or (told.held and not held)):
            return
        worker.link.send(Work(items, worker.take_at, held, cancelled, ask))
        worker.told = Work(held=held, cancelled=cancelled)
        worker.sent += len(items)
        if worker.slots is not None:
            worker.slots -= len(items)
        if ask:
            worker.asked_at = self._hub.clock.monotonic()


def _look(tx: Tx, env: str) -> tuple[Catalog, list[Entry], dict[str, list[str]]]:
    cancelled = defaultdict(list)
    for identity, run_id in tx.execute(_CANCELLATIONS, {"env": env}):
        cancelled[identity].append(run_id)
    return catalog(tx, env), work.entries(tx, env), cancelled


def _hand_out(tx: Tx, gifts: list[tuple[AgentLink, list[str]]]) -> dict[str, list[Item]]:
    return {
        link.identity: work.hand_out(tx, run_ids, link.identity, link.name)
        for link, run_ids in gifts
    }
