"""The `httpRequest` output."""

from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import IO

from shiftbell.errors import ShiftbellError
from shiftbell.forms.pipeline_spec import HttpRequest
from shiftbell_agent.tasks.http import Client
from shiftbell_agent.tasks.payloads import Rows
from shiftbell_agent.tasks.remote import Endpoint

_SPOOL_BYTES = 8 * 2**20


async def deliver(pages: AsyncIterator[Rows], output: HttpRequest) -> None:
    async with Client() as client:
        delivery = _Delivery(Endpoint(client, output, output.headers), output)
        try:
            async for rows in pages:
                for row in rows:
                    await delivery.add(row)
            await delivery.flush()
        except ShiftbellError as error:
            if not delivery.sent:
                raise
            raise ShiftbellError(f"After {_records(delivery.sent)} went out: {error}") from None
    print(f"Sent {_records(delivery.sent)}.")


def _records(count: int) -> str:
    return "1 record" if count == 1 else f"{count} records"


class _Delivery:
    def __init__(self, endpoint: Endpoint, output: HttpRequest) -> None:
        endpoint.headers.setdefault("Content-Type", "application/json")
        self.sent = 0
        self._endpoint = endpoint
        self._output = output
        self._waiting = 0
        self._batch = bytearray()
        self._spool: IO[bytes] | None = None  # a batch of any size takes little memory

    async def add(self, row: bytes) -> None:
        if self._output.request_mode == "single":
            await self._send(row, 1)
            return
        self._batch += b"," if self._waiting else b"["
        self._batch += row
        self._waiting += 1
        if self._waiting == self._output.batch_size:
            await self.flush()
        elif len(self._batch) > _SPOOL_BYTES:
            self._spill()

    async def flush(self) -> None:
        if not self._waiting:
            return
        self._batch += b"]"
        if self._spool:
            with self._spill() as spool:
                spool.seek(0)
                await self._send(spool, self._waiting)
        else:
            await self._send(bytes(self._batch), self._waiting)
        self._waiting, self._batch, self._spool = 0, bytearray(), None

    def _spill(self) -> IO[bytes]:
        try:
            self._spool = self._spool or TemporaryFile()  # noqa: SIM115 - closed by flush
            self._spool.write(self._batch)
            self._spool.flush()
        except OSError as error:
            raise ShiftbellError(f"Cannot hold the batch: {error}. Set batchSize.") from None
        self._batch.clear()
        return self._spool

    async def _send(self, body: bytes | IO[bytes], records: int) -> None:
        answer = await self._endpoint.send(self._output.method, body)
        if answer.status not in self._output.success.status_codes:
            raise self._endpoint.failure(answer)
        self.sent += records
