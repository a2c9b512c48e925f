"""Adding to an environment's history. Everything here runs in the caller's transaction."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import orjson

from shiftbell.api.observing import Family
from shiftbell.records import Chunk, Record
from shiftbell.times import Millis
from shiftbell_hub.history import totals, unknowns
from shiftbell_hub.history.records import Stored
from shiftbell_hub.history.usage import CHUNK_OVERHEAD, RECORD_OVERHEAD, reserve
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables import history as tables


class AddedEvent(NamedTuple):
    seq: int
    time: Millis
    family: Family
    message: str
    schedule: str | None
    agent: str | None
    body: dict[str, Any] | None


type RecordsHook = Callable[[Tx, str, str, Sequence[Record]], None]
type EventHook = Callable[[Tx, str, AddedEvent], None]

_records_hooks: list[RecordsHook] = []
_event_hooks: list[EventHook] = []


def on_records(hook: RecordsHook) -> RecordsHook:
    """Call `hook(tx, env, agent, records)` in the transaction that stores them."""
    _records_hooks.append(hook)
    return hook


def on_event(hook: EventHook) -> EventHook:
    """Call `hook(tx, env, event)` in the transaction that stores it."""
    _event_hooks.append(hook)
    return hook


def add_event(
    tx: Tx,
    env: str,
    family: Family,
    message: str,
    schedule: str | None = None,
    agent: str | None = None,
    body: dict[str, Any] | None = None,
) -> None:
    seq = reserve(tx, env, 1, events=1)
    event = AddedEvent(seq, tx.now, family, _storable(message), schedule, agent, body)
    stored = None if body is None else orjson.dumps(body, option=orjson.OPT_UTC_Z)
    tx.execute(tables.events.insert(), event._asdict() | {"env": env, "body": stored})
    for hook in _event_hooks:
        hook(tx, env, event)
    tx.notify(f"events:{env}")


def add_records(tx: Tx, env: str, agent_name: str, records: Sequence[Record]) -> None:
    """Store an agent's next records. Those that the hub makes itself have no agent name."""
    records = unknowns.without_known(tx, env, records)
    if not records:
        return
    summaries = totals.load_summaries(tx, env, {record.schedule for record in records})
    yielded = unknowns.give_way(tx, env, records, summaries)
    totals.take_back(tx, env, yielded.removed + yielded.trimmed, summaries)
    first = reserve(tx, env, len(records), runs_bytes=_size(records) - _size(yielded.removed))
    rows = [
        (
            env,
            seq,
            agent_name,
            record.run_id,
            record.schedule,
            record.version,
            record.trigger,
            record.outcome,
            _storable(record.message),
            record.ended_at,
            record.scheduled_at,
            record.started_at,
            record.exit_code,
            record.attempts,
            record.ticks,
            record.last_tick or record.scheduled_at or record.ended_at,
            record.clock_synced,
            record.lines,
        )
        for seq, record in enumerate(records, first)
    ]
    tx.insert_many(tables.records, tables.records.c.keys(), rows)
    totals.add(tx, env, agent_name, records, summaries, first)
    for hook in _records_hooks:
        hook(tx, env, agent_name, records)
    for rest in yielded.split_off:
        add_records(tx, env, rest.agent, [rest.record])
    tx.notify(f"events:{env}")


def amend_records(tx: Tx, env: str, changes: Sequence[tuple[Stored, list[Record]]]) -> None:
    """Keep only these parts of stored records, none of which is a run."""
    changes = [(row, left) for row, left in changes if left != [row.record]]
    if not changes:
        return
    summaries = totals.load_summaries(tx, env, {row.record.schedule for row, _ in changes})
    yielded = unknowns.Yielded()
    for row, left in changes:
        yielded.shrink(tx, row, left)
        summary = summaries[row.record.schedule]
        if summary.last and summary.last.run_id == row.record.run_id:
            summary.last = left[-1] if left else summary.last_run
    totals.take_back(tx, env, yielded.removed + yielded.trimmed, summaries)
    totals.save_summaries(tx, env, summaries)
    reserve(tx, env, 0, runs_bytes=-_size(yielded.removed))
    for rest in yielded.split_off:
        add_records(tx, env, rest.agent, [rest.record])
    tx.notify(f"events:{env}")


def add_chunks(tx: Tx, env: str, agent_name: str, chunks: Sequence[Chunk]) -> None:
    if not chunks:
        return
    size = sum([CHUNK_OVERHEAD + len(chunk.data) for chunk in chunks])
    first = reserve(tx, env, len(chunks), logs_bytes=size)
    rows = [
        (
            env,
            seq,
            agent_name,
            chunk.run_id,
            chunk.schedule,
            chunk.first_time,
            chunk.last_time,
            chunk.first_line,
            chunk.lines,
            chunk.data,
        )
        for seq, chunk in enumerate(chunks, first)
    ]
    tx.insert_many(tables.chunks, tables.chunks.c.keys(), rows)
    tx.notify(f"logs:{env}")


def _storable(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", "\ufffd")


def _size(records: Sequence[Record]) -> int:
    return sum([RECORD_OVERHEAD + len(record.message) for record in records])
