"""The work queue's items: added, handed to one worker, and closed by their records."""

import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, insert, select, update

from shiftbell.api.working import QueueItem
from shiftbell.records import Cause, Outcome, Record
from shiftbell.times import Millis, to_datetime
from shiftbell.wire.work import Item
from shiftbell_hub.deploy.deployments import Deployment, catalog
from shiftbell_hub.deploy.matching import Candidate, matches, why_unmatched
from shiftbell_hub.history.adding import add_records, on_records
from shiftbell_hub.links.agents import agents_in
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.work import cancellations, invocations, work

INVOKED = "invoked"  # the topic for when an invoked run is taken or withdrawn
LEFT_THE_QUEUE = "The schedule left the queue before this ran."
MOST_WAITING = 1000  # for each schedule


class Entry(NamedTuple):
    """An item that has no record yet, without its input."""

    run_id: str
    env: str
    schedule: str
    version: str
    cause: Cause
    scheduled_at: Millis | None
    queued_at: Millis
    state: Literal["waiting", "running", "unknown"]
    turn: int
    worker: str | None
    worker_name: str | None

    def record(self, outcome: Outcome, message: str, now: Millis) -> Record:
        return Record(
            self.run_id,
            self.schedule,
            self.version,
            self.cause,
            outcome,
            message,
            now,
            self.scheduled_at,
        )


_ENTRIES = select(*(work.c[name] for name in Entry._fields)).order_by(work.c.id)
_IN_ENV = _ENTRIES.where(work.c.env == bindparam("env"))
_OF_SCHEDULE = _IN_ENV.where(work.c.schedule == bindparam("schedule"))
_ASSIGNED = _IN_ENV.order_by(None).where(work.c.worker_name.is_not(None))
_UNASSIGNED = _IN_ENV.where(work.c.worker_name.is_(None))
_ADD = insert(work)
_OPEN_AT_AGENT = (
    select(work.c.run_id)
    .where(work.c.env == bindparam("env"), work.c.worker_name == bindparam("agent"))
    .union_all(select(cancellations.c.run_id).where(cancellations.c.env == bindparam("env")))
)


def topic(env: str) -> str:
    return f"work:{env}"


def entries(tx: Tx, env: str, schedule: str | None = None) -> list[Entry]:
    """Oldest first."""
    rows = tx.execute(_OF_SCHEDULE if schedule else _IN_ENV, {"env": env, "schedule": schedule})
    return list(map(Entry._make, rows.all()))


def assigned(tx: Tx, env: str) -> list[Entry]:
    """Those that were handed out, and invoked runs, which wait for one agent."""
    return list(map(Entry._make, tx.execute(_ASSIGNED, {"env": env}).all()))


def unassigned(tx: Tx, env: str, limit: int | None) -> list[Entry]:
    """Those that wait for any worker, oldest first."""
    return list(map(Entry._make, tx.execute(_UNASSIGNED.limit(limit), {"env": env}).all()))


def entries_where(tx: Tx, *conditions: ColumnElement[bool]) -> list[Entry]:
    return list(map(Entry._make, tx.execute(_ENTRIES.where(*conditions))))


def row(
    deployment: Deployment, cause: Cause, now: Millis, run_id: str | None = None, **more: Any
) -> dict[str, Any]:
    own = {"env": deployment.env, "schedule": deployment.name, "version": deployment.version}
    return own | {"run_id": run_id or str(uuid.uuid7()), "cause": cause, "queued_at": now} | more


