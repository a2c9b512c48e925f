"""Records and chunks as people and programs see them."""

from collections.abc import Iterator
from datetime import datetime
from itertools import repeat

from msgspec import to_builtins

from shiftbell.api.observing import Event, Line, NumberedLine, RunRecord
from shiftbell.records import FAILURES, Chunk, Piece, Record, unpack
from shiftbell.times import Millis, format_time, to_datetime, to_millis


def moment(time: Millis | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def millis(moment: datetime | None) -> Millis | None:
    return None if moment is None else to_millis(moment)


def run_record(record: Record, env: str | None, agent: str) -> RunRecord:
    return RunRecord(
        run_id=record.run_id,
        schedule=record.schedule,
        env=env,
        agent=agent,
        version=record.version,
        trigger=record.trigger,
        scheduled_at=moment(record.scheduled_at),
        started_at=moment(record.started_at),
        ended_at=to_datetime(record.ended_at),
        attempts=record.attempts,
        outcome=record.outcome,
        exit_code=record.exit_code,
        failed=record.outcome in FAILURES,
        message=record.message,
        ticks=record.ticks,
        last_tick=moment(record.last_tick),
        clock_synced=record.clock_synced,
    )


def record_body(record: Record, env: str | None, agent: str) -> dict[str, object]:
    """A record as plain JSON values."""
    body: dict[str, object] = to_builtins(run_record(record, env, agent))
    for name in ("scheduled_at", "started_at", "ended_at", "last_tick"):
        if (time := getattr(record, name)) is not None:
            body[name] = format_time(time)
    return body


def record_event(seq: int, record: Record, env: str | None, agent: str, with_body: bool) -> Event:
    return Event(
        seq=seq,
        family="schedule",
        time=to_datetime(record.ended_at),
        env=env,
        message=record.message,
        schedule=record.schedule,
        agent=agent,
        outcome=record.outcome,
        run_id=record.run_id,
        body=record_body(record, env, agent) if with_body else None,
    )


class LineFilter:
    def __init__(
        self, query: str | None = None, since: Millis | None = None, until: Millis | None = None
    ) -> None:
        self.since, self.until = since, until
        self._wanted = (query or "").casefold()
        self._wanted_bytes = self._wanted.encode(errors="surrogatepass")

    def lines(self, chunk: Chunk, agent: str, seq: int = 0) -> list[Line]:
        lines: list[Line] = []
        for piece in unpack(chunk.data):
            if not self._may_match(piece):
                continue
            texts = _split(piece)
            if wanted := self._wanted:
                texts = [text for text in texts if wanted in text.casefold()]
            shared = to_datetime(piece.time), chunk.schedule, chunk.run_id, agent, piece.stream
            lines += map(Line, *map(repeat, shared), texts, repeat(seq), strict=False)
        return lines

    def numbered_lines(self, chunk: Chunk, start: int) -> Iterator[NumberedLine]:
        wanted = self._wanted
        before = chunk.first_line
        for piece in unpack(chunk.data):
            if self._may_match(piece):
                time = to_datetime(piece.time)
                for number, text in enumerate(_split(piece), before + 1):
                    if number >= start and (not wanted or wanted in text.casefold()):
                        yield NumberedLine(number, time, piece.stream, text)
            before += piece.text.count(b"\n")

    def _may_match(self, piece: Piece) -> bool:
        """Most pieces of a search are ruled out here, without being split into lines."""
        if self.since is not None and piece.time < self.since:
            return False
        if self.until is not None and piece.time > self.until:
            return False
        if not self._wanted:
            return True
        if piece.text.isascii():
            return self._wanted_bytes in piece.text.lower()
        return self._wanted in piece.text.decode(errors="replace").casefold()


def _split(piece: Piece) -> list[str]:
    return piece.text.decode(errors="replace").split("\n")[:-1]
