"""What the hub keeps for one schedule, and how agents' words change it."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shiftbell.lead.term import AgentId, Taken, Term
from shiftbell.times import Millis
from shiftbell.wire import lead as wire
from shiftbell.wire.lead import Handover, Posting, Silence, Statement

type Cause = Literal[
    "first",
    "shutdown",
    "promoted",
    "unmatched",
    "refused",
    "released",
    "silent",
    "forced",
    "restored",
]

UNCONFIRMED = -1  # an epoch that no store has


class Succession(Struct, frozen=True, array_like=True, gc=False):
    """How the last leader lost the lead."""

    cause: Cause = "first"
    previous: AgentId | None = None


class Standing(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    term: Term = Term()
    succession: Succession = Succession()
    led_since: int = 0  # the number of this leader's first term
    dormant: bool = False  # undeployed since the last leader, so the ticks since were nobody's
    # The restore in whose light the term was confirmed, and who has confirmed it since the next.
    epoch: int = 0
    vouched: frozenset[AgentId] = frozenset()

    spent: Taken | None = None  # once armed: all that the leader may run without the standby
    address: str | None = None
    hears_leader: bool | None = None
    silence: Silence = "none"
    busy_until: Millis | None = None
    busy_at: Millis = 0

    handover: Handover = "none"
    motive: Cause = "released"  # why the leader was asked to release
    refusers: frozenset[AgentId] = frozenset()  # they lead only while nobody else can
    promoted: AgentId | None = None
    heir: AgentId | None = None
    ready_at: Millis | None = None  # when the heir answered, by the slower of the two clocks

    @property
    def armed(self) -> bool:
        return self.spent is not None

    @property
    def members(self) -> set[AgentId]:
        """The agents that are told of each change."""
        agents = self.term.leader, self.term.standby, self.heir, *self.refusers
        return {agent for agent in agents if agent}

    def posting(self, schedule: str, agent: AgentId, epoch: int) -> Posting:
        leads, stands_by = agent == self.term.leader, agent == self.term.standby
        address = self.address if leads or stands_by else None
        if self.epoch != epoch:
            return Posting(schedule, self.term, address=address, doubted=True)
        return Posting(
            schedule,
            self.term,
            armed=self.armed,
            address=address,
            hears_leader=self.hears_leader if stands_by else None,
            silence=self.silence if stands_by else "none",
            handover=self.handover if leads else "none",
            heir=agent == self.heir and self.ready_at is None,
            refuses=agent in self.refusers,
        )


def hear(
    row: Standing, agent: AgentId, statement: Statement, epoch: int, now: Millis, horizon: Millis
) -> Standing:
    """Claims that begin more than `horizon` from now were made under a wrong clock."""
    term = row.term
    if isinstance(statement, wire.Holds):
        return _confirm(row, agent, statement, epoch)
    if isinstance(statement, wire.Refuses):
        others = row.refusers - {agent}
        return replace(row, refusers=others | {agent} if statement.refuses else others)
    if statement.number != term.number or row.epoch != epoch:
        return row
    match statement:
        case wire.Ready() if agent == row.heir:
            return replace(row, ready_at=min(now, statement.now))
        case wire.Listening(address=address, hears_leader=hears) if agent == term.standby:
            return replace(row, address=address, hears_leader=hears)
        case wire.Accepted() if agent == term.leader and term.needs_grants and not row.armed:
            claimed = term.taken.including(statement.claims, now + horizon)
            return replace(row, spent=claimed.through(statement.through))
        case wire.Sealed() if agent == term.standby and row.spent is not None:
            busy_until = _busy_until(row, statement, now)
            return depose(row, agent, row.spent.through(statement.granted), "silent", busy_until)
        case wire.Released(claims=claims, settled=settled) if agent == term.leader:
            taken = term.taken.including(claims, now + horizon)
            taken = taken.through(None if settled is None else min(settled, now))
            vacant = depose(row, None, taken, row.motive)
            return replace(vacant, promoted=row.promoted, heir=row.heir, ready_at=row.ready_at)
    return row


def grant(
    row: Standing, agent: AgentId, want: tuple[int, Millis], epoch: int, latest: Millis
) -> Standing | None:
    """Rule 5. None is a refusal."""
    number, through = want
    if (agent, number) != (row.term.leader, row.term.number):
        return None
    if row.spent is None or row.epoch != epoch or through > latest:
        return None
    return replace(row, spent=row.spent.through(through))


def note_busy(
    row: Standing, agent: AgentId, until: Millis | None, at: Millis, now: Millis
) -> Standing:
    """Rule 9. `until` and `at` are by the leader's clock, and `now` is by the hub's."""
    if agent != row.term.leader or (until is None and row.busy_until is None):
        return row
    return replace(row, busy_until=None if until is None else now + until - at, busy_at=at)


def force(row: Standing, agent: AgentId, epoch: int, now: Millis, horizon: Millis) -> Standing:
    """Rule 11. It also clears whatever a wrong clock has left in the way."""
    after = (row.spent or row.term.taken).after
    if after is None or not now < after <= now + horizon:
        after = now
    row = replace(row, term=replace(row.term, busy_until=None))
    return depose(confirmed(row, epoch), agent, Taken(after), "forced")


def confirmed(row: Standing, epoch: int) -> Standing:
    """Rule 10. The numbers jump, because those that the backup lacks must not be used again."""
    term = replace(row.term, number=max(row.term.number, epoch))
    return replace(row, term=term, epoch=epoch)


def depose(
    row: Standing,
    successor: AgentId | None,
    taken: Taken,
    cause: Cause,
    busy_until: Millis | None = None,
) -> Standing:
    old = row.term
    if old.busy_until is not None:
        busy_until = max(old.busy_until, busy_until or old.busy_until)
    term = Term(old.number + 1, successor, None, old.stand_down, taken, busy_until)
    succession = Succession(cause, old.leader)
    if old.leader is None:
        succession = replace(row.succession, cause=cause)
    return Standing(
        term=term,
        succession=succession,
        led_since=term.number,
        epoch=row.epoch,
        refusers=row.refusers,
    )


def renew(row: Standing, standby: AgentId | None, stand_down: bool) -> Standing:
    """The same leader in a new term, which nobody can take over until the leader accepts it."""
    term = replace(row.term, number=row.term.number + 1, standby=standby, stand_down=stand_down)
    return Standing(
        term=term,
        succession=row.succession,
        led_since=row.led_since,
        dormant=row.dormant,
        epoch=row.epoch,
        busy_until=row.busy_until,
        busy_at=row.busy_at,
        refusers=row.refusers,
        promoted=row.promoted,
    )


def _busy_until(row: Standing, sealed: wire.Sealed, now: Millis) -> Millis | None:
    """Rule 9. Whichever of the hub and the standby heard the leader later knows better."""
    by_standby = now + sealed.busy_for if sealed.busy_for else None
    if sealed.busy_at == row.busy_at:
        return row.busy_until or by_standby
    return by_standby if (sealed.busy_at or 0) > row.busy_at else row.busy_until


def _confirm(row: Standing, agent: AgentId, holds: wire.Holds, epoch: int) -> Standing:
    """Rule 10. An agent that knows a newer term shows that the store went back in time."""
    if holds.term.number > row.term.number:
        succession, led_since = row.succession, row.led_since
        if holds.term.leader != row.term.leader:
            succession = Succession("restored", row.term.leader or succession.previous)
            led_since = holds.term.number
        row = Standing(
            term=holds.term, succession=succession, led_since=led_since, epoch=UNCONFIRMED
        )
    members = row.term.leader, row.term.standby
    if row.epoch != epoch and holds.term == row.term and holds.intact and agent in members:
        return replace(row, vouched=row.vouched | {agent})
    return row
