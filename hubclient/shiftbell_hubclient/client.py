"""Joins the methods of each area into one client."""

from shiftbell_hubclient.access import Access
from shiftbell_hubclient.agents import Agents
from shiftbell_hubclient.alerting import Alerting
from shiftbell_hubclient.deploying import Deploying
from shiftbell_hubclient.leading import Leading
from shiftbell_hubclient.observing import Observing
from shiftbell_hubclient.working import Working


class HubClient(Access, Agents, Alerting, Deploying, Working, Observing, Leading):
    """All that the CLI can do. Use it as `async with HubClient(url, token) as hub`."""
