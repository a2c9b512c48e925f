"""Answers the hub's questions from an agent's own store, for `--state-dir`."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, Self

from shiftbell.api.base import Call, Feed
from shiftbell.api.observing import Events, Logs, Status, Why
from shiftbell.clock import Clock
from shiftbell_agent.inspection import answers, feeds
from shiftbell_agent.inspection.host import Host
from shiftbell_agent.store import StoreView

POLL_SECONDS = 0.2


class Inspector:
    """Stands in for a `HubClient`, for status, why, events and logs."""

    def __init__(self, state_dir: Path, clock: Clock | None = None) -> None:
        self._view = StoreView(state_dir)
        self._clock = clock or Clock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._view.__exit__()

    async def call[Answer](self, request: Call[Answer]) -> Answer:
        host, now = Host(self._view), self._clock.now()
        answer: Any
        if isinstance(request, Why):
            answer = [answers.why(host, request, now)]
        else:
            assert isinstance(request, Status)
            answer = answers.status(host, request, now)
        return answer  # type: ignore[no-any-return]

    async def batches[Item](self, request: Feed[Item]) -> AsyncGenerator[list[Item]]:
        host = Host(self._view)
        assert isinstance(request, Events | Logs)
        feed: Any = feeds.events if isinstance(request, Events) else feeds.logs
        for batch in feed(host, request):
            # The pause also lets Ctrl-C in.
            await asyncio.sleep(POLL_SECONDS if batch is None else 0)
            if batch:
                yield batch
