"""The timeline."""

from shiftbell.api.timeline import Lanes, Timeline
from shiftbell_hub import timeline
from shiftbell_hub.endpoints import serves
from shiftbell_hub.hub import Hub
from shiftbell_hub.tokens import Caller


@serves(Timeline)
async def get_timeline(hub: Hub, caller: Caller, request: Timeline) -> Lanes:
    return await hub.db.read(timeline.lanes, request)
