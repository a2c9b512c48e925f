"""Finding stored chunks of output."""

from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, select, tuple_

from shiftbell.api.seeing import Logs, Run
from shiftbell.observing.views import millis, run_record
from shiftbell.records import Chunk
from shiftbell_hub import records
from shiftbell_hub.tables.history import chunks
from shiftbell_hub.transaction import Tx

PAGE = 200

_FIELDS = [chunks.c[name] for name in Chunk.__struct_fields__]


class StoredChunk(NamedTuple):
    seq: int
    env: str
    agent: str
    chunk: Chunk

    @property
    def place(self) -> tuple[int, int]:
        return self.chunk.last_time, self.seq


def by_time(
    tx: Tx, envs: list[str], wanted: Logs, through: int, beyond: StoredChunk | None, backwards: bool
) -> list[StoredChunk]:
    """The next page of a schedule's chunks in the order of their times."""
    place = tuple_(chunks.c.last_time, chunks.c.seq)
    if beyond and not backwards:
        wanted = replace(wanted, since=None)  # or SQLite may start each page from there
    # The sum keeps SQLite on the index of times, and off the primary key.
    query = _query(*_conditions(wanted), chunks.c.seq + 0 <= through)
    if beyond:
        query = query.where(place < beyond.place if backwards else place > beyond.place)
    order = (chunks.c.last_time, chunks.c.seq)
    query = query.order_by(*[column.desc() if backwards else column for column in order])
    found = [each for env in envs for each in _fetch(tx, query.where(chunks.c.env == env))]
    return sorted(found, key=lambda each: each.place, reverse=backwards)[:PAGE]


def by_arrival(
    tx: Tx, envs: list[str], wanted: Logs, seqs: range, backwards: bool
) -> list[StoredChunk]:
    query = _query(chunks.c.seq >= seqs.start, chunks.c.seq < seqs.stop, *_conditions(wanted))
    query = query.order_by(chunks.c.seq.desc() if backwards else chunks.c.seq)
    found = [each for env in envs for each in _fetch(tx, query.where(chunks.c.env == env))]
    return sorted(found, key=lambda each: each.seq, reverse=backwards)[:PAGE]


def of_run(
    tx: Tx, run_id: str, seqs: range, backwards: bool = False, limit: int = PAGE
) -> list[StoredChunk]:
    query = _query(chunks.c.run_id == run_id, chunks.c.seq >= seqs.start, chunks.c.seq < seqs.stop)
    return _fetch(tx, query.order_by(chunks.c.seq.desc() if backwards else chunks.c.seq), limit)


def seq_of_line(tx: Tx, run_id: str, number: int) -> int:
    """The chunk to start reading from, to find that line."""
    before = select(chunks.c.seq).where(chunks.c.run_id == run_id, chunks.c.first_line < number)
    return tx.scalar(before.order_by(chunks.c.seq.desc()).limit(1)) or 0


def find_run(tx: Tx, run_id: str, env: str | None) -> Run | None:
    """A run that has left a record, or a line."""
    newest = select(*chunks.c["env", "schedule", "agent", "first_line", "lines"])
    newest = newest.where(chunks.c.run_id == run_id).order_by(chunks.c.seq.desc()).limit(1)
    last = tx.execute(newest).first()
    lines = last.first_line + last.lines if last else 0
    if stored := records.of_run(tx, run_id, env):
        return Run(
            run_id=run_id,
            schedule=stored.record.schedule,
            env=stored.env,
            agent=stored.agent,
            record=run_record(stored.record, stored.env, stored.agent),
            lines=lines,
            lines_to_come=max(0, stored.record.lines - lines),
        )
    if last is None or env not in (None, last.env):
        return None
    return Run(
        run_id=run_id,
        schedule=last.schedule,
        env=last.env,
        agent=last.agent,
        record=None,
        lines=lines,
    )


def _conditions(wanted: Logs) -> list[ColumnElement[bool]]:
    conditions = []
    if wanted.schedule:
        conditions.append(chunks.c.schedule == wanted.schedule)
    if wanted.since:
        conditions.append(chunks.c.last_time >= millis(wanted.since))
    if wanted.agent:
        conditions.append(chunks.c.agent == wanted.agent)
    if wanted.until:
        conditions.append(chunks.c.first_time <= millis(wanted.until))
    return conditions


def _query(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return select(chunks.c.seq, chunks.c.env, chunks.c.agent, *_FIELDS).where(*conditions)


def _fetch(tx: Tx, query: Select[*tuple[Any, ...]], limit: int = PAGE) -> list[StoredChunk]:
    rows = tx.execute(query.limit(limit)).all()
    return [StoredChunk(seq, env, agent, Chunk(*fields)) for seq, env, agent, *fields in rows]
