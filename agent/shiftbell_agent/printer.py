"""The agent's own output. A thread writes it, so that a slow reader never delays a tick."""

import asyncio
import os
import re
import select
import stat
import threading
import time
from queue import SimpleQueue
from typing import Literal, NamedTuple

from shiftbell.clock import Clock
from shiftbell.records import Piece, Stream
from shiftbell.systemd import is_journal
from shiftbell.times import Millis, format_time, to_datetime

type Level = Literal["info", "warning", "error"]

MAX_BACKLOG_BYTES = 4 * 1024 * 1024
STUCK_SECONDS = 1.0  # a reader that takes longer over one write stops holding commands back
EXIT_SECONDS = 10.0

_PRIORITIES: dict[Level, int] = {"error": 3, "warning": 4, "info": 6}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COST_OF_A_MESSAGE = 256  # so that a backlog of tiny lines is bounded too


class _Message(NamedTuple):
    time: Millis
    schedule: str  # empty, like run_id, for the agent's own words
    run_id: str
    stream: Stream
    level: Level
    text: bytes


class Printer:
    def __init__(
        self, descriptor: int, clock: Clock, agent: str, *, json: bool, lossless: bool
    ) -> None:
        self._descriptor = descriptor
        self._clock = clock
        self._agent = agent
        # A file on a slow card is worth waiting for: it never stops reading for good.
        self._lossless = lossless or stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._journal = is_journal(descriptor)
        self._for_people = self._journal or os.isatty(descriptor)
        self._render = self._as_json if json else self._as_text
        self._batch: list[_Message] = []
        self._batches: SimpleQueue[list[_Message] | None] = SimpleQueue()
        self._dropped_lines = 0
        # The loop writes the first counter and the thread the second, so neither needs a lock.
        self._bytes_taken = self._bytes_written = 0
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._write_batches, name="printer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def say(self, text: str, level: Level = "info", schedule: str = "", run_id: str = "") -> None:
        line = text.encode(errors="backslashreplace") + b"\n"
        self._take(_Message(self._clock.now(), schedule, run_id, "system", level, line))

    def info(self, text: str) -> None:
        self.say(text)

    def warn(self, text: str) -> None:
        self.say(text, "warning")

    def error(self, text: str) -> None:
        self.say(text, "error")

    def lines(self, schedule: str, run_id: str, piece: Piece, level: Level = "info") -> None:
        self._take(_Message(piece.time, schedule, run_id, piece.stream, level, piece.text))

    @property
    def crowded(self) -> bool:
        """Whether commands should wait for the reader to catch up."""
        return self._backlog > MAX_BACKLOG_BYTES and not self._is_stuck(STUCK_SECONDS)

    async def flush(self) -> None:
        """Wait until all is written, unless the reader has stopped reading."""
        while self._backlog and not self._is_stuck(EXIT_SECONDS):
            await asyncio.sleep(0.002)

    async def close(self) -> None:
        await self.flush()
        self._batches.put(None)

    @property
    def _backlog(self) -> int:
        return self._bytes_taken - self._bytes_written

    def _is_stuck(self, seconds: float) -> bool:
        since = self._busy_since
        return not self._lossless and since is not None and time.monotonic() - since > seconds

    def _take(self, message: _Message) -> None:
        if self._backlog > MAX_BACKLOG_BYTES and self._is_stuck(STUCK_SECONDS):
            self._dropped_lines += message.text.count(b"\n")
            return
        if dropped := self._dropped_lines:
            self._dropped_lines = 0
            self.warn(f"{dropped:,} lines were stored but not printed: nothing read this output.")
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._batch.append(message)
        self._bytes_taken += len(message.text) + _COST_OF_A_MESSAGE

    def _hand_over(self) -> None:
        self._batches.put(self._batch)
        self._batch = []

    def _write_batches(self) -> None:
        for batch in iter(self._batches.get, None):
            self._busy_since = time.monotonic()
            self._write(b"".join(map(self._render, batch)))
            self._busy_since = None
            self._bytes_written += sum(len(each.text) + _COST_OF_A_MESSAGE for each in batch)

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self._descriptor, left) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return  # closed, or a full disk: the lines are in the store all the same

    def _as_text(self, message: _Message) -> bytes:
        if self._journal:
            head = f"<{_PRIORITIES[message.level]}>"
        else:
            head = f"{to_datetime(message.time).isoformat(timespec='milliseconds')[:-6]}Z "
        label = message.stream if message.level == "info" else message.level
        names = f"{message.schedule} {message.run_id} " if message.schedule else ""
        prefix = f"{head}{names}{label} | ".encode()
        text = _defused(message.text) if self._for_people else message.text
        # Moving the last newline's prefix to the front takes one pass and no Python loop.
        prefixed = text.replace(b"\n", b"\n" + prefix)
        return b"".join((prefix, memoryview(prefixed)[: -len(prefix)]))

    def _as_json(self, message: _Message) -> bytes:
        import orjson

        fields = {
            "time": format_time(message.time),
            "schedule": message.schedule or None,
            "run_id": message.run_id or None,
            "agent": self._agent,
            "stream": message.stream,
        }
        rendered = bytearray()
        for line in message.text.decode(errors="replace").split("\n")[:-1]:
            rendered += orjson.dumps(fields | {"line": line}, option=orjson.OPT_APPEND_NEWLINE)
        return bytes(rendered)


def _defused(text: bytes) -> bytes:
    """Escapes and invalid bytes become visible text, so a job cannot drive the terminal."""
    readable = text.decode(errors="backslashreplace")
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], readable).encode()


def encodable(text: str) -> str:
    """File names that are not UTF-8 reach Python as text that no store or message will take."""
    return text.encode(errors="backslashreplace").decode()
