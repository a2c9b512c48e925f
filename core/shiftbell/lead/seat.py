"""The agent's rules for one schedule. A seat is committed before anything is said about it."""

from msgspec import Struct
from msgspec.structs import replace

from shiftbell.lead.term import AgentId, Term
from shiftbell.ledger import Ledger, Permit
from shiftbell.times import Millis
from shiftbell.wire.lead import Accepted, Ask, Posting, Released, Sealed

NO_GRANT = "neither the hub nor the standby gave a grant; both were out of reach, or a clock is off"
NO_HUB_GRANT = "the hub gave no grant, and the schedule stands down without the hub"
CLAIMED_EARLY = "another agent had made a claim under a wrong clock"


class Seat(Struct, frozen=True, array_like=True, gc=False):
    term: Term = Term()
    through: Millis | None = None  # as leader, the last tick it may run; none is unlimited
    granted: Millis | None = None  # as standby, its highest grant
    closed: bool = False  # released by the leader, or sealed by the standby: for good
    address: str | None = None
    key: bytes = b""

    def leads(self, me: AgentId) -> bool:
        return self.term.leader == me and not self.closed

    def stands_by(self, me: AgentId) -> bool:
        return self.term.standby == me and not self.closed


def follow(seat: Seat, me: AgentId, posting: Posting, soon: Millis) -> Seat:
    """Take up the hub's term, unless it is older. `soon` is a few seconds from now."""
    term = posting.term
    if term.number < seat.term.number:
        return seat
    before = seat
    if term != seat.term:
        seat = Seat(term)
    if posting.address not in (None, seat.address) or posting.key not in (b"", seat.key):
        seat = replace(seat, address=posting.address or seat.address, key=posting.key or seat.key)
    if not seat.leads(me) or seat.through is not None:
        return seat
    # Rule 4. The unlimited grant goes only once there is somebody to ask. The leader keeps the
    # next few seconds and says so in its answer, so that the switch costs no tick.
    if posting.armed:
        return replace(seat, through=0)  # the store was damaged: the hub has an earlier answer
    if term.stand_down:
        had = before.through if before.leads(me) else 0
        return replace(seat, through=soon if had is None else min(had, soon))
    return replace(seat, through=soon) if term.standby and seat.address else seat


def permit(seat: Seat, me: AgentId, now: Millis) -> Permit | None:
    """Rules 2 and 3: the ticks that this agent may claim."""
    if not seat.leads(me):
        return None
    after, through = seat.term.taken.free_around(now)
    reason = CLAIMED_EARLY
    if seat.through is not None and (through is None or seat.through < through):
        through, reason = seat.through, NO_HUB_GRANT if seat.term.stand_down else NO_GRANT
    return Permit(after, through, reason, seat.term.busy_until)


def accepted(seat: Seat, schedule: str, ledger: Ledger | None) -> Accepted:
    assert seat.through is not None
    return Accepted(schedule, seat.term.number, ledger.claimed if ledger else (), seat.through)


def extend(seat: Seat, number: int, through: Millis) -> Seat:
    """Rule 5, for the leader: either grantor's yes is enough."""
    if number != seat.term.number or seat.through is None or through <= seat.through:
        return seat
    return replace(seat, through=through)


def grant(seat: Seat, me: AgentId, leader: AgentId, number: int, through: Millis) -> Seat | None:
    """Rule 5, for the standby. None is a refusal."""
    if not seat.stands_by(me) or (leader, number) != (seat.term.leader, seat.term.number):
        return None
    if seat.granted is not None and through <= seat.granted:
        return seat
    return replace(seat, granted=through)


def close(seat: Seat) -> Seat:
    return replace(seat, closed=True)


def sealed(seat: Seat, schedule: str, last_ask: Ask | None) -> Sealed:
    """Rule 9. A span, unlike a time, means the same by a wrong clock as by a right one."""
    if last_ask is None:
        return Sealed(schedule, seat.term.number, seat.granted, None, None)
    until = last_ask.busy.get(schedule)
    busy_for = None if until is None else max(0, until - last_ask.at)
    return Sealed(schedule, seat.term.number, seat.granted, busy_for, last_ask.at)


def released(seat: Seat, schedule: str, ledger: Ledger | None) -> Released:
    if ledger is None:
        return Released(schedule, seat.term.number, (), None)
    return Released(schedule, seat.term.number, ledger.claimed, ledger.cursor)
