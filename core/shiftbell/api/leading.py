"""Who runs each schedule, and moving the lead by hand."""

from typing import ClassVar, Literal

from msgspec import Struct

from shiftbell.api.base import Call, Route

type FleetRole = Literal["leader", "standby", "spare", "active"]
type CopyState = Literal["running", "waiting", "paused", "updating", "offline", "error"]


class Copy(Struct, kw_only=True, gc=False):
    """One deployed schedule on one matching agent."""

    schedule: str
    env: str
    agent: str
    role: FleetRole  # `active` when there is no leader to elect
    version: str | None  # the one that the agent holds
    state: CopyState
    failover_armed: bool
    problem: str | None = None


class Placement(Struct, kw_only=True, gc=False):
    """Where a deployed schedule runs."""

    schedule: str
    env: str
    one_copy: bool  # it has a leader, or needs one
    term: int | None = None
    leader: str | None = None
    standby: str | None = None
    failover_armed: bool = False
    why_not_armed: str | None = None  # and what to do about it
    needs_attention: bool = False  # `why_not_armed` is a fault, not just a site with one agent
    copies: list[Copy] = []  # leader, standby, then the others by name


class GetFleet(Call[list[Copy]]):
    """Every copy of every deployed schedule, with its role."""

    route: ClassVar = Route("GET", "fleet", "viewer")
    env: str | None = None
    schedule: str | None = None


class GetPlacements(Call[list[Placement]]):
    """Each deployed schedule's leader and standby, whether failover is armed, and why not."""

    route: ClassVar = Route("GET", "placements", "viewer")
    env: str | None = None
    schedule: str | None = None


class Promoted(Struct, kw_only=True):
    schedule: str
    env: str
    agent: str
    leads: bool  # false while the leader is still finishing its run
    message: str


class Promote(Call[Promoted]):
    """Hand the lead to an agent. With `force` the leader is not asked, and a tick may run twice."""

    route: ClassVar = Route("POST", "promote", "operator")
    schedule: str
    env: str
    agent: str
    force: bool = False
