"""One run's lines on their way to the printer and, as compressed chunks, to the store."""

import asyncio
from collections.abc import Callable

from shiftbell.records import Chunk, Piece, pack
from shiftbell_agent.printer import Level, Printer
from shiftbell_agent.store import Store

CHUNK_BYTES = 256 * 1024  # small enough to cross a slow link between two drops
MAX_WAITING_BYTES = 4 * 1024 * 1024
_WORTH_A_THREAD_BYTES = 16 * 1024


class Transcript:
    def __init__(
        self,
        run_id: str,
        schedule: str,
        lines: int,
        store: Store,
        printer: Printer,
        on_staged: Callable[[], object],
    ) -> None:
        self.lines = lines
        """How many are in the store."""
        self._run_id = run_id
        self._schedule = schedule
        self._store = store
        self._printer = printer
        self._on_staged = on_staged
        self._waiting: list[Piece] = []
        self._waiting_bytes = 0
        self._packing: asyncio.Task[None] | None = None

    def add(self, piece: Piece, level: Level = "info") -> None:
        self._printer.lines(self._schedule, self._run_id, piece, level)
        self._waiting.append(piece)
        self._waiting_bytes += len(piece.text)
        if self._waiting_bytes >= CHUNK_BYTES:
            self.flush_soon()

    @property
    def crowded(self) -> bool:
        """Whether the command should be held back. That keeps memory flat and loses nothing."""
        return self._waiting_bytes > MAX_WAITING_BYTES or self._printer.crowded

    def flush_soon(self) -> None:
        if self._waiting and not self._packing:
            self._packing = asyncio.create_task(self._pack_in_background())

    async def flush(self) -> None:
        """Stage all that was added. The caller commits."""
        if self._waiting_bytes > _WORTH_A_THREAD_BYTES:
            self.flush_soon()
        while self._packing:
            await self._packing
        pieces, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self._stage(self._chunks(pieces))

    async def close(self) -> None:
        await self.flush()
        del self._on_staged  # a cycle with its run, which would wait long for the collector

    async def _pack_in_background(self) -> None:
        await self._store.room()
        pieces, self._waiting = self._waiting, []
        self._stage(await asyncio.to_thread(self._chunks, pieces))
        self._waiting_bytes -= sum(len(piece.text) for piece in pieces)
        self._on_staged()
        self._packing = None
        if self._waiting_bytes >= CHUNK_BYTES:
            self.flush_soon()

    def _stage(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self._store.add(chunk)
            self.lines += chunk.lines

    def _chunks(self, pieces: list[Piece]) -> list[Chunk]:
        chunks = []
        first_line = self.lines
        for group in _grouped(pieces):
            lines = sum(piece.text.count(b"\n") for piece in group)
            times = group[0].time, group[-1].time
            chunks.append(
                Chunk(self._run_id, self._schedule, *times, first_line, lines, pack(group))
            )
            first_line += lines
        return chunks


def _grouped(pieces: list[Piece]) -> list[list[Piece]]:
    groups: list[list[Piece]] = []
    size = CHUNK_BYTES
    for piece in pieces:
        size += len(piece.text)
        if size > CHUNK_BYTES:
            groups.append([])
            size = len(piece.text)
        groups[-1].append(piece)
    return groups
