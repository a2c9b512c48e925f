"""The hub's ledger of each queued schedule, and the agents that must give up theirs first.

A ledger outlives an undeploy, so that whatever is deployed next can go on from it.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, delete, func, select

from shiftbell.dispatching import has_ticks, is_queued
from shiftbell.handover import LONGEST_LAG, merged
from shiftbell.ledger import Ledger
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.wire.assignments import Relinquished
from shiftbell.wire.session import LATEST_TIME
from shiftbell_hub.deploy import versions
from shiftbell_hub.deploy.deployments import Deployment, changes
from shiftbell_hub.deploy.matching import matches
from shiftbell_hub.history.records import of_schedule
from shiftbell_hub.links.agents import agents_in, holdings_in
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import records
from shiftbell_hub.tables.work import queue_ledgers


class Book(Struct, frozen=True, omit_defaults=True):
    ledger: Ledger
    moving_since: Millis | None = None  # set until the queue has taken the ticks over from agents
    awaited: frozenset[str] = frozenset()  # the identities of agents that may still fire them


_decode = msgspec.msgpack.Decoder(Book).decode
_IN_ENV = select(*queue_ledgers.c["schedule", "ledger"]).where(
    queue_ledgers.c.env == bindparam("env")
)


def topic(env: str) -> str:
    return f"books:{env}"


def in_env(tx: Tx, env: str) -> dict[str, Book]:
    return {name: _decode(stored) for name, stored in tx.execute(_IN_ENV, {"env": env})}


def load(tx: Tx, env: str, name: str) -> Book | None:
    stored = tx.scalar(select(queue_ledgers.c.ledger).where(_row(env, name)))
    return _decode(stored) if stored else None


def store(tx: Tx, env: str, name: str, book: Book) -> None:
    tx.upsert(queue_ledgers, {"env": env, "schedule": name, "ledger": msgspec.msgpack.encode(book)})


def remove(tx: Tx, env: str, name: str) -> None:
    tx.execute(delete(queue_ledgers).where(_row(env, name)))


def first_book(tx: Tx, old: Deployment | None, new: Deployment, *, same_ticks: bool) -> Book:
    left = load(tx, new.env, new.name) or Book(Ledger(0))
    awaited = left.awaited | _may_fire(tx, new)
    cursor = tx.now
    if awaited and old and same_ticks:
        # An agent that lags stops short of now, and would leave those ticks with no record.
        last = select(func.max(records.c.through)).where(
            of_schedule(new.env, new.name),
            records.c.through <= tx.now,
            records.c.scheduled_at.is_not(None),
        )
        earliest = tx.now - old.schedule.jitter - LONGEST_LAG
        cursor = max(earliest, old.deployed_at, tx.scalar(last) or 0)
    return Book(merged(left.ledger, Ledger(cursor)), tx.now if awaited else None, awaited)


def recalls(tx: Tx, env: str) -> dict[str, dict[str, Millis]]:
    """For each awaited identity, the schedules that wait for it, and since when."""
    found: dict[str, dict[str, Millis]] = {}
    for name, book in in_env(tx, env).items():
        for identity in book.awaited:
            found.setdefault(identity, {})[name] = book.moving_since or 0
    return found


def relinquish(tx: Tx, env: str, identity: str, answer: Relinquished) -> None:
    for name, book in in_env(tx, env).items():
        since, theirs = answer.ledgers.get(name, (None, None))
        if identity in book.awaited and since == book.moving_since:
            if theirs:
                book = replace(book, ledger=merged(book.ledger, _plausible(theirs, tx.now)))
            store(tx, env, name, replace(book, awaited=book.awaited - {identity}))
            tx.notify(topic(env))


def awaited_names(tx: Tx, env: str, book: Book | None) -> list[str]:
    """An agent that was forgotten is not waited for."""
    if not (book and book.awaited):
        return []
    return [agent.name for agent in agents_in(tx, env) if agent.identity in book.awaited]


def _may_fire(tx: Tx, new: Deployment) -> frozenset[str]:
    """An agent may have been sent the old version, and lost its link before it could say so."""
    held = [h for h in holdings_in(tx, new.env, new.name) if h.version and not h.own]
    firing = {
        version
        for version in {holding.version or "" for holding in held}
        if (schedule := versions.find(tx, new.name, version)) and not is_queued(schedule)
    }
    found = {holding.identity for holding in held if holding.version in firing}
    last, ended_at = _last_with_ticks(tx, new)
    if last and not is_queued(last):
        found |= {
            agent.identity
            for agent in agents_in(tx, new.env)
            # One that left long after the end had stopped, or it would be among the holders.
            if matches(last, agent)
            and (agent.connected or agent.last_contact <= ended_at + LONGEST_LAG)
        }
    return frozenset(found)


def _last_with_ticks(tx: Tx, new: Deployment) -> tuple[Schedule | None, Millis]:
    """What had ticks under this name before, and until when. It may have been undeployed."""
    ended_at = tx.now
    for change in changes(tx, new.env, new.name):
        if change.deployment and has_ticks(change.deployment.schedule):
            return change.deployment.schedule, ended_at
        ended_at = change.time
    return None, ended_at


def _plausible(ledger: Ledger, now: Millis) -> Ledger:
    """A clock that is years ahead keeps its claims, but does not settle the years between."""
    claimed = tuple(span for span in ledger.claimed if 0 <= span[0] <= span[1] <= LATEST_TIME)
    return Ledger(ledger.cursor if ledger.cursor <= now + LONGEST_LAG else now, claimed)


def _row(env: str, name: str) -> ColumnElement[bool]:
    return (queue_ledgers.c.env == env) & (queue_ledgers.c.schedule == name)
