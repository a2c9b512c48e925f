"""Stores each agent's runs in flight without holding up its link.

A busy agent reports them faster than a slow store writes. If its other messages waited for each
write they would fall ever further behind, and a healthy leader would lose its lead.
"""

import asyncio
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from shiftbell.wire.session import RunsInFlight
from shiftbell_hub.hub import Hub
from shiftbell_hub.links import reports
from shiftbell_hub.links.gateway import AgentLink, Gateway
from shiftbell_hub.store.transaction import Tx


@dataclass(slots=True)
class _Newest:
    report: RunsInFlight
    is_queued: bool = False  # a write that has not begun will take whatever is here by then


class NewestRuns:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._newest: WeakKeyDictionary[AgentLink, _Newest] = WeakKeyDictionary()

    async def receive(self, link: AgentLink, report: RunsInFlight) -> None:
        newest = self._newest.setdefault(link, _Newest(report))
        newest.report = report
        if not newest.is_queued:
            newest.is_queued = True
            self._hub.part(Gateway).spawn(self._store(link, newest))
            await asyncio.sleep(0)  # so that it is queued before the link's end can be

    async def _store(self, link: AgentLink, newest: _Newest) -> None:
        def keep(tx: Tx) -> None:
            newest.is_queued = False  # first, because this may run on another thread
            reports.keep_runs(tx, link.session, newest.report)

        try:
            await self._hub.db.write(keep)
        except Exception as error:  # noqa: BLE001 - the agent reports again on its next link
            link.end(self._hub.part(Gateway).explained(error))
