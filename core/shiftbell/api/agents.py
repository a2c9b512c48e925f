"""The agents that have joined."""

from datetime import datetime
from typing import ClassVar

from msgspec import Struct

from shiftbell.api.base import Call, Route


class AgentInfo(Struct, gc=False):
    name: str
    env: str
    identity: str
    connected: bool
    version: str
    labels: dict[str, str]
    last_contact: datetime
    backlog: int  # records that were waiting at its last contact
    disk_used: int
    disk_budget: int
    skew_ms: int  # its clock minus the hub's
    problem: str | None


class ListAgents(Call[list[AgentInfo]]):
    """Every agent that has joined, whether or not it is connected now."""

    route: ClassVar = Route("GET", "agents", "viewer")
    env: str | None = None


class RemoveAgent(Call[None]):
    """Take an agent that is gone for good off the list. Its records stay."""

    route: ClassVar = Route("POST", "agents/remove", "operator")
    name: str
    env: str
