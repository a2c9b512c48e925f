import sys
from collections.abc import Callable
from datetime import datetime

import click

from shiftbell.api.observing import Metrics, ScheduleMetrics
from shiftbell.observing.words import when
from shiftbell.times import to_millis
from shiftbell_cli import asking
from shiftbell_cli.printing import Styled, json_option, say, show
from shiftbell_cli.remote import env_option


@click.command("metrics")
@click.argument("schedule", metavar="[PROJECT/NAME]", required=False)
@env_option
@click.option(
    "--since", type=asking.MOMENT, default="24h", show_default=True, help="A time, or a span back."
)
@json_option
def command(schedule: str | None, env: str | None, since: datetime, as_json: bool) -> None:
    """Show runs, failures and durations."""
    rows = asking.ask(Metrics(schedule, env, since))
    columns: dict[str, Callable[[ScheduleMetrics], object]] = {
        "schedule": lambda row: row.schedule,
        "env": lambda row: row.env,
        "runs": lambda row: row.runs,
        "failed": lambda row: Styled(str(row.failures), "red" if row.failures else ""),
        "skipped": lambda row: row.outcomes.get("skipped", 0),
        "missed": lambda row: row.outcomes.get("missed", 0),
        "p50": lambda row: _duration(row.p50_ms),
        "p95": lambda row: _duration(row.p95_ms),
        "p99": lambda row: _duration(row.p99_ms),
        "max": lambda row: _duration(row.max_ms),
    }
    if env and sys.stdout.isatty():
        del columns["env"]  # leaves room for the names
    show(rows, columns, as_json=as_json, empty=f"No records since {when(to_millis(since))}.")
    if not as_json and (start := min((row.since for row in rows), default=since)) < since:
        say(f"\nCounted from {when(to_millis(start))}, as whole hours or days are kept.")


def _duration(span: int | None) -> str | None:
    return None if span is None else asking.roughly(span)
