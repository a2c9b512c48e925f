"""The timeline."""

from shiftbell.api.timeline import Lanes, Timeline
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import serves
from shiftbell_hub.hub import Hub
from shiftbell_hub.observing import timeline


@serves(Timeline)
async def get_timeline(hub: Hub, caller: Caller, request: Timeline) -> Lanes:
    return await hub.db.read(timeline.lanes, request)
