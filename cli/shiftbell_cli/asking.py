"""What the commands that ask about the past share: where they ask, and how they show answers."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shiftbell.api.base import Call, Feed
from shiftbell.api.observing import MOST_PER_PAGE, Event, Line
from shiftbell.errors import UnavailableError
from shiftbell.records import FAILURES, Outcome
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, Millis, format_time, to_datetime, to_millis
from shiftbell_cli.printing import Styled, busy, safe, styled, warn
from shiftbell_cli.remote import connect
from shiftbell_cli.types import FOLDER, TIME, Parsed

if TYPE_CHECKING:
    from shiftbell_agent.inspection import Inspector
    from shiftbell_hubclient import HubClient

MOMENT = Parsed("time", lambda text: to_datetime(TIME.convert(text, None, None)))

state_dir_option = click.option(
    "--state-dir", type=FOLDER, help="Read this agent's own store, with no hub."
)
since_option = click.option("--since", type=MOMENT, help="From a time, or a span back such as 24h.")
until_option = click.option("--until", type=MOMENT, help="Up to a time.")
follow_option = click.option("--follow", "-f", is_flag=True, help="Keep printing what comes.")
last_option = click.option(
    "--last", "--tail", "-n", type=click.IntRange(1, MOST_PER_PAGE), help="Only the newest N."
)


def ask[Answer](request: Call[Answer], state_dir: Path | None = None) -> Answer:
    async def call() -> Answer:
        async with _source(state_dir) as source:
            return await source.call(request)

    with busy("Reading"):
        return asyncio.run(call())


def stream[Item: (Event, Line)](
    request: Feed[Item], state_dir: Path | None, show: Callable[[list[Item]], None], follow: bool
) -> bool:
    """Show a feed until it ends or Ctrl-C is pressed, and say whether it had anything."""
    shown = False

    async def show_all(feed: AsyncGenerator[list[Item]]) -> None:
        nonlocal shown
        async with aclosing(feed) as batches:
            while True:
                with nullcontext() if follow else busy("Reading"):
                    batch = await anext(batches, None)
                if batch is None:
                    return
                shown = True
                show(batch)

    async def read() -> None:
        if follow and state_dir is None:
            async with connect() as hub:
                await show_all(hub.follow(request, tell_of_outage))
        else:
            async with _source(state_dir) as source:
                await show_all(source.batches(request))

    with suppress(KeyboardInterrupt):
        asyncio.run(read())
        return shown
    return True


def tell_of_outage(error: UnavailableError | None) -> None:
    warn(f"{error} Waiting for it." if error else "The hub is back.")


def _source(state_dir: Path | None) -> HubClient | Inspector:
    if state_dir is None:
        return connect()
    from shiftbell_agent.inspection import Inspector

    return Inspector(state_dir)


def outcome_style(outcome: Outcome | None) -> str:
    if outcome in FAILURES:
        return "red"
    return "green" if outcome == "succeeded" else "yellow"


def outcome_cell(outcome: Outcome | None) -> Styled | None:
    return Styled(outcome, outcome_style(outcome)) if outcome else None


def roughly(span: Millis) -> str:
    """Short enough for a table: `40ms`, `2.5s`, `3m`, `2h`, `5d`."""
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        if span >= size:
            amount = span / size
            return f"{amount:.{0 if amount >= 10 else 1}f}".removesuffix(".0") + unit
    return f"{span}ms"


def time_cell(time: datetime | None, now: datetime) -> datetime | str | None:
    """People get the distance from now, and pipes the time itself."""
    if time is None or not sys.stdout.isatty():
        return time
    ahead = to_millis(time) - to_millis(now)
    distance = roughly(max(SECOND, abs(ahead) // SECOND * SECOND))
    return f"in {distance}" if ahead > 0 else f"{distance} ago"


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n")


def write_lines(lines: Iterable[str]) -> None:
    """The text must be `safe` already."""
    sys.stdout.buffer.write("".join([f"{line}\n" for line in lines]).encode())
    sys.stdout.flush()


def record_line(
    time: datetime, kind: str, style: str, subject: str, message: str, run_id: str | None
) -> str:
    when = format_time(to_millis(time) // SECOND * SECOND)
    parts = [
        styled(when, "dim"),
        styled(kind.ljust(len("interrupted")), style),
        subject and styled(one_line(subject), "bold"),
        one_line(message),
        run_id and styled(one_line(run_id), "dim"),
    ]
    return "  ".join(filter(None, parts))
