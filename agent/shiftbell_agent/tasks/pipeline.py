"""Moves records from a pipeline's input to its output. Each part loads only when it is used."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec

from shiftbell.errors import ShiftbellError
from shiftbell.forms.pipeline_spec import (
    Database,
    HttpPolling,
    PipelineSpec,
    SoapPolling,
    WebhookInput,
)
from shiftbell_agent.tasks.payloads import Rows, rows_in


async def run_pipeline(raw_spec: dict[str, Any]) -> None:
    pipeline = msgspec.convert(raw_spec, PipelineSpec)
    async with aclosing(_read(pipeline)) as pages:
        if pipeline.output:
            from shiftbell_agent.tasks.delivery import deliver

            await deliver(pages, pipeline.output)
        else:
            async for rows in pages:
                sys.stdout.buffer.write(b"\n".join([*rows, b""]))


async def _read(pipeline: PipelineSpec) -> AsyncGenerator[Rows]:
    match source := pipeline.input:
        case HttpPolling():
            from shiftbell_agent.tasks.polling import poll_http

            yield await poll_http(source, pipeline.values)
        case SoapPolling():
            from shiftbell_agent.tasks.polling import poll_soap

            yield await poll_soap(source, pipeline.values)
        case Database():
            from shiftbell_agent.tasks.database import query_rows

            async with aclosing(query_rows(source, pipeline.values)) as pages:
                async for rows in pages:
                    yield rows
        case WebhookInput():
            payload = sys.stdin.buffer.read()
            if not payload:
                raise ShiftbellError(f"This pipeline runs for each POST to {source.path}.")
            yield rows_in(payload, source.data_field, "The request's body")
