"""Numbers the host's own schedules as a hub would: each edit counts up from 0.1.0."""

import zlib
from collections.abc import Container

import msgspec
from msgspec.structs import replace

from shiftbell_agent.books import EDITS, Books
from shiftbell_agent.job import Job

_CHECKSUM_BITS = 32


class HostVersions:
    def __init__(self, books: Books) -> None:
        self._books = books
        # The count of edits above the checksum, in one number, as there may be thousands.
        self._known: dict[str, int] = {}

    async def load(self, remembered: Container[str]) -> None:
        """A schedule that the agent has otherwise forgotten starts afresh."""
        for name, known in (await self._books.load(EDITS, int)).items():
            if name in remembered:
                self._known[name] = known
            else:
                self._books.put(EDITS, name, None)

    def numbered(self, job: Job) -> Job:
        schedule = job.schedule
        if schedule.version:
            return job
        checksum = zlib.crc32(msgspec.msgpack.encode(schedule, order="deterministic"))
        known = self._known.get(schedule.name)
        edits, before = (-1, None) if known is None else divmod(known, 1 << _CHECKSUM_BITS)
        if checksum != before:
            edits += 1
            self._known[schedule.name] = edits << _CHECKSUM_BITS | checksum
            self._books.put(EDITS, schedule.name, self._known[schedule.name])
        return replace(job, schedule=replace(schedule, version=f"0.1.{edits}")) if edits else job
