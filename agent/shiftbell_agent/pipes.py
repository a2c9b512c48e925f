"""Reads one output stream of a command."""

import asyncio
import fcntl
import os
from contextlib import suppress

from shiftbell.clock import Clock
from shiftbell.records import Piece, Stream
from shiftbell_agent.lines import LineCutter
from shiftbell_agent.masking import Masker
from shiftbell_agent.transcript import CHUNK_BYTES, Transcript

MAX_LAST_LINE_BYTES = 500
_USUAL_PIPE_BYTES = 64 * 1024
_ENLARGED_PIPE_BYTES = 1024 * 1024
_CROWDED_PAUSE_SECONDS = 0.002


class OutputPipe:
    """A real pipe: with the socket that the event loop would make, `> /dev/stderr` fails."""

    def __init__(
        self, stream: Stream, secrets: tuple[str, ...], transcript: Transcript, clock: Clock
    ) -> None:
        self._read_end, self.write_end = os.pipe()
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._stream = stream
        self._transcript = transcript
        self._clock = clock
        self._masker = Masker(secrets) if secrets else None
        self._cutter = LineCutter()
        self._read_size = _USUAL_PIPE_BYTES
        self._tail = b""

    def listen(self) -> None:
        """Begin reading. Closing `write_end` is up to whoever hands it to the command."""
        os.set_blocking(self._read_end, False)
        self._resume()

    def close(self) -> None:
        """Take what is in the pipe now, and read no more."""
        if self.closed.done():
            return
        for _ in range(_ENLARGED_PIPE_BYTES // _USUAL_PIPE_BYTES):
            if not self._read():
                break
        self._finish()

    @property
    def last_line(self) -> str:
        line = self._tail.rstrip().rpartition(b"\n")[2]
        if len(line) > MAX_LAST_LINE_BYTES:
            return "…" + line[-MAX_LAST_LINE_BYTES:].decode(errors="ignore")
        return line.decode(errors="replace").strip()

    def _on_readable(self) -> None:
        if self._transcript.crowded:
            self._loop.remove_reader(self._read_end)
            self._loop.call_later(_CROWDED_PAUSE_SECONDS, self._resume)
        else:
            self._read()

    def _resume(self) -> None:
        if not self.closed.done():
            self._loop.add_reader(self._read_end, self._on_readable)

    def _read(self) -> bool:
        try:
            data = os.read(self._read_end, self._read_size)
        except BlockingIOError:
            return False
        if not data:
            self._finish()
            return False
        if len(data) == self._read_size == _USUAL_PIPE_BYTES:
            self._enlarge()
        self._pass_on(data, last=False)
        return True

    def _enlarge(self) -> None:
        self._read_size = CHUNK_BYTES
        with suppress(PermissionError):  # each user has a budget of pipe memory
            fcntl.fcntl(self._read_end, fcntl.F_SETPIPE_SZ, _ENLARGED_PIPE_BYTES)

    def _pass_on(self, data: bytes, *, last: bool) -> None:
        if self._masker:
            data = self._masker.feed(data, last=last)
        if text := self._cutter.feed(data, last=last):
            if not text.isspace():
                self._tail = text[-8 * MAX_LAST_LINE_BYTES :]
            self._transcript.add(Piece(self._clock.now(), self._stream, text))

    def _finish(self) -> None:
        if not self.closed.done():
            self._loop.remove_reader(self._read_end)
            os.close(self._read_end)
            self._pass_on(b"", last=True)
            self.closed.set_result(None)
