"""What leaders, standbys and the hub say to each other. Any of it may be late or repeated."""

from typing import Literal

from msgspec import Struct, field

from shiftbell.lead.term import Number, Span, Term, Time
from shiftbell.wire.session import Message, Word

type Ticks = dict[Word, tuple[Number, Time]]  # schedule to term number and highest tick
type Handover = Literal["none", "no-heir", "asking-heir", "release"]
# "since-restart": the leader may only be slow to find the hub again.
type Silence = Literal["none", "since-restart", "certain"]


class Ask(Struct, frozen=True, array_like=True, gc=False):
    """A leader's one message of a round, to the hub or to a standby."""

    at: Time
    wants: Ticks = {}
    busy: dict[Word, Time] = {}  # runs in flight, and when their timeout ends them
    deaf: bool = False  # no answers arrive, so this leader must not count as heard


class Grants(Message, frozen=True):
    """The answer to each `Ask`, even when it grants nothing."""

    ticks: Ticks = field(default_factory=dict)


class _Statement(Struct, frozen=True, array_like=True, gc=False):
    schedule: Word
    number: Number


class Holds(_Statement, frozen=True, tag=0):
    """The newest term that this agent knows."""

    term: Term
    intact: bool  # neither released nor sealed here


class Ready(_Statement, frozen=True, tag=1):
    """The heir is there, and will take the lead."""

    now: Time


class Listening(_Statement, frozen=True, tag=2):
    """Where the standby can be asked, and whether its leader gets through."""

    address: Word
    hears_leader: bool | None


class Accepted(_Statement, frozen=True, tag=3):
    """Rule 4. The leader runs nothing but these without a grant."""

    claims: tuple[Span, ...]
    through: Time


class Sealed(_Statement, frozen=True, tag=4):
    """Rule 6. The standby grants no more."""

    granted: Time | None
    busy_for: Time | None  # how much longer a run of the leader's may last
    busy_at: Time | None  # when the leader said so, by its own clock


class Released(_Statement, frozen=True, tag=5):
    """Rule 8. The leader claims no more, and has no run in flight."""

    claims: tuple[Span, ...]
    settled: Time | None  # it has accounted for every tick up to here


class Refuses(_Statement, frozen=True, tag=6):
    """Whether this agent's own settings keep it from running the schedule, in any term."""

    refuses: bool


type Statement = Holds | Ready | Listening | Accepted | Sealed | Released | Refuses


class Report(Message, frozen=True):
    statements: list[Statement] = field(default_factory=list)
    ask: Ask | None = None
    beating: bool = False  # another report follows soon, so silence will mean something
    hello: bool = False  # the first on this connection: it has a `Holds` for every term
    leaving: bool = False


class Posting(Struct, frozen=True, omit_defaults=True, gc=False):
    """A term as one agent needs to know it, and what the hub wants of that agent."""

    schedule: str
    term: Term
    armed: bool = False
    address: str | None = None  # the standby's
    key: bytes = b""  # the pair's
    hears_leader: bool | None = None
    silence: Silence = "none"
    handover: Handover = "none"
    heir: bool = False  # say `Ready`
    doubted: bool = False  # say `Holds`
    refuses: bool = False


class Postings(Message, frozen=True):
    now: Time
    postings: list[Posting]


TO_HUB = (Report,)
TO_AGENT = (Postings, Grants)
