import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import click
import msgspec

from shiftbell.api.observing import MOST_PER_PAGE
from shiftbell.api.readers import LONGEST_WAIT_SECONDS, Batch, Reader, ReaderName
from shiftbell.wording import counted
from shiftbell_cli import asking
from shiftbell_cli.printing import json_option, print_json, say, show, warn
from shiftbell_cli.remote import env_option, one_env_option, with_hub
from shiftbell_hubclient import HubClient

_COUNT = click.IntRange(1, 2**62)


def _checked_name(ctx: click.Context, param: click.Parameter, name: str) -> str:
    try:
        msgspec.convert(name, ReaderName)
    except msgspec.ValidationError:
        raise click.BadParameter("Use up to 200 letters, digits and . _ - / :") from None
    return name


def _one_reader[F: Callable[..., Any]](function: F) -> F:
    name = click.argument("name", metavar="READER", callback=_checked_name)
    schedule = click.option(
        "--schedule", metavar="PROJECT/NAME", required=True, help="Whose records it reads."
    )
    return name(schedule(one_env_option(function)))


@click.group("reader")
def command() -> None:
    """Read a schedule's records from a named position that the hub keeps."""


@command.command()
@_one_reader
@click.option("--limit", type=_COUNT, help="Stop after this many records.")
@click.option("--peek", is_flag=True, help="Show the next records, and leave them unread.")
@asking.follow_option
@json_option
@with_hub
async def read(
    hub: HubClient,
    name: str,
    schedule: str,
    env: str,
    limit: int | None,
    peek: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Print the records that a reader has not seen, and move it past them.

    A new reader starts at the oldest record.
    """
    wait = LONGEST_WAIT_SECONDS if follow else 0
    printed = 0
    with suppress(asyncio.CancelledError):  # Ctrl-C is the usual end of --follow
        while limit is None or printed < limit:
            size = min(limit - printed, MOST_PER_PAGE) if limit else 1000
            batch = await hub.read_records(name, schedule, env, size, wait)
            _show_batch(batch, as_json)
            printed += len(batch.entries)
            if (batch.entries or batch.lost) and not peek:
                through = batch.entries[-1].seq if batch.entries else batch.position
                await hub.acknowledge(name, schedule, env, batch.position, through, batch.lost)
            if peek or not (follow or len(batch.entries) == size):
                break
    if not printed and not as_json:
        warn(f"{name} has read all of {schedule} in {env}.")


@command.command()
@_one_reader
@click.option("--count", type=_COUNT, help="How many records to pass. Default: all.")
@json_option
@with_hub
async def skip(
    hub: HubClient, name: str, schedule: str, env: str, count: int | None, as_json: bool
) -> None:
    """Move a reader forward without reading."""
    _say_position(await hub.skip_reader(name, schedule, env, count), as_json)


@command.command()
@_one_reader
@click.option("--count", type=_COUNT, help="How many records to go back. Default: all.")
@asking.since_option
@json_option
@with_hub
async def rewind(
    hub: HubClient,
    name: str,
    schedule: str,
    env: str,
    count: int | None,
    since: datetime | None,
    as_json: bool,
) -> None:
    """Move a reader back, so that it reads records again."""
    _say_position(await hub.rewind_reader(name, schedule, env, count, since), as_json)


@command.command()
@_one_reader
@with_hub
async def remove(hub: HubClient, name: str, schedule: str, env: str) -> None:
    """Forget a reader."""
    await hub.remove_reader(name, schedule, env)
    say(f"Removed the reader {name} of {schedule} in {env}.")


@command.command("list")
@click.option("--schedule", metavar="PROJECT/NAME", help="Only this schedule's readers.")
@env_option
@json_option
@with_hub
async def list_(hub: HubClient, schedule: str | None, env: str | None, as_json: bool) -> None:
    """List readers, and how far behind each is."""
    columns: dict[str, Callable[[Reader], object]] = {
        "reader": lambda reader: reader.name,
        "schedule": lambda reader: reader.schedule,
        "env": lambda reader: reader.env,
        "lag": lambda reader: reader.lag,
        "lost": lambda reader: reader.lost,
        "moved at": lambda reader: reader.moved_at,
    }
    empty = "No readers. `shiftbell reader read NAME --schedule PROJECT/NAME` makes one."
    show(await hub.list_readers(schedule, env), columns, as_json=as_json, empty=empty)


def _show_batch(batch: Batch, as_json: bool) -> None:
    if batch.lost:
        warn(
            f"Lost {counted(batch.lost, 'record')}, which the environment's budget removed unread. "
            "`shiftbell env set --runs-bytes` keeps more."
        )
    if as_json:
        print_json({"seq": e.seq} | msgspec.structs.asdict(e.record) for e in batch.entries)
        return
    asking.write_lines(
        asking.record_line(
            record.ended_at,
            record.outcome,
            asking.outcome_style(record.outcome),
            record.agent,
            record.message,
            record.run_id,
        )
        for record in (entry.record for entry in batch.entries)
    )


def _say_position(reader: Reader, as_json: bool) -> None:
    if as_json:
        print_json([reader])
        return
    left = counted(reader.lag, "record")
    say(f"{reader.name} now has {left} of {reader.schedule} to read in {reader.env}.")
