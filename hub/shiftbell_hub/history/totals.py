"""Summaries and rollups, kept as records arrive, so that no question has to read them all."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import msgpack
from sqlalchemy import bindparam, select

from shiftbell.observing.summary import Summary
from shiftbell.observing.tally import Tally, counts_of
from shiftbell.records import Record
from shiftbell.times import DAY, HOUR, Millis
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables import history as tables
from shiftbell_hub.tables.history import rollups

KEPT_FOR = {HOUR: 35 * DAY, DAY: 400 * DAY}  # by span

_encode = msgpack.Encoder().encode
decode_tally = msgpack.Decoder(Tally).decode
_decode_summary = msgpack.Decoder(Summary).decode
_decoded: dict[str, dict[bytes, Summary]] = {}  # by environment

_SUMMARIES = select(tables.summaries.c.schedule, tables.summaries.c.summary).where(
    tables.summaries.c.env == bindparam("env")
)
_SOME_SUMMARIES = _SUMMARIES.where(tables.summaries.c.schedule.in_(bindparam("schedules")))
_ROLLUPS = select(*rollups.c["span", "start", "schedule", "first_seq", "last_seq", "tally"]).where(
    rollups.c.env == bindparam("env"),
    rollups.c.schedule.in_(bindparam("schedules")),
    rollups.c.span.in_([HOUR, DAY]),
    rollups.c.start.in_(bindparam("starts")),
)


def load_summaries(
    tx: Tx, env: str, schedules: Collection[str] | None = None
) -> dict[str, Summary]:
    if schedules is None:
        rows = tx.execute(_SUMMARIES, {"env": env})
    else:
        rows = tx.execute(_SOME_SUMMARIES, {"env": env, "schedules": list(schedules)})
    return {schedule: _decode_summary(summary) for schedule, summary in rows.all()}


def read_summaries(tx: Tx, env: str, schedule: str | None = None) -> dict[str, Summary]:
    """These are shared between callers, so that only what changed is decoded: never change one."""
    if schedule:
        return load_summaries(tx, env, [schedule])
    known, rows = _decoded.get(env, {}), tx.execute(_SUMMARIES, {"env": env}).all()
    fresh = _decoded[env] = {data: known.get(data) or _decode_summary(data) for _, data in rows}
    return {name: fresh[data] for name, data in rows}


def add(
    tx: Tx,
    env: str,
    agent: str,
    records: Sequence[Record],
    summaries: dict[str, Summary],
    first_seq: int,
) -> None:
    by_schedule: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_schedule[record.schedule].append(record)
    changed, hourly = {}, {}
    for schedule, own in sorted(by_schedule.items()):
        summary = summaries.get(schedule) or Summary()
        summary.add(agent, own, tx.now)
        changed[schedule] = summary
        by_hour: dict[int, list[Record]] = defaultdict(list)
        for record in own:
            by_hour[record.ended_at // HOUR].append(record)
        for hour, some in by_hour.items():
            hourly[schedule, hour] = Tally.of(some)
    save_summaries(tx, env, changed)
    _roll_up(tx, env, hourly, first_seq, first_seq + len(records) - 1)


def take_back(tx: Tx, env: str, records: Sequence[Record], summaries: dict[str, Summary]) -> None:
    """Stop counting these ticks, none of which is a run. The caller saves the summaries."""
    if not records:
        return
    hourly: dict[tuple[str, int], Tally] = defaultdict(Tally)
    for record in records:
        summaries[record.schedule].outcomes[record.outcome] -= record.ticks
        hourly[record.schedule, record.ended_at // HOUR].add(Tally({record.outcome: -record.ticks}))
    _roll_up(tx, env, hourly, first_seq=1, last_seq=0)


def save_summaries(tx: Tx, env: str, summaries: dict[str, Summary]) -> None:
    rows = [(env, schedule, _encode(summary)) for schedule, summary in summaries.items()]
    tx.insert_many(tables.summaries, ("env", "schedule", "summary"), rows, overwrite=True)


def _roll_up(
    tx: Tx, env: str, hourly: dict[tuple[str, int], Tally], first_seq: int, last_seq: int
) -> None:
    parts: dict[tuple[Millis, Millis, str], list[Tally]] = defaultdict(list)
    for (schedule, hour), tally in hourly.items():
        parts[HOUR, hour * HOUR, schedule].append(tally)
        parts[DAY, hour * HOUR // DAY * DAY, schedule].append(tally)
    wanted = {
        "env": env,
        "schedules": list({schedule for _, _, schedule in parts}),
        "starts": list({start for _, start, _ in parts}),
    }
    stored = {row[:3]: row[3:] for row in tx.execute(_ROLLUPS, wanted).all()}
    rows = []
    for key, tallies in parts.items():
        first, last, before = stored.get(key, (first_seq, last_seq, None))
        total = decode_tally(before) if before else Tally()
        for tally in tallies:
            total.add(tally)
        seqs = first, max(last, last_seq)
        rows.append((env, *key, *seqs, *counts_of(total.outcomes), _encode(total)))
    tx.insert_many(rollups, rollups.c.keys(), rows, overwrite=True)
