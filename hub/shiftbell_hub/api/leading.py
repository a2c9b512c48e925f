"""Leaders and standbys: what agents say, what users ask, and the loops behind both."""

import asyncio
from contextlib import suppress

from aiohttp import web

from shiftbell.api.leading import Copy, GetFleet, GetPlacements, Placement, Promote, Promoted
from shiftbell.errors import ConflictError
from shiftbell.wire.lead import Report
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import background, mounts, serves
from shiftbell_hub.environments import environment_names
from shiftbell_hub.hub import Hub
from shiftbell_hub.lead import contacts, promotion
from shiftbell_hub.lead.director import Director
from shiftbell_hub.lead.placements import placements
from shiftbell_hub.links.gateway import AgentLink, on_close, on_message
from shiftbell_hub.store.transaction import Tx

PROMOTION_WAIT_SECONDS = 15


@mounts
def start_directing(hub: Hub, app: web.Application) -> None:
    """Made at once, so that bad timings stop the hub from starting."""
    hub.part(Director)


@on_message(Report)
async def hear_report(hub: Hub, link: AgentLink, report: Report) -> None:
    hub.part(Director).hear(link, report)


@on_close
async def lose_agent(hub: Hub, link: AgentLink) -> None:
    hub.part(Director).lose(link)


@background
async def time_silences(hub: Hub) -> None:
    await hub.part(Director).keep_time()


@background
async def write_terms(hub: Hub) -> None:
    await hub.part(Director).keep_writing()


@background
async def send_terms(hub: Hub) -> None:
    await hub.part(Director).courier.run()


@serves(GetPlacements)
async def get_placements(hub: Hub, caller: Caller, request: GetPlacements) -> list[Placement]:
    return await hub.db.read(_placements, request.env, request.schedule)


@serves(GetFleet)
async def get_fleet(hub: Hub, caller: Caller, request: GetFleet) -> list[Copy]:
    found = await hub.db.read(_placements, request.env, request.schedule)
    return [copy for placement in found for copy in placement.copies]


@serves(Promote)
async def promote(hub: Hub, caller: Caller, request: Promote) -> Promoted:
    name, env, agent = request.schedule, request.env, request.agent
    timings = hub.part(Director).timings
    heir, changed = await hub.db.write(promotion.promote, request, caller.name, timings)
    progress: promotion.Progress = "waits"
    with hub.bus.watch(contacts.topic_of(heir)) as changes, suppress(TimeoutError):
        async with asyncio.timeout(PROMOTION_WAIT_SECONDS):
            while (progress := await hub.db.read(promotion.progress, env, name, heir)) == "waits":
                await changes.wait()
    if progress == "dropped":
        raise ConflictError(f"{agent} fell out of touch before it could take the lead.")
    if progress == "waits":
        message = f"{agent} will lead {name} in {env} once the leader has finished its run."
    elif not changed:
        message = f"{agent} already leads {name} in {env}."
    else:
        message = f"{agent} now leads {name} in {env}."
    if request.force:
        message += " The old leader was not asked: if it is still running, a tick may run twice."
    return Promoted(schedule=name, env=env, agent=agent, leads=progress == "leads", message=message)


def _placements(tx: Tx, env: str | None, schedule: str | None) -> list[Placement]:
    envs = sorted(environment_names(tx)) if env is None else [env]
    return [placement for env in envs for placement in placements(tx, env, schedule)]
