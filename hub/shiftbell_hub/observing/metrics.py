"""Runs, failures and durations since a time, added up from rollups."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Select, select

from shiftbell.api.observing import ScheduleMetrics
from shiftbell.observing.tally import Tally, counts_of
from shiftbell.records import Record
from shiftbell.times import DAY, HOUR, Millis, to_datetime
from shiftbell_hub.history.totals import KEPT_FOR, decode_tally
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import records, rollups

# The part of an hour is counted from its records, if there are no more than this.
MOST_RECORDS_READ = 5000


def measure(tx: Tx, env: str, schedule: str | None, since: Millis) -> list[ScheduleMetrics]:
    span = HOUR if since >= tx.now - KEPT_FOR[HOUR] else DAY
    start = since - since % span
    tallies: dict[str, Tally] = {}
    if span == HOUR and start < since:
        if (rest := _rest_of_hour(tx, env, schedule, since)) is None:
            since = start
        else:
            tallies.update(rest)
            start += HOUR
    else:
        since = max(start, (tx.now - KEPT_FOR[DAY]) // DAY * DAY)
    # Records from a clock that was far ahead would otherwise count in every window for years.
    midnight = start + -start % DAY
    for query in (
        _rollups(env, schedule, HOUR).where(rollups.c.start.between(start, midnight - 1)),
        _rollups(env, schedule, DAY).where(rollups.c.start.between(midnight, tx.now + DAY)),
    ):
        for name, tally in tx.execute(query).all():
            if name in tallies:
                tallies[name].add(decode_tally(tally))
            else:
                tallies[name] = decode_tally(tally)
    if schedule:
        tallies.setdefault(schedule, Tally())
    return [_metrics(name, env, since, tally) for name, tally in sorted(tallies.items())]


def _rollups(env: str, schedule: str | None, span: Millis) -> Select[*tuple[Any, ...]]:
    query = select(*rollups.c["schedule", "tally"]).where(
        rollups.c.env == env, rollups.c.span == span
    )
    return query.where(rollups.c.schedule == schedule) if schedule else query


def _rest_of_hour(tx: Tx, env: str, schedule: str | None, since: Millis) -> dict[str, Tally] | None:
    """From `since` to the next whole hour. None if its records are too many, or partly gone."""
    start = since - since % HOUR
    query = _rollups(env, schedule, HOUR).where(rollups.c.start == start)
    hours = tx.execute(query.add_columns(*rollups.c["first_seq", "last_seq", "runs"])).all()
    if not hours:
        return {}
    if sum([hour.runs for hour in hours]) > MOST_RECORDS_READ:
        return None
    seqs = min([hour.first_seq for hour in hours]), max([hour.last_seq for hour in hours])
    within = select(*records.c["schedule", "outcome", "ticks", "started_at", "ended_at"]).where(
        records.c.env == env,
        records.c.seq.between(*seqs),
        records.c.ended_at.between(start, start + HOUR - 1),
    )
    if schedule:
        within = within.where(records.c.schedule == schedule)
    found = 0
    by_schedule = defaultdict(list)
    for name, outcome, ticks, started, ended in tx.execute(
        within.limit(2 * MOST_RECORDS_READ)
    ).all():
        found += ticks
        if ended >= since:
            record = Record("", name, "", "cron", outcome, "", ended, None, started, ticks=ticks)
            by_schedule[name].append(record)
    if found != sum([sum(decode_tally(hour.tally).outcomes.values()) for hour in hours]):
        return None
    return {name: Tally.of(own) for name, own in by_schedule.items()}


def _metrics(schedule: str, env: str, since: Millis, tally: Tally) -> ScheduleMetrics:
    p50, p90, p95, p99 = tally.percentiles(50, 90, 95, 99)
    runs, failures, _ = counts_of(tally.outcomes)
    return ScheduleMetrics(
        schedule=schedule,
        env=env,
        since=to_datetime(since),
        runs=runs,
        failures=failures,
        outcomes={outcome: count for outcome, count in tally.outcomes.items() if count},
        mean_ms=tally.mean,
        p50_ms=p50,
        p90_ms=p90,
        p95_ms=p95,
        p99_ms=p99,
        max_ms=tally.longest if tally.timed else None,
    )
