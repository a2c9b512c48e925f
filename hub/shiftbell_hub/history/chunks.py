"""Finding stored chunks of output."""

from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, select, tuple_

from shiftbell.api.observing import Logs, Run
from shiftbell.observing.views import millis, run_record
from shiftbell.records import Chunk
from shiftbell_hub.history import records
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import chunks

_FIELDS = [chunks.c[name] for name in Chunk.__struct_fields__]


class StoredChunk(Struct, gc=False):
    seq: int
    env: str
    agent: str
    chunk: Chunk

    @property
    def place(self) -> tuple[int, int]:
        return self.chunk.last_time, self.seq


class Page(NamedTuple):
    beyond: StoredChunk | None
    size: int
    backwards: bool = False

    def within(self, seqs: range) -> range:
        if self.beyond is None:
            return seqs
        seq = self.beyond.seq
        return range(seqs.start, seq) if self.backwards else range(seq + 1, seqs.stop)


def by_time(tx: Tx, envs: list[str], wanted: Logs, through: int, page: Page) -> list[StoredChunk]:
    """A schedule's chunks in the order of their times."""
    order = chunks.c.last_time, chunks.c.seq
    if page.beyond and not page.backwards:
        wanted = replace(wanted, since=None)  # or SQLite may start each page from there
    # The sum keeps SQLite on the index of times, and off the primary key.
    query = _query(*_conditions(wanted), chunks.c.seq + 0 <= through)
    if page.beyond:
        place, last = tuple_(*order), page.beyond.place
        query = query.where(place < last if page.backwards else place > last)
    found = [
        each for env in envs for each in _fetch(tx, query.where(chunks.c.env == env), page, *order)
    ]
    return sorted(found, key=attrgetter("place"), reverse=page.backwards)[: page.size]


def by_arrival(tx: Tx, envs: list[str], wanted: Logs, seqs: range, page: Page) -> list[StoredChunk]:
    query = _query(_among(page.within(seqs)), *_conditions(wanted))
    found = [
        each
        for env in envs
        for each in _fetch(tx, query.where(chunks.c.env == env), page, chunks.c.seq)
    ]
    return sorted(found, key=attrgetter("seq"), reverse=page.backwards)[: page.size]


def of_run(tx: Tx, run_id: str, seqs: range, page: Page) -> list[StoredChunk]:
    query = _query(chunks.c.run_id == run_id, _among(page.within(seqs)))
    return _fetch(tx, query, page, chunks.c.seq)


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


def _among(seqs: range) -> ColumnElement[bool]:
    return (chunks.c.seq >= seqs.start) & (chunks.c.seq < seqs.stop)


def _fetch(
    tx: Tx, query: Select[*tuple[Any, ...]], page: Page, *order: ColumnElement[int]
) -> list[StoredChunk]:
    query = query.order_by(*[column.desc() if page.backwards else column for column in order])
    rows = tx.execute(query.limit(page.size)).all()
    return [StoredChunk(seq, env, agent, Chunk(*fields)) for seq, env, agent, *fields in rows]
