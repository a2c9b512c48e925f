"""The hub's own moves: filling a vacancy, pairing, and finding an heir. No timer is needed here."""

from collections.abc import Iterable
from typing import Literal, Protocol

from msgspec.structs import replace

from shiftbell.lead.standing import Cause, Standing, confirmed, depose, renew
from shiftbell.lead.term import AgentId
from shiftbell.lead.watch import PRESENT, Presence
from shiftbell.times import Millis
from shiftbell.wire.lead import Handover, Silence

type Policy = Literal["keepLeading", "standDown"] | None

_SILENCE: dict[Presence, Silence] = {
    "expected": "since-restart",
    "silent": "certain",
    "absent": "certain",
}


class Scene(Protocol):
    """What the store says about one schedule and the agents around it."""

    @property
    def epoch(self) -> int: ...
    @property
    def deployed(self) -> bool: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def owed_after(self) -> Millis | None:
        """Where the hub's queue stopped, if the schedule has come from there."""

    def presence(self, agent: AgentId, /) -> Presence: ...
    def matches(self, agent: AgentId, /) -> bool: ...
    def candidates(self) -> Iterable[AgentId]:
        """Matching agents that are present, the steady ones first."""

    def all_confirmed(self) -> bool:
        """Every agent of the environment has said what it holds since the last restore."""


def settle(row: Standing, scene: Scene) -> Standing:
    """Make whichever move is due. Call it whenever the row or its scene has changed."""
    if row.epoch != scene.epoch:
        if not (_vouched_for(row) or scene.all_confirmed()):
            return row
        row = renew(confirmed(row, scene.epoch), row.term.standby, row.term.stand_down)
    if row.term.leader is None and not scene.deployed and not row.dormant:
        row = replace(row, dormant=True)
    row = _seek_heir(row, scene)
    if row.ready_at is not None and (successor := _succeed(row, scene)):
        row = _seek_heir(successor, scene)
    if row.term.leader is None:
        return row
    presence = scene.presence(row.term.leader)
    if presence in PRESENT and row.handover == "none":
        row = _pair(row, scene, presence)
    silence = _SILENCE.get(presence, "none") if row.armed and row.term.standby_grants else "none"
    return row if silence == row.silence else replace(row, silence=silence)


def _vouched_for(row: Standing) -> bool:
    """Rule 10. Such a term cannot have moved unless one of these agents knows of it."""
    term = row.term
    members = {term.leader, term.standby or term.leader}
    return not term.stand_down and members <= row.vouched


def _motive(row: Standing, scene: Scene) -> Cause | None:
    """Why the lead should pass to an heir, if it should."""
    leader = row.term.leader
    if row.promoted:
        return "promoted"
    if leader is None:
        return row.succession.cause
    if _stood_down(row, scene):
        return "silent"
    if not scene.matches(leader):
        return "unmatched"
    if leader in row.refusers:
        return "refused"
    return "shutdown" if scene.presence(leader) == "leaving" else None


def _stood_down(row: Standing, scene: Scene) -> bool:
    """The hub is this leader's only grantor, so its own silence is enough to replace it."""
    leader = row.term.leader
    silent = leader is not None and _SILENCE.get(scene.presence(leader)) == "certain"
    return silent and row.armed and row.term.stand_down


def _seek_heir(row: Standing, scene: Scene) -> Standing:
    """Rules 1 and 8. An heir answers first, because a lone leader that is gone cannot be moved."""
    leader = row.term.leader

    def suits(agent: AgentId | None) -> bool:
        if agent is None or agent == leader or agent in row.refusers:
            return False
        return scene.presence(agent) in PRESENT and scene.matches(agent)

    if row.promoted and not suits(row.promoted):
        row = replace(row, promoted=None)
    motive = _motive(row, scene)
    heir = None
    handover: Handover = "none"
    if motive:
        heir = next(filter(suits, (row.promoted, row.heir, row.term.standby)), None)
        heir = heir or next(filter(suits, scene.candidates()), None)
    if heir is None and leader is None:
        # Somebody must record that the ticks were refused.
        heir = next(iter(scene.candidates()), None)
    ready_at = row.ready_at if heir == row.heir else None
    if motive and leader:
        if ready_at is not None or not scene.matches(leader):
            handover = "release"
        else:
            handover = "asking-heir" if heir else "no-heir"
    motive = motive or row.motive
    if (heir, ready_at, handover, motive) == (row.heir, row.ready_at, row.handover, row.motive):
        return row
    return replace(row, heir=heir, ready_at=ready_at, handover=handover, motive=motive)


def _succeed(row: Standing, scene: Scene) -> Standing | None:
    if row.term.leader is None:
        taken, cause = row.term.taken, row.motive
        if row.dormant and row.term.number:
            taken, cause = taken.through(scene.owed_after or row.ready_at), "first"
        vacant = replace(row, term=replace(row.term, stand_down=scene.policy == "standDown"))
        return depose(vacant, row.heir, taken, cause)
    if row.spent is not None and _stood_down(row, scene):
        return depose(row, row.heir, row.spent, "silent", row.busy_until)
    return None


def _pair(row: Standing, scene: Scene, leader_presence: Presence) -> Standing:
    """Rules 4 and 7."""
    term, pairs = row.term, scene.policy != "keepLeading"
    standby = term.standby
    unfit = row.refusers | {term.leader}
    if standby and not (pairs and scene.matches(standby) and scene.presence(standby) != "absent"):
        standby = None
    if standby in unfit:
        standby = None
    if standby is None and pairs and leader_presence == "steady":
        spare = next((agent for agent in scene.candidates() if agent not in unfit), None)
        standby = spare if spare and scene.presence(spare) == "steady" else None
    wanted = standby, scene.policy == "standDown"
    return row if wanted == (term.standby, term.stand_down) else renew(row, *wanted)
