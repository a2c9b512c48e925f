"""Counts a few schedules' ticks by time. Rollups serve long steps, and very busy schedules."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import Struct, msgpack
from sqlalchemy import bindparam, func, literal_column, select

from shiftbell.api.timeline import Kind, Mark
from shiftbell.records import FAILURES, Outcome
from shiftbell.times import DAY, HOUR, Millis
from shiftbell_hub.history.totals import KEPT_FOR
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import IS_STRETCH, RARE_ORDER, records, rollups

MOST_RECORDS_READ = 10_000
MOST_STRETCHES = 200  # of one schedule; older ones are counted where they ended

_KINDS: dict[Outcome, Kind] = {"skipped": "skipped", "missed": "missed", "unknown": "unknown"}
_KINDS |= dict.fromkeys(FAILURES, "failed")

_STRETCHES = (
    select(*records.c["agent", "outcome", "ticks", "scheduled_at", "through", "ended_at"])
    .where(
        records.c.env == bindparam("env"),
        records.c.schedule == bindparam("name"),
        IS_STRETCH,
        records.c.through >= bindparam("since"),
        records.c.scheduled_at < bindparam("until"),
        records.c.through - records.c.scheduled_at >= bindparam("step"),
    )
    .order_by(*[column.desc() for column in RARE_ORDER])
    .limit(MOST_STRETCHES)
)

type _Counts = Counter[tuple[Millis, Millis, Kind]]  # ticks, by start, end and kind


class _Outcomes(Struct, array_like=True, gc=False):
    """The first field of a `Tally`. Its durations are many, and of no use here."""

    outcomes: dict[Outcome, int]


_decode_outcomes = msgpack.Decoder(_Outcomes).decode


class Window(NamedTuple):
    since: Millis
    step: Millis
    cells: int

    @property
    def until(self) -> Millis:
        return self.since + self.step * self.cells


class Marks:
    def __init__(self, tx: Tx, env: str, names: list[str], window: Window) -> None:
        self._tx, self._env, self._window = tx, env, window
        is_fine = window.step < DAY and window.since >= tx.now - KEPT_FOR[HOUR]
        self._span = HOUR if is_fine else DAY
        self._coarse_step = window.step + -window.step % self._span
        self._coarse_since = window.since - window.since % self._span
        self._by_schedule: dict[str, _Counts] = defaultdict(Counter)
        self._by_agent: dict[str, _Counts] = defaultdict(Counter)
        rollups_fit = (self._coarse_since, self._coarse_step) == (window.since, window.step)
        self.coarse = set(names) if rollups_fit else self._too_busy(names)
        self._count_records([name for name in names if name not in self.coarse])
        self._count_rollups()
        for name in names:
            self._spread_stretches(name)

    def step_of(self, schedule: str) -> Millis:
        return self._coarse_step if schedule in self.coarse else self._window.step

    def of_schedule(self, name: str) -> list[Mark]:
        return self._marks(self._by_schedule[name])

    def of_agent(self, name: str) -> list[Mark]:
        return [] if self.coarse else self._marks(self._by_agent[name])

    def _marks(self, counts: _Counts) -> list[Mark]:
        since, _, _ = window = self._window
        return [
            Mark(max(start, since) - since, min(end, window.until) - since, kind, ticks)
            for (start, end, kind), ticks in sorted(counts.items())
            if ticks > 0
        ]

    def _too_busy(self, names: list[str]) -> set[str]:
        """The quietest are read first, for as long as the allowance of records lasts."""
        since, until = self._window.since, self._window.until
        span = self._span if until - since <= 2 * DAY else DAY
        query = select(rollups.c.schedule, func.sum(rollups.c.runs)).where(
            rollups.c.env == self._env,
            rollups.c.schedule.in_(names),
            rollups.c.span == span,
            rollups.c.start.between(since - span + 1, until - 1),
        )
        sizes = self._tx.execute(query.group_by(rollups.c.schedule)).all()
        counted = min(until + -until % span, max(until, self._tx.now)) - (since - since % span)
        left = MOST_RECORDS_READ * counted // (until - since)
        busy = set()
        for name, size in sorted(sizes, key=lambda row: (row[1], row[0])):
            left -= int(size)
            if left < 0:
                busy.add(name)
        return busy

    def _count_records(self, names: list[str]) -> None:
        since, step, _ = self._window
        column = records.c
        cell = ((column.through - since) // step).label("cell")
        query = select(column.schedule, column.agent, column.outcome, cell, func.sum(column.ticks))
        query = query.where(
            column.env == self._env,
            column.schedule.in_(names),
            column.through.between(since, self._window.until - 1),
        ).group_by(literal_column("cell"), column.schedule, column.agent, column.outcome)
        for name, agent, outcome, number, ticks in self._tx.execute(query).all():
            start = since + number * step
            key = start, start + step, _KINDS.get(outcome, "succeeded")
            self._by_schedule[name][key] += int(ticks)
            self._by_agent[agent][key] += int(ticks)

    def _count_rollups(self) -> None:
        column = rollups.c
        query = select(column.schedule, column.start, column.tally).where(
            column.env == self._env,
            column.schedule.in_(self.coarse),
            column.span == self._span,
            column.start.between(self._coarse_since, self._window.until - 1),
        )
        for name, time, tally in self._tx.execute(query).all():
            counts, (start, end) = self._by_schedule[name], self._cell(name, time)
            for outcome, ticks in _decode_outcomes(tally).outcomes.items():
                counts[start, end, _KINDS.get(outcome, "succeeded")] += ticks

    def _spread_stretches(self, name: str) -> None:
        """One record may stand for hours of ticks. It was counted at its end, but spans them."""
        window = self._window
        wanted = {"since": window.since, "until": window.until, "step": window.step}
        for row in self._tx.execute(_STRETCHES, wanted | {"env": self._env, "name": name}).all():
            kind = _KINDS.get(row.outcome, "succeeded")
            counted_at = self._cell(name, row.ended_at if name in self.coarse else row.through)
            first, last = (
                tick - (tick - window.since) % window.step
                for tick in (row.scheduled_at, row.through)
            )
            for counts in (self._by_schedule[name], self._by_agent[row.agent]):
                counts[*counted_at, kind] -= row.ticks
                counts[first, last + window.step, kind] += row.ticks

    def _cell(self, name: str, time: Millis) -> tuple[Millis, Millis]:
        since = self._coarse_since if name in self.coarse else self._window.since
        step = self.step_of(name)
        start = time - (time - since) % step
        return start, start + step
