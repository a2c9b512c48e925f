"""Events and lines from an agent's store. A batch of None means: wait a little, and ask again."""

from collections.abc import Iterable, Iterator
from itertools import batched, islice

from shiftbell.api.observing import Event, Events, Line, Logs
from shiftbell.errors import NotFoundError
from shiftbell.observing.views import LineFilter, millis, record_event
from shiftbell.records import Chunk, Notice, Record
from shiftbell.times import to_datetime
from shiftbell.wording import quoted
from shiftbell_agent import books
from shiftbell_agent.inspection.host import Host

_BATCH = 1000


def events(host: Host, request: Events) -> Iterator[list[Event] | None]:
    after, last = request.after or 0, request.last
    since = millis(request.since)
    while True:
        through = _newest(host.view.records(newest_first=True))
        stored = host.view.records(after, request.schedule, since, newest_first=bool(last))
        found = (_event(host, seq, item, request) for seq, item in stored if seq <= through)
        wanted = (event for event in found if _is_wanted(event, request))
        if last:
            yield list(islice(wanted, last))[::-1]
        else:
            yield from map(list, batched(wanted, _BATCH, strict=False))
        if not request.follow:
            return
        after, last = max(after, through), None
        yield None


def logs(host: Host, request: Logs) -> Iterator[list[Line] | None]:
    if request.schedule and not request.follow:
        host.require(request.schedule)
    wanted = LineFilter(request.query, millis(request.since), millis(request.until))
    after, last = 0, request.last
    while True:
        # Read first: a run's last lines are stored no later than its claim is removed.
        ended = request.run_id and request.run_id not in host.view.load(books.CLAIMS)
        through = _newest(host.view.chunks(newest_first=True))
        stored = host.view.chunks(after, request.schedule, wanted.since, newest_first=bool(last))
        own = (c for seq, c in stored if seq <= through and _is_from(c, host, request))
        batches = (wanted.lines(chunk, host.name) for chunk in own)
        if ended and not after:
            _require_run(host, request)
        if last:
            yield _tail(batches, last)
        else:
            yield from batches
        if ended or not request.follow:
            return
        after, last = through, None
        yield None


def _newest(newest_first: Iterator[tuple[int, object]]) -> int:
    return next((seq for seq, _ in newest_first), 0)


def _event(host: Host, seq: int, item: Record | Notice, request: Events) -> Event:
    if isinstance(item, Record):
        return record_event(seq, item, host.env, host.name, request.with_body)
    return Event(
        seq=seq,
        family="agent",
        time=to_datetime(item.time),
        env=host.env,
        message=item.message,
        agent=host.name,
        body={"kind": item.kind} if request.with_body else None,
    )


def _is_wanted(event: Event, request: Events) -> bool:
    return (
        request.family in (None, event.family)
        and request.agent in (None, event.agent)
        and (request.until is None or event.time <= request.until)
        and (request.before is None or event.seq < request.before)
    )


def _is_from(chunk: Chunk, host: Host, request: Logs) -> bool:
    return request.run_id in (None, chunk.run_id) and request.agent in (None, host.name)


def _require_run(host: Host, request: Logs) -> None:
    stored = host.view.records(schedule=request.schedule, newest_first=True)
    if not any(isinstance(item, Record) and item.run_id == request.run_id for _, item in stored):
        raise NotFoundError(f"This state folder has no run {quoted(request.run_id or '')}.")


def _tail(newest_first: Iterable[list[Line]], count: int) -> list[Line]:
    lines: list[Line] = []
    for batch in newest_first:
        lines[:0] = batch
        if len(lines) >= count:
            break
    return lines[-count:]