def add(tx: Tx, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        tx.execute(_ADD, rows)
        tx.notify(topic(rows[0]["env"]))


def hand_out(tx: Tx, run_ids: list[str], identity: str, name: str) -> list[Item]:
    """Give a worker those of these items that still wait. No other can have them after this."""
    in_time = work.c.wait.is_(None) | (work.c.queued_at + work.c.wait > tx.now)
    taken = (
        update(work)
        .where(work.c.run_id.in_(run_ids), work.c.state == "waiting", in_time)
        .values(state="running", turn=work.c.turn + 1, worker=identity, worker_name=name)
        .returning(*(work.c[field] for field in Item.__struct_fields__))
    )
    found = {values.run_id: Item(*values) for values in tx.execute(taken)}
    if invoked := [item.run_id for item in found.values() if item.cause == "invoke"]:
        tx.execute(update(invocations).where(invocations.c.run_id.in_(invoked)).values(agent=name))
        tx.notify(INVOKED)
    return [found[run_id] for run_id in run_ids if run_id in found]


def give_back(tx: Tx, identity: str, turns: dict[str, int]) -> None:
    """A worker never started these, so they may go to another."""
    for entry in entries_where(tx, work.c.worker == identity, work.c.state != "waiting"):
        if turns.get(entry.run_id) != entry.turn:
            continue
        this = cancellations.c.run_id == entry.run_id
        if tx.scalar(select(cancellations.c.run_id).where(this)):
            close(tx, [entry], "cancelled", "The run was cancelled before it started.")
        elif entry.cause == "invoke":
            close(tx, [entry], "missed", f"The run did not reach {entry.worker_name} in time.")
        elif all(d.name != entry.schedule for d in catalog(tx, entry.env).queued):
            close(tx, [entry], "skipped", LEFT_THE_QUEUE)
        else:
            waiting = update(work).values(state="waiting", worker=None, worker_name=None)
            tx.execute(waiting.where(work.c.run_id == entry.run_id))
            tx.notify(topic(entry.env))


def close(tx: Tx, closing: Iterable[Entry], outcome: Outcome, message: str) -> None:
    """End items that no worker will report on."""
    for entry in closing:
        forget(tx, entry.env, [entry.run_id])
        add_records(
            tx, entry.env, entry.worker_name or "", [entry.record(outcome, message, tx.now)]
        )


def forget(tx: Tx, env: str, run_ids: Collection[str]) -> None:
    for some in batched(run_ids, 500, strict=False):
        tx.execute(delete(work).where(work.c.run_id.in_(some)))
        tx.execute(delete(cancellations).where(cancellations.c.run_id.in_(some)))
        tx.notify(topic(env))


def drop_waiting(tx: Tx, deployment: Deployment, message: str) -> None:
    waiting = [e for e in entries(tx, deployment.env, deployment.name) if e.state == "waiting"]
    close(tx, (entry for entry in waiting if entry.cause != "invoke"), "skipped", message)


def ask_to_cancel(tx: Tx, env: str, run_id: str, identity: str) -> None:
    tx.upsert(cancellations, {"run_id": run_id, "env": env, "worker": identity, "time": tx.now})
    tx.notify(topic(env))


@on_records
def close_reported(tx: Tx, env: str, agent_name: str, records: Sequence[Record]) -> None:
    if awaited := set(tx.execute(_OPEN_AT_AGENT, {"env": env, "agent": agent_name}).scalars()):
        forget(
            tx, env, [r.run_id for r in records if r.run_id in awaited and r.outcome != "unknown"]
        )


def items(
    tx: Tx, env: str, schedule: str | None = None, limit: int | None = None
) -> list[QueueItem]:
    found = entries(tx, env, schedule)
    summary = _summarise(tx, env, found)
    return [
        QueueItem(
            run_id=entry.run_id,
            schedule=entry.schedule,
            env=env,
            trigger=entry.cause,
            state=entry.state,
            reason=_reason(entry, summary[entry.schedule]),
            agent=entry.worker_name,
            scheduled_at=None if entry.scheduled_at is None else to_datetime(entry.scheduled_at),
            queued_at=to_datetime(entry.queued_at),
        )
        for entry in found[:limit]
    ]


class Summary(NamedTuple):
    waiting: int
    running: int
    unknown: int
    reason: str  # why items wait, if they do
    stuck: bool  # they will go on waiting until someone acts, or a worker returns


def summaries(tx: Tx, env: str) -> dict[str, Summary]:
    """For each schedule that has items."""
    return _summarise(tx, env, entries(tx, env))


def _summarise(tx: Tx, env: str, found: list[Entry]) -> dict[str, Summary]:
    counts = Counter((entry.schedule, entry.state) for entry in found)
    agents = agents_in(tx, env) if any(state == "waiting" for _, state in counts) else []
    connected = [agent for agent in agents if agent.connected]
    by_name = catalog(tx, env).by_name
    result = {}
    for name in {name for name, _ in counts}:
        waiting, running = counts[name, "waiting"], counts[name, "running"]
        reason, stuck = "", False
        if waiting and (deployment := by_name.get(name)):
            obstacle = _obstacle(deployment, agents, connected, tx.now)
            serial = running and deployment.schedule.overlap != "allow"
            usual = "The previous run has not ended." if serial else "No worker has a free slot."
            reason, stuck = obstacle or usual, obstacle is not None
        result[name] = Summary(waiting, running, counts[name, "unknown"], reason, stuck)
    return result


def _obstacle(
    deployment: Deployment, agents: Sequence[Candidate], connected: Sequence[Candidate], now: Millis
) -> str | None:
    if deployment.paused(now):
        return "The schedule is paused."
    if deployment.problem:
        return deployment.problem
    if any(matches(deployment.schedule, agent) for agent in connected):
        return None
    return why_unmatched(deployment.schedule, agents) or "No worker is connected."


def _reason(entry: Entry, summary: Summary) -> str:
    if entry.state == "unknown":
        return f"{entry.worker_name} took it, and has been out of touch since."
    if entry.state == "running":
        return ""
    return f"It waits for {entry.worker_name} to answer." if entry.worker else summary.reason
