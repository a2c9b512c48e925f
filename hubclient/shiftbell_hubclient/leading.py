"""Leaders and standbys."""

from shiftbell.api import leading
from shiftbell_hubclient.transport import Transport, method


class Leading(Transport):
    fleet = method(leading.GetFleet)
    placements = method(leading.GetPlacements)
    promote = method(leading.Promote)
