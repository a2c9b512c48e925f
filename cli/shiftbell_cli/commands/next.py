import os
from collections.abc import Iterator
from datetime import UTC, datetime

import click
from msgspec import Struct

from shiftbell.cron.ticks import Trigger, cron_trigger
from shiftbell.cron.zones import zone_named
from shiftbell.errors import InvalidError
from shiftbell.times import Millis, format_time, to_datetime, to_millis
from shiftbell_cli.printing import busy, json_option, print_json, say
from shiftbell_cli.types import PAIR, TIME

MAX_COUNT = 10_000
LAST_TIME = to_millis(datetime(9999, 1, 1, tzinfo=UTC))


class Preview(Struct):
    schedule: str | None
    cron: str | None
    timezone: str
    words: str
    next: list[datetime]


@click.command("next")
@click.argument("targets", metavar="CRON|PATH", nargs=-1, required=True)
@click.option("--after", type=TIME, default="now", help="Start from this time, not from now.")
@click.option("--count", "-n", type=click.IntRange(1, MAX_COUNT), default=5, show_default=True)
@click.option("--timezone", metavar="ZONE", help="The zone to read a CRON in, instead of UTC.")
@click.option("--set", "values", type=PAIR, multiple=True, help="A value for a variable in PATH.")
@json_option
def command(
    targets: tuple[str, ...],
    after: Millis,
    count: int,
    timezone: str | None,
    values: tuple[tuple[str, str], ...],
    as_json: bool,
) -> None:
    """Show a cron, or each schedule in PATH, in words and with its next times.

    Quote a cron, as in: shiftbell next '*/15 * * * *'
    """
    target, *others = targets
    if others:
        raise InvalidError("Give one path, or one cron in quotes: shiftbell next '*/15 * * * *'")
    if _is_cron(target):
        trigger = cron_trigger(target, zone := timezone or "UTC")
        previews = iter([Preview(None, target, zone, trigger.words, _ticks(trigger, after, count))])
    elif timezone:
        raise InvalidError("--timezone is for a cron. A document has the key timezone.")
    else:
        previews = _previews_of(target, dict(values), after, count)
    if as_json:
        return print_json(previews)
    for preview in previews:
        say("\n".join(_lines(preview)))
    return None


def _is_cron(target: str) -> bool:
    if os.path.exists(target) or target == "-" or target.endswith((".yaml", ".yml")):
        return False
    return target.startswith(("@", "*")) or len(target.split()) != 1


def _previews_of(path: str, values: dict[str, str], after: Millis, count: int) -> Iterator[Preview]:
    from shiftbell.documents import load
    from shiftbell.triggers import describe, resolve_times, trigger_of

    with busy("Reading documents"):
        documents = load([path])
    documents.check()
    if not documents.schedules:
        raise InvalidError(f"There are no schedules in {path}.")
    values = {name.rpartition("/")[2]: value for name, value in values.items()}
    for schedule in documents.schedules:
        resolved = resolve_times(schedule, documents.values_for(schedule) | values)
        trigger = trigger_of(resolved) if resolved else None
        shown = resolved or schedule
        most = min(count, schedule.repeat_count or count)
        ticks = _ticks(trigger, after + max(schedule.delay - 1, 0), most) if trigger else []
        words = describe(schedule, resolved)
        yield Preview(schedule.name, shown.cron, shown.timezone, words, ticks)


def _ticks(trigger: Trigger, after: Millis, count: int) -> list[datetime]:
    ticks: list[datetime] = []
    while len(ticks) < count and (tick := trigger.next_after(after)) is not None:
        if tick > LAST_TIME:
            break
        ticks.append(to_datetime(after := tick))
    return ticks


def _lines(preview: Preview) -> Iterator[str]:
    yield f"{preview.schedule}: {preview.words}" if preview.schedule else preview.words
    indent = "  " if preview.schedule else ""
    for moment in preview.next:
        line = indent + format_time(to_millis(moment))
        if preview.timezone != "UTC":
            line += f"  {moment.astimezone(zone_named(preview.timezone)):%a %Y-%m-%d %H:%M:%S %Z}"
        yield line
    if preview.cron and "{{" not in preview.cron + preview.timezone and not preview.next:
        yield f"{indent}It never fires again."
