"""The agents' link: its route, and the messages that are about the outbox and the agent."""

import asyncio

from aiohttp import web

from shiftbell.wire.session import LINK_PATH, Batch, Health, Holdings, RunsInFlight
from shiftbell_hub.endpoints import background, mounts
from shiftbell_hub.hub import Hub
from shiftbell_hub.links import admission, reports
from shiftbell_hub.links.gateway import AgentLink, Gateway, on_message
from shiftbell_hub.links.ingest import Ingest
from shiftbell_hub.links.newest_runs import NewestRuns

CONTACT_WRITE_SECONDS = 10


@mounts
def link_route(hub: Hub, app: web.Application) -> None:
    gateway = hub.part(Gateway)
    app.router.add_get(LINK_PATH, gateway.accept, allow_head=False)
    app.on_shutdown.append(gateway.stop)


@on_message(Batch)
async def batch(hub: Hub, link: AgentLink, message: Batch) -> None:
    hub.part(Ingest).receive(link, message)


@on_message(Health)
async def health(hub: Hub, link: AgentLink, message: Health) -> None:
    await hub.db.write(reports.keep_health, link.session, message, link.last_contact)


@on_message(Holdings)
async def holdings(hub: Hub, link: AgentLink, message: Holdings) -> None:
    await hub.db.write(reports.keep_holdings, link.session, message)


@on_message(RunsInFlight)
async def runs_in_flight(hub: Hub, link: AgentLink, message: RunsInFlight) -> None:
    await hub.part(NewestRuns).receive(link, message)


@background
async def keep_last_contacts(hub: Hub) -> None:
    """One write for the whole fleet, in place of one for each ping."""
    written_at = hub.clock.monotonic()
    while True:
        await asyncio.sleep(CONTACT_WRITE_SECONDS)
        since, written_at = written_at, hub.clock.monotonic()
        links = hub.part(Gateway).links.values()
        if contacts := [
            (link.session, link.last_contact) for link in links if link.heard_at >= since
        ]:
            await hub.db.write(admission.note_contacts, contacts)
