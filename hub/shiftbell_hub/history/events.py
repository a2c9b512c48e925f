"""Reading the event stream, in which records and other events stand in one order."""

from operator import attrgetter
from typing import Any

import orjson
from sqlalchemy import Column, ColumnElement, Select, Table, func, select, tuple_

from shiftbell.api.observing import Event, Events
from shiftbell.observing.views import millis, record_event
from shiftbell.times import DAY, HOUR, to_datetime
from shiftbell_hub.history import records as stored
from shiftbell_hub.history.totals import KEPT_FOR
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import events, records, rollups


def page(
    tx: Tx, envs: list[str], wanted: Events, seqs: range, limit: int, newest: bool = False
) -> list[Event]:
    """The first `limit` matching events among `seqs`, or the newest, in the order stored."""
    found: list[Event] = []
    for env in envs:
        found += _others(tx, env, wanted, seqs, limit, newest)
        if wanted.family in (None, "schedule"):
            found += _records(tx, env, wanted, seqs, limit, newest)
    found.sort(key=attrgetter("seq"))
    return found[-limit:] if newest else found[:limit]


def _records(
    tx: Tx, env: str, wanted: Events, seqs: range, limit: int, newest: bool
) -> list[Event]:
    seqs = range(max(seqs.start, _first_possible(tx, env, wanted) or seqs.stop), seqs.stop)
    query = stored.query(*_conditions(records, records.c.ended_at, env, wanted))
    query = _in_order(query, records.c.schedule, wanted.schedule, seqs, newest).limit(limit)
    return [
        record_event(seq, record, env, agent, wanted.with_body)
        for seq, _, agent, record in stored.fetch(tx, query)
    ]


def _others(tx: Tx, env: str, wanted: Events, seqs: range, limit: int, newest: bool) -> list[Event]:
    query = select(events).where(*_conditions(events, events.c.time, env, wanted))
    if wanted.schedule:
        query = query.where(events.c.schedule == wanted.schedule)
    query = _in_order(query, events.c.family, wanted.family, seqs, newest).limit(limit)
    return [
        Event(
            seq=row.seq,
            family=row.family,
            time=to_datetime(row.time),
            env=env,
            message=row.message,
            schedule=row.schedule,
            agent=row.agent,
            body=orjson.loads(row.body or b"{}") if wanted.with_body else None,
        )
        for row in tx.execute(query).all()
    ]


def _in_order(
    query: Select[*tuple[Any, ...]],
    column: Column[str],
    value: str | None,
    seqs: range,
    newest: bool,
) -> Select[*tuple[Any, ...]]:
    """Rows among `seqs`, and with that value in the column if one is given."""
    seq = column.table.c.seq
    if value is None:
        query, order = query.where(seq >= seqs.start, seq < seqs.stop), [seq]
    else:
        # Only the column's index can serve pairs. Given an equality, SQLite scans the primary key.
        pair = tuple_(column, seq)
        query = query.where(pair >= (value, seqs.start), pair < (value, seqs.stop))
        order = [column, seq]
    return query.order_by(*[each.desc() if newest else each for each in order])


def _conditions(
    table: Table, time: ColumnElement[int], env: str, wanted: Events
) -> list[ColumnElement[bool]]:
    conditions = [table.c.env == env]
    if wanted.agent:
        conditions.append(table.c.agent == wanted.agent)
    if wanted.since:
        conditions.append(time >= millis(wanted.since))
    if wanted.until:
        conditions.append(time <= millis(wanted.until))
    return conditions


def _first_possible(tx: Tx, env: str, wanted: Events) -> int | None:
    """Where the records that ended `since` begin, which saves scanning for them. None if none."""
    since = millis(wanted.since)
    if since is None or since < tx.now - KEPT_FOR[DAY]:
        return 1
    midnight = since + -since % DAY
    before_midnight = HOUR if since >= tx.now - KEPT_FOR[HOUR] else DAY
    own = select(func.min(rollups.c.first_seq)).where(rollups.c.env == env)
    if wanted.schedule:
        own = own.where(rollups.c.schedule == wanted.schedule)
    first_day = rollups.c.start.between(since - since % before_midnight, midnight - 1)
    firsts = [
        tx.scalar(own.where(rollups.c.span == before_midnight, first_day)),
        tx.scalar(own.where(rollups.c.span == DAY, rollups.c.start >= midnight)),
    ]
    return min(filter(None, firsts), default=None)
