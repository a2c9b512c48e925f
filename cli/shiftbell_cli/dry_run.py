"""Prints what `run --dry-run` foresees."""

import shlex
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from msgspec import Struct

from shiftbell.clock import Clock
from shiftbell.schedule import Schedule
from shiftbell.times import Millis, format_time, to_datetime, to_millis
from shiftbell.triggers import trigger_of
from shiftbell.units import format_duration
from shiftbell_agent.forecast import Start, forecast
from shiftbell_cli.printing import print_json, show, warn

MAX_ROWS = 10_000


class Row(Struct):
    starts_at: datetime  # later than its tick by the jitter
    schedule: str
    scheduled_at: datetime
    local_time: str
    command: str


def show_forecast(
    schedules: list[Schedule], agent_name: str, after: Millis | None, span: Millis, as_json: bool
) -> None:
    after = Clock().now() if after is None else after
    rows = map(_row, forecast(schedules, agent_name, after, after + span))
    if as_json:
        print_json(rows)
        return
    empty = f"Nothing would run within {format_duration(span)}. Look further with --for."
    if not any(map(trigger_of, schedules)):
        empty = "No schedule here has a cron or a period, so there are no times to show."
    show(
        islice(rows, MAX_ROWS),
        {
            "starts": lambda row: format_time(to_millis(row.starts_at)),
            "schedule": lambda row: row.schedule,
            "tick, local time": lambda row: row.local_time,
            "command": lambda row: row.command,
        },
        empty=empty,
    )
    if next(rows, None):
        warn(f"These are the first {MAX_ROWS:,}. Shorten --for, or use --json for all.")


def _row(start: Start) -> Row:
    schedule, tick = start.schedule, to_datetime(start.tick)
    local = tick.astimezone(ZoneInfo(schedule.timezone))
    command = shlex.join([schedule.command, *schedule.args])
    return Row(
        to_datetime(start.time),
        schedule.name,
        tick,
        f"{local:%a %Y-%m-%d %H:%M:%S %Z}",
        f"({schedule.task.kind})" if schedule.task else command,
    )
