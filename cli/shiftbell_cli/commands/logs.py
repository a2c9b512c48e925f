import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import click
import orjson

from shiftbell.api.observing import LONGEST_QUERY, Line, Logs
from shiftbell.times import format_time, to_millis
from shiftbell_cli import asking
from shiftbell_cli.printing import json_option, safe, styled, warn
from shiftbell_cli.remote import env_option

_LAST_WHEN_FOLLOWING = 20
_STREAM_COLOURS = {"stderr": "yellow", "system": "cyan"}


@click.command("logs")
@click.argument("schedule", metavar="[PROJECT/NAME]", required=False)
@env_option
@asking.since_option
@asking.until_option
@click.option("--query", help="Only lines that hold this text, in any letter case.")
@click.option("--run", "run_id", metavar="ID", help="Only this run.")
@click.option("--agent", help="Only this agent's lines.")
@asking.last_option
@asking.follow_option
@asking.state_dir_option
@json_option
def command(
    schedule: str | None,
    env: str | None,
    since: datetime | None,
    until: datetime | None,
    query: str | None,
    run_id: str | None,
    agent: str | None,
    last: int | None,
    follow: bool,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Show what commands printed, oldest first: one schedule's, or else all.

    --follow starts from the last 20 lines, unless --since, --last or --run says otherwise. With
    --run it ends when that run does.
    """
    if len(query or "") > LONGEST_QUERY:
        raise click.UsageError(f"--query takes at most {LONGEST_QUERY:,} characters.")
    if follow and not (last or since or run_id):
        last = _LAST_WHEN_FOLLOWING
    request = Logs(schedule, env, run_id, agent, since, until, query, last, follow)
    if not asking.stream(request, state_dir, line_printer(as_json), follow) and not as_json:
        warn("No lines match." if query or since or until or agent else "No lines yet.")


def line_printer(as_json: bool) -> Callable[[list[Line]], None]:
    render = _as_json if as_json else _ForPeople() if sys.stdout.isatty() else _plainly

    def show(lines: list[Line]) -> None:
        sys.stdout.buffer.write(b"".join(render(lines)))
        sys.stdout.flush()

    return show


def _pieces(lines: list[Line]) -> Iterator[tuple[Line, list[str]]]:
    """Lines that were read together share all but their text, so that is rendered once."""
    for _, group in groupby(lines, attrgetter("time", "run_id", "stream")):
        piece = list(group)
        yield piece[0], [each.line for each in piece]


def _stamp(time: datetime) -> str:
    return f"{time.isoformat(timespec='milliseconds')[:-6]}Z"


def _prefixed(prefix: str, texts: list[str]) -> bytes:
    return (prefix + f"\n{prefix}".join(map(safe, texts)) + "\n").encode()


def _as_json(lines: list[Line]) -> Iterator[bytes]:
    for first, texts in _pieces(lines):
        shared = {
            "time": format_time(to_millis(first.time)),
            "schedule": first.schedule,
            "run_id": first.run_id,
            "agent": first.agent,
            "stream": first.stream,
        }
        head = orjson.dumps(shared)[:-1] + b',"line":'
        yield b"".join([b"%b%b}\n" % (head, orjson.dumps(text)) for text in texts])


def _plainly(lines: list[Line]) -> Iterator[bytes]:
    for first, texts in _pieces(lines):
        names = safe(f"{first.schedule} {first.agent} {first.run_id}")
        yield _prefixed(f"{_stamp(first.time)} {names} {first.stream} | ", texts)


class _ForPeople:
    """Names each run once, which leaves the width to its lines."""

    _run_id = ""

    def __call__(self, lines: list[Line]) -> Iterator[bytes]:
        for first, texts in _pieces(lines):
            if first.run_id != self._run_id:
                self._run_id = first.run_id
                heading = f"{first.schedule} on {first.agent}, run {first.run_id}"
                yield f"{styled(safe(heading), 'bold')}\n".encode()
            stream = styled(first.stream, _STREAM_COLOURS.get(first.stream, "dim"))
            yield _prefixed(f"{styled(_stamp(first.time), 'dim')} {stream} ", texts)
