"""Telling agents what they should run."""

from shiftbell.wire.assignments import Held, Relinquished
from shiftbell_hub.deploy.assigning import Assigner
from shiftbell_hub.endpoints import background
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.gateway import AgentLink, on_close, on_message
from shiftbell_hub.queue import books


@on_message(Held)
async def hear_held(hub: Hub, link: AgentLink, message: Held) -> None:
    hub.part(Assigner).greet(link, message.digests)


@on_message(Relinquished)
async def hear_relinquished(hub: Hub, link: AgentLink, message: Relinquished) -> None:
    await hub.db.write(books.relinquish, link.env, link.identity, message)


@on_close
async def stop_assigning(hub: Hub, link: AgentLink) -> None:
    hub.part(Assigner).forget(link)


@background
async def assign(hub: Hub) -> None:
    await hub.part(Assigner).run()
