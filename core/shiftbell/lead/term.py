"""Who leads a schedule, and which ticks were somebody else's."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from shiftbell.times import Millis
from shiftbell.wire.session import Word

type AgentId = Word
# With jitter, a clock that starts in 1970 has ticks from just before then.
type Time = Annotated[int, Meta(ge=-(2**40), le=2**48)]
type Span = tuple[Time, Time]  # the first tick and the last
type Number = Annotated[int, Meta(ge=0, le=2**62)]

MAX_SPANS = 16


class Taken(Struct, frozen=True, array_like=True, gc=False):
    """Ticks that may have run: all up to `after`, and those in the spans `ahead`.

    A span ahead was claimed under a wrong clock. Keeping it apart leaves the years before it free.
    """

    after: Time | None = None
    ahead: tuple[Span, ...] = ()

    def through(self, time: Millis | None) -> Taken:
        if time is None or (self.after is not None and time <= self.after):
            return self
        return Taken(time, self.ahead)

    def including(self, spans: Iterable[Span], horizon: Millis) -> Taken:
        """Spans that begin past the horizon stay apart. Any horizon is safe."""
        everything = sorted({*self.ahead, *spans})
        near = [last for first, last in everything if first <= horizon]
        ahead = everything[len(near) :]
        if overflow := ahead[MAX_SPANS:]:
            ahead[MAX_SPANS - 1] = (
                ahead[MAX_SPANS - 1][0],
                max(last for _, last in [ahead[MAX_SPANS - 1], *overflow]),
            )
        return Taken(self.after, tuple(ahead[:MAX_SPANS])).through(max(near, default=None))

    def free_around(self, now: Millis) -> tuple[Millis | None, Millis | None]:
        """The `(after, through]` that holds no taken tick, at this time or next after it."""
        past = self.including((), now) if self.ahead else self
        return past.after, past.ahead[0][0] - 1 if past.ahead else None


class Term(Struct, frozen=True, array_like=True, gc=False):
    """Rule 1. It never changes: anything new is a term with a higher number."""

    number: Number = 0
    leader: AgentId | None = None  # none while the lead is vacant
    standby: AgentId | None = None
    stand_down: bool = False  # only the hub grants
    taken: Taken = Taken()
    busy_until: Time | None = None  # the last leader may have a run in flight until then

    @property
    def needs_grants(self) -> bool:
        return self.standby is not None or self.stand_down

    @property
    def standby_grants(self) -> bool:
        return self.standby is not None and not self.stand_down
