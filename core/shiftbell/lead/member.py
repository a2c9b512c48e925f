"""An agent's part in all of its terms: when to ask, when to seal, when to let go.

Tell it what happened, then call `step`, commit what it has saved, and send the mail.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shiftbell.lead import seat as rules
from shiftbell.lead.seat import Seat
from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import Timings
from shiftbell.ledger import Ledger, Permit, Ticks
from shiftbell.times import Millis
from shiftbell.wire import lead as wire
from shiftbell.wire.lead import Ask, Grants, Posting, Postings, Report, Statement

HUB = ""  # among grantors
LOST_THE_LEAD = "this agent was down or cut off, and lost the lead"


class Host(Protocol):
    """The scheduler and the store, as far as leading needs them."""

    def ticks(self, schedule: str, /) -> Ticks | None: ...
    def ledger(self, schedule: str, /) -> Ledger | None: ...
    def is_idle(self, schedule: str, /) -> bool: ...
    def refuses(self, schedule: str, /) -> bool: ...
    def busy(self) -> dict[str, Millis]: ...
    def permit(self, schedule: str, permit: Permit | None, /) -> None: ...
    def give_up(
        self, schedule: str, after: Millis | None, through: Millis, why: str, /
    ) -> None: ...
    def save(self, schedule: str, seat: Seat, /, *, promise: bool) -> None:
        """A promise must be committed before anything more is sent."""


class Peer(NamedTuple):
    identity: AgentId
    address: str
    key: bytes


class Mail(NamedTuple):
    report: Report | None
    asks: dict[Peer, Ask]


@dataclass(slots=True)
class _Leader:
    """What a standby knows of one of its leaders."""

    heard_at: Millis
    last_ask: Ask | None = None
    heard: bool | None = None  # none until it has spoken, or has had time to

    def hear_afresh(self, uptime: Millis, timings: Timings) -> None:
        """Silence from before a term began does not count against it."""
        if not self.heard or uptime - self.heard_at > timings.stall:
            self.heard_at, self.last_ask, self.heard = uptime, None, None


class Member:
    def __init__(
        self, me: AgentId, seats: dict[str, Seat], host: Host, timings: Timings, uptime: Millis
    ) -> None:
        self.me = me
        self.seats = seats
        self.leaving = False
        self._host = host
        self._timings = timings
        self._address: str | None = None
        self._connected = False
        self._greeting = False
        self._said_leaving = False
        self._postings: dict[str, Posting] = {}  # of this connection only
        self._to_state: set[str] = set()
        self._releasing: set[str] = set()
        self._suspected: set[str] = set()
        self._asking: dict[str, Seat] = {}
        self._standing_by: dict[str, Seat] = {}
        self._seconding: set[str] = set()  # as standby, whether or not it grants
        self._reported_at = uptime
        self._shifting: set[str] = set()  # their permit depends on the time
        self._leaders: dict[AgentId, _Leader] = {}
        self._unanswered_since: dict[AgentId, Millis] = {}
        self._busy: dict[str, Millis] = {}
        self._stepped_at = uptime
        self._round_at = uptime
        self._beat_at: dict[AgentId, Millis] = {}

    def start(self, now: Millis) -> None:
        for schedule, seat in self.seats.items():
            self._sit(schedule, seat, now, self._stepped_at)

    def rescheduled(self, now: Millis) -> None:
        """The schedules have changed, so a tick may be nearer than it was."""
        self._round_at = self._stepped_at
        for schedule in self.seats:
            self._permit(schedule, now)
        for schedule, posting in self._postings.items():
            if posting.refuses != self._host.refuses(schedule):
                self._to_state.add(schedule)

    def resign(self) -> None:
        """The agent has moved to another environment, and this member is done with."""
        for schedule in self.seats:
            self._host.permit(schedule, None)
        self._asking.clear()
        self._shifting.clear()

    def connected(self) -> None:
        self.disconnected()
        self._connected = self._greeting = True
        self._said_leaving = False
        self._unanswered_since.pop(HUB, None)

    def disconnected(self) -> None:
        """What the hub wanted may no longer be so. It will say again."""
        self._connected = False
        self._postings.clear()
        self._suspected.clear()

    def listening(self, address: str | None) -> None:
        if address != self._address:
            self._address = address
            self._to_state.update(self._standing_by)

    def told(self, message: Postings, now: Millis, uptime: Millis) -> None:
        soon = min(now, message.now) + self._timings.lead
        for posting in message.postings:
            schedule = posting.schedule
            before = self.seats.get(schedule) or Seat()
            seat = rules.follow(before, self.me, posting, soon)
            if seat.term != posting.term:
                continue
            self._postings[schedule] = posting
            self._to_state.add(schedule)
            if posting.silence != "none" and seat.stands_by(self.me):
                self._suspected.add(schedule)
            else:
                self._suspected.discard(schedule)
            if posting.handover == "release" and seat.leads(self.me):
                self._releasing.add(schedule)
            if seat is not before:
                self._close_account(schedule, before, seat, now)
                self._host.save(schedule, seat, promise=True)
                self._round_at = uptime
            self._sit(schedule, seat, now, uptime)

    def granted(self, grantor: AgentId, message: Grants, now: Millis) -> None:
        self._unanswered_since.pop(grantor, None)
        for schedule, (number, through) in message.ticks.items():
            before = self._asking.get(schedule)
            if before and (seat := rules.extend(before, number, through)) is not before:
                self.seats[schedule] = self._asking[schedule] = seat
                self._host.save(schedule, seat, promise=False)
                self._permit(schedule, now)

    def asked(self, leader: AgentId, ask: Ask, now: Millis, uptime: Millis) -> Grants:
        """As a standby. Commit before sending the answer."""
        if not ask.deaf and (known := self._leaders.get(leader)):
            known.heard_at, known.last_ask = uptime, ask
            self._note_hearing(leader, True)
        ticks = {}
        for schedule, (number, through) in ask.wants.items():
            before = self._standing_by.get(schedule)
            if before is None or through > now + self._timings.horizon:
                continue
            if seat := rules.grant(before, self.me, leader, number, through):
                ticks[schedule] = number, through
                if seat is not before:
                    self.seats[schedule] = self._standing_by[schedule] = seat
                    self._host.save(schedule, seat, promise=True)
        return Grants(ticks)

    def step(self, now: Millis, uptime: Millis) -> Mail:
        """Call it after each event, and at least once a round."""
        if uptime - self._stepped_at > self._timings.stall:
            for leader in self._leaders.values():
                leader.heard_at = uptime
            self._unanswered_since.clear()
        self._stepped_at = uptime
        if self._standing_by:
            self._watch_leaders(now, uptime)
        if self._releasing:
            self._let_go(now, uptime)
        for schedule in self._shifting:
            self._permit(schedule, now)
        asks = self._asks(now, uptime) if self._asking else {}
        to_hub = asks.pop(None, None)
        report = self._report(to_hub, now, uptime) if self._connected else None
        return Mail(report, {peer: ask for peer, ask in asks.items() if peer})

    def wake_at(self, uptime: Millis) -> Millis | None:
        """When `step` is next due, if only an event does not come first."""
        if self._asking:
            return self._round_at
        return uptime + self._timings.round if self._seconding or self._shifting else None

    @property
    def has_news(self) -> bool:
        return self._connected and bool(self._to_state)

    @property
    def watches_runs(self) -> bool:
        """Whether the start or the end of a run is an event."""
        return bool(self._asking or self._releasing)

    @property
    def leaders(self) -> dict[AgentId, bytes]:
        """Whom this agent stands by for, and the key of each. With none, its port stays shut."""
        return {seat.term.leader or "": seat.key for seat in self._standing_by.values()}

    @property
    def standbys(self) -> set[Peer]:
        return {peer for seat in self._asking.values() if (peer := _peer(seat))}

    @property
    def handed_over(self) -> bool:
        """Rule 8: a stopping agent may go. With no heir it keeps the lead, to reboot offline."""
        return not self._connected or all(
            (posting := self._postings.get(schedule)) is not None
            and posting.handover == "no-heir"
            and not seat.closed
            for schedule, seat in self.seats.items()
            if seat.term.leader == self.me
        )

    def _sit(self, schedule: str, seat: Seat, now: Millis, uptime: Millis) -> None:
        self.seats[schedule] = seat
        self._asking.pop(schedule, None)
        self._shifting.discard(schedule)
        self._seconding.discard(schedule)
        if seat.stands_by(self.me):
            self._seconding.add(schedule)
        was = self._standing_by.pop(schedule, None)
        if seat.leads(self.me):
            if seat.through is not None:
                self._asking[schedule] = seat
            if seat.term.taken.ahead:
                self._shifting.add(schedule)
        elif seat.stands_by(self.me) and seat.term.standby_grants and seat.term.leader:
            self._standing_by[schedule] = seat
            leader = self._leaders.setdefault(seat.term.leader, _Leader(uptime))
            if was is None or was.term != seat.term:
                leader.hear_afresh(uptime, self._timings)
        self._permit(schedule, now)

    def _permit(self, schedule: str, now: Millis) -> None:
        permit = rules.permit(self.seats[schedule], self.me, now)
        self._host.permit(schedule, None if schedule in self._releasing else permit)

    def _close_account(self, schedule: str, before: Seat, seat: Seat, now: Millis) -> None:
        """A deposed leader records the ticks that were still its own, so none stays unknown."""
        first, last = before.term.taken.after, seat.term.taken.after
        if before.term.leader == self.me and last is not None and last != first:
            believable = last <= now + self._timings.horizon
            self._host.give_up(schedule, first, last if believable else now, LOST_THE_LEAD)

    def _close(self, schedule: str, now: Millis, uptime: Millis) -> None:
        seat = rules.close(self.seats[schedule])
        self._host.save(schedule, seat, promise=True)
        self._to_state.add(schedule)
        self._sit(schedule, seat, now, uptime)

    def _watch_leaders(self, now: Millis, uptime: Millis) -> None:
        """Rule 6: seal when neither the hub nor this standby hears the leader."""
        for identity, leader in self._leaders.items():
            if uptime - leader.heard_at >= self._timings.silence:
                self._note_hearing(identity, False)
        for schedule in sorted(self._suspected):
            known = self._leaders.get(self.seats[schedule].term.leader or "")
            if known is None or known.heard is not False or self.leaving:
                continue
            if known.last_ask or self._postings[schedule].silence == "certain":
                self._suspected.remove(schedule)
                self._close(schedule, now, uptime)

    def _note_hearing(self, identity: AgentId, heard: bool) -> None:
        if self._leaders[identity].heard != heard:
            self._leaders[identity].heard = heard
            standing_by = self._standing_by.items()
            self._to_state.update(
                name for name, seat in standing_by if seat.term.leader == identity
            )

    def _let_go(self, now: Millis, uptime: Millis) -> None:
        """Rule 8: release once the run has finished, unless the hub no longer wants that."""
        for schedule in sorted(self._releasing):
            posting = self._postings.get(schedule)
            if not (
                posting and posting.handover == "release" and self.seats[schedule].leads(self.me)
            ):
                self._releasing.remove(schedule)
                self._permit(schedule, now)
            elif self._host.is_idle(schedule):
                self._releasing.remove(schedule)
                self._close(schedule, now, uptime)

    def _asks(self, now: Millis, uptime: Millis) -> dict[Peer | None, Ask]:
        """Rule 5: one message for each grantor. The hub is None."""
        busy = {name: until for name, until in self._host.busy().items() if name in self._asking}
        news, self._busy = busy != self._busy, busy
        if uptime < self._round_at and not news:
            return {}
        self._round_at = uptime + self._timings.round
        everything: wire.Ticks = {}
        wants: dict[Peer | None, wire.Ticks] = {None: everything} if self._connected else {}
        for schedule, seat in self._asking.items():
            peer = _peer(seat)
            of_peer = wants.setdefault(peer, {}) if peer else {}
            ticks = self._host.ticks(schedule)
            tick = ticks.latest_through(now + self._timings.lead) if ticks else None
            if tick is not None and seat.through is not None and tick > seat.through:
                everything[schedule] = of_peer[schedule] = seat.term.number, tick
        asks = {}
        for peer, wanted in wants.items():
            grantor = peer.identity if peer else HUB
            if wanted or news or uptime >= self._beat_at.get(grantor, uptime):
                self._beat_at[grantor] = uptime + self._timings.beat - self._timings.round // 2
                asks[peer] = self._ask(grantor, wanted, now, uptime)
        return asks

    def _ask(self, grantor: AgentId, wants: wire.Ticks, now: Millis, uptime: Millis) -> Ask:
        waited = uptime - self._unanswered_since.setdefault(grantor, uptime)
        return Ask(now, wants, self._busy, deaf=waited >= self._timings.deafness)

    def _report(self, ask: Ask | None, now: Millis, uptime: Millis) -> Report | None:
        hello, self._greeting = self._greeting, False
        pulse = self._seconding and uptime - self._reported_at >= 2 * self._timings.beat
        if not (hello or ask or pulse or self._to_state or self.leaving != self._said_leaving):
            return None
        self._reported_at = uptime
        statements: list[Statement] = [self._holds(name) for name in self.seats] if hello else []
        for schedule in sorted(self._to_state):
            if posting := self._postings.get(schedule):
                statements += self._statements(schedule, posting, now)
        self._to_state.clear()
        self._said_leaving = self.leaving
        if ask is None and self._asking:
            ask = self._ask(HUB, {}, now, uptime)
        return Report(statements, ask, bool(ask or self._seconding), hello, self.leaving)

    def _holds(self, schedule: str) -> wire.Holds:
        seat = self.seats[schedule]
        return wire.Holds(schedule, seat.term.number, seat.term, not seat.closed)

    def _statements(self, schedule: str, posting: Posting, now: Millis) -> list[Statement]:
        """Whatever is true here that the posting does not show yet."""
        seat = self.seats[schedule]
        number = seat.term.number
        leader = self._leaders.get(seat.term.leader or "")
        if posting.doubted:
            return [self._holds(schedule)]
        if seat.closed and seat.term.leader == self.me:
            return [rules.released(seat, schedule, self._host.ledger(schedule))]
        if seat.closed:
            return [rules.sealed(seat, schedule, leader.last_ask if leader else None)]
        statements: list[Statement] = []
        if posting.refuses != self._host.refuses(schedule):
            statements.append(wire.Refuses(schedule, number, not posting.refuses))
        if posting.heir and not self.leaving:
            statements.append(wire.Ready(schedule, number, now))
        if schedule in self._asking and not posting.armed:
            statements.append(rules.accepted(seat, schedule, self._host.ledger(schedule)))
        if schedule in self._standing_by and leader and self._address:
            listening = self._address, leader.heard
            if listening != (posting.address, posting.hears_leader):
                statements.append(wire.Listening(schedule, number, *listening))
        return statements


def _peer(seat: Seat) -> Peer | None:
    if seat.term.standby is None or seat.address is None:
        return None
    return Peer(seat.term.standby, seat.address, seat.key)
