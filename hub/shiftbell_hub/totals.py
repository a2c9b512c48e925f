"""Summaries and rollups, kept as records arrive, so that no question has to read them all."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import msgpack
from sqlalchemy import bindparam, select

from shiftbell.observing.summary import Summary
from shiftbell.observing.tally import Tally, count_failures, count_runs
from shiftbell.records import Record
from shiftbell.times import DAY, HOUR, Millis
from shiftbell_hub.tables import history as tables
from shiftbell_hub.tables.history import rollups
from shiftbell_hub.transaction import Tx

KEPT_FOR = {HOUR: 35 * DAY, DAY: 400 * DAY}  # by span

decode_tally = msgpack.Decoder(Tally).decode
_decode_summary = msgpack.Decoder(Summary).decode

_SUMMARIES = select(tables.summaries.c.schedule, tables.summaries.c.summary).where(
    tables.summaries.c.env == bindparam("env")
)
_SOME_SUMMARIES = _SUMMARIES.where(tables.summaries.c.schedule.in_(bindparam("schedules")))
_ROLLUPS = select(*rollups.c["schedule", "span", "start", "first_seq", "last_seq", "tally"]).where(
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
    rows = []
    for schedule, own in by_schedule.items():
        summary = summaries.get(schedule) or Summary()
        summary.add(agent, own, tx.now)
        rows.append({"env": env, "schedule": schedule, "summary": msgpack.encode(summary)})
    tx.upsert(tables.summaries, *rows)

    hourly: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for record in records:
        hourly[record.schedule, record.ended_at // HOUR].append(record)
    tallies = {key: Tally.of(own) for key, own in hourly.items()}
    _roll_up(tx, env, tallies, first_seq, first_seq + len(records) - 1)


def take_back(tx: Tx, env: str, unknown: Sequence[Record], summaries: dict[str, Summary]) -> None:
    """Stop counting unknown records that real ones replace. `add` then saves the summaries."""
    if not unknown:
        return
    hourly: dict[tuple[str, int], Tally] = defaultdict(Tally)
    for record in unknown:
        summaries[record.schedule].outcomes["unknown"] -= record.ticks
        hourly[record.schedule, record.ended_at // HOUR].add(Tally({"unknown": -record.ticks}))
    _roll_up(tx, env, hourly, first_seq=1, last_seq=0)


def _roll_up(
    tx: Tx, env: str, hourly: dict[tuple[str, int], Tally], first_seq: int, last_seq: int
) -> None:
    sums: dict[tuple[str, Millis, Millis], Tally] = defaultdict(Tally)
    for (schedule, hour), tally in hourly.items():
        sums[schedule, HOUR, hour * HOUR] = tally
        sums[schedule, DAY, hour * HOUR // DAY * DAY].add(tally)
    wanted = {
        "env": env,
        "schedules": list({schedule for schedule, _, _ in sums}),
        "starts": list({start for _, _, start in sums}),
    }
    seqs = dict.fromkeys(sums, (first_seq, last_seq))
    for schedule, span, start, first, last, stored in tx.execute(_ROLLUPS, wanted).all():
        if (key := (schedule, span, start)) in sums:
            sums[key].add(decode_tally(stored))
            seqs[key] = first, max(last, last_seq)
    rows = [
        {
            "env": env,
            "span": span,
            "start": start,
            "schedule": schedule,
            "first_seq": seqs[schedule, span, start][0],
            "last_seq": seqs[schedule, span, start][1],
            "runs": count_runs(tally.outcomes),
            "failures": count_failures(tally.outcomes),
            "not_run": tally.not_run,
            "tally": msgpack.encode(tally),
        }
        for (schedule, span, start), tally in sums.items()
    ]
    tx.upsert(rollups, *rows)
