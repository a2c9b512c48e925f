"""Which ticks of one schedule are settled, and which one runs next.

Everything here is a pure function of a ledger and a time. The caller commits the ledger that it
gets back, with a record for each stretch, before it starts the tick.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from shiftbell.times import HOUR, MINUTE, SECOND, Millis

FOREVER: Millis = 2**62
CLAIM_AHEAD = 250  # room for a few slow syncs, so that the commit costs no lateness
ON_TIME = 5 * SECOND  # a tick this late still runs, whatever the catch-up rule
LONGEST_STEP_WAITED_OUT = 5 * MINUTE
LONGEST_UNRECORDED = HOUR  # ticks that cannot run are gathered this long into one record
CLOCK_SET_AFTER: Millis = 1_735_689_600_000  # 2025; an earlier time means that nothing set it
MAX_RANGES = 16

type Span = tuple[Millis, Millis]  # the first tick and the last


class Ticks(Protocol):
    def next_after(self, time: Millis, /) -> Millis | None: ...
    def latest_through(self, time: Millis, /) -> Millis | None: ...
    def count(self, after: Millis, through: Millis, /) -> int: ...


class Ledger(Struct, frozen=True, array_like=True, gc=False):
    """A new one is `Ledger(now)`."""

    cursor: Millis  # every tick up to here is settled
    # First and last tick of each unbroken series of claims, in order. They never run again.
    claimed: tuple[Span, ...] = ()
    # Where the cursor stood each time the clock was set back.
    left_at: tuple[Millis, ...] = ()
    # The stretches that were recorded as not run, in order. Claims may lie within them.
    passed: tuple[Span, ...] = ()


class Permit(Struct, frozen=True):
    """The ticks that this agent may run: `after < tick <= through`. None leaves an end open."""

    after: Millis | None = None
    through: Millis | None = None
    reason: str = ""  # recorded for later ticks, once they are too late to run
    busy_until: Millis | None = None  # another agent may have a run in flight until then

    def covers(self, tick: Millis) -> bool:
        above = self.after is None or self.after < tick
        return above and (self.through is None or tick <= self.through)


class Rules(Struct, frozen=True):
    catch_up: Literal["none", "latest", "all"] = "latest"
    window: Millis = MINUTE
    paused_until: Millis | None = None
    permit: Permit = Permit()


class Stretch(Struct, frozen=True):
    """Consecutive ticks that will not run."""

    first: Millis
    last: Millis
    count: int
    why: Literal["late", "paused", "unpermitted"]


class Decision(Struct, frozen=True):
    ledger: Ledger  # with `passed` settled, and `tick` not yet claimed
    passed: list[Stretch]
    tick: Millis | None = None  # claim this now, and start it when it is due
    wake: Millis | None = None  # with no tick: decide again at this time


def is_clock_set(time: Millis) -> bool:
    return time >= CLOCK_SET_AFTER


def decide(ledger: Ledger, ticks: Ticks, rules: Rules, now: Millis) -> Decision:
    """Settle what can no longer run, and name the tick to claim or the time to look again."""
    ledger = follow_clock(ledger, now)
    first = next_tick(ledger, ticks, rules.permit)
    if first is None:
        return Decision(ledger, [])
    if first > now + CLAIM_AHEAD:
        return Decision(ledger, [], wake=first - CLAIM_AHEAD)

    passed: list[Stretch] = []
    if rules.paused_until is not None and first < rules.paused_until:
        record_at = min(first + LONGEST_UNRECORDED, rules.paused_until)
        if now < record_at:
            return Decision(ledger, [], wake=record_at)
        ledger, passed = settle(ledger, ticks, rules, min(now, rules.paused_until - 1))
    elif not rules.permit.covers(first):
        record_at = _give_up_at(ledger, rules, first)
        if now < record_at:
            return Decision(ledger, [], wake=record_at)
        ledger, passed = settle(ledger, ticks, rules, now - _window(rules) - 1)
    elif first < (oldest := _oldest_that_runs(ticks, rules, now)):
        ledger, passed = settle(ledger, ticks, rules, oldest - 1)
    else:
        return Decision(ledger, [], tick=first)
    rest = decide(ledger, ticks, rules, now)
    return replace(rest, passed=passed + rest.passed)


def claim(ledger: Ledger, tick: Millis) -> Ledger:
    """The ledger in which this tick is taken. To give it back, keep the ledger from before."""
    ranges = [span for span in ledger.claimed if span[1] != ledger.cursor]
    first = next((span[0] for span in ledger.claimed if span[1] == ledger.cursor), tick)
    ranges = sorted([*ranges, (first, tick)])
    # Closing a gap can only forbid more ticks, never allow one twice. The next ticks stay open.
    claimed = _without_nested(_fewer(ranges, open_after=tick))
    return Ledger(tick, claimed, tuple(t for t in ledger.left_at if t > tick), ledger.passed)


def next_tick(ledger: Ledger, ticks: Ticks, permit: Permit) -> Millis | None:
    """The oldest tick that is still to be settled here."""
    return _next_unclaimed(ledger, ticks, _start(ledger, permit))


def settle(
    ledger: Ledger, ticks: Ticks, rules: Rules, through: Millis
) -> tuple[Ledger, list[Stretch]]:
    """Give up every open tick through this time. Ticks are counted, never visited."""
    passed = []
    after = _start(ledger, rules.permit)
    while (first := _next_unclaimed(ledger, ticks, after)) is not None and first <= through:
        end = min([through, *(start - 1 for start, _ in ledger.claimed if start > first)])
        why: Literal["late", "paused", "unpermitted"] = "unpermitted"
        if rules.paused_until is not None and first < rules.paused_until:
            why, end = "paused", min(end, rules.paused_until - 1)
        elif rules.permit.covers(first):
            why = "late"
            end = end if rules.permit.through is None else min(end, rules.permit.through)
        last = ticks.latest_through(end)
        assert last is not None
        passed.append(Stretch(first, last, ticks.count(first - 1, end), why))
        after = end
    spans = ledger.passed
    for stretch in passed:
        if is_clock_set(stretch.first):
            spans = _with(spans, (stretch.first, stretch.last))
    return replace(ledger, cursor=max(ledger.cursor, through), passed=spans), passed


def reopen(ledger: Ledger, permit: Permit, through: Millis) -> tuple[Ledger, list[Span]]:
    """Take back the stretches that the clock has come to again, after it was set back.

    Call it after `follow_clock`, before any tick through this time is settled or claimed, and
    withdraw the records of the spans that it gives. A stretch goes whole, not tick by tick: one
    that was made in 2098 would otherwise be counted as missed for decades.
    """
    after = _start(ledger, permit)
    if not ledger.passed or ledger.passed[-1][1] <= after:
        return ledger, []
    reopened = [
        (max(first, after + 1), last)
        for first, last in _without(ledger.passed, ledger.claimed)
        if last > after and first <= through
    ]
    if not reopened:
        return ledger, []
    # Those ticks are owed again, so no later step forward may jump over them.
    return replace(ledger, left_at=(), passed=tuple(_without(ledger.passed, reopened))), reopened


def follow_clock(ledger: Ledger, now: Millis) -> Ledger:
    """Carry on from wherever the clock now stands, without counting any span of time twice."""
    if ledger.cursor - now > LONGEST_STEP_WAITED_OUT:
        left_at = sorted({*ledger.left_at, ledger.cursor})[-MAX_RANGES:]
        return replace(ledger, cursor=now, left_at=tuple(left_at))
    if ledger.left_at and ledger.left_at[0] <= now:
        back_at = max(ledger.cursor, *(time for time in ledger.left_at if time <= now))
        ledger = replace(
            ledger, cursor=back_at, left_at=tuple(time for time in ledger.left_at if time > now)
        )
    if is_clock_set(now) and not is_clock_set(ledger.cursor):
        return replace(ledger, cursor=now)  # the decades in between never happened
    return ledger


def after_reboot(ledger: Ledger, now: Millis) -> Ledger:
    """A host with no battery clock counts from the same time at each boot: those are new ticks."""
    cursor = ledger.cursor
    if not is_clock_set(cursor):
        cursor = min(cursor, now)
    return Ledger(
        cursor,
        tuple(span for span in ledger.claimed if is_clock_set(span[1])),
        tuple(filter(is_clock_set, ledger.left_at)),
        ledger.passed,
    )


def _start(ledger: Ledger, permit: Permit) -> Millis:
    return ledger.cursor if permit.after is None else max(ledger.cursor, permit.after)


def _window(rules: Rules) -> Millis:
    return ON_TIME if rules.catch_up == "none" else max(ON_TIME, rules.window)


def _oldest_that_runs(ticks: Ticks, rules: Rules, now: Millis) -> Millis:
    oldest = now - _window(rules)
    if rules.catch_up == "all":
        return oldest
    through = rules.permit.through
    latest = ticks.latest_through(now if through is None else min(now, through))
    return oldest if latest is None else max(oldest, latest)


def _give_up_at(ledger: Ledger, rules: Rules, first: Millis) -> Millis:
    """The longer a permit has been lacking, the more ticks share the next record."""
    assert rules.permit.through is not None
    lacking_for = max(0, ledger.cursor - rules.permit.through)
    return first + _window(rules) + 1 + min(lacking_for, LONGEST_UNRECORDED)


def _next_unclaimed(ledger: Ledger, ticks: Ticks, after: Millis) -> Millis | None:
    tick = ticks.next_after(after)
    for first, last in ledger.claimed:
        if tick is not None and first <= tick <= last:
            tick = ticks.next_after(last)
    return tick


def _fewer(spans: list[Span], open_after: Millis | None = None) -> list[Span]:
    """Close the narrowest gaps until there are few enough."""
    while len(spans) > MAX_RANGES:
        gaps = enumerate(pairwise(spans))
        _, at = min((b[0] - a[1], i) for i, (a, b) in gaps if a[1] != open_after)
        spans[at : at + 2] = [(spans[at][0], max(spans[at][1], spans[at + 1][1]))]
    return spans


def _with(spans: tuple[Span, ...], span: Span) -> tuple[Span, ...]:
    return tuple(_fewer(sorted([*_without(spans, [span]), span])))


def _without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left = list(spans)
    for start, end in holes:
        sides = ((first, min(last, start - 1), max(first, end + 1), last) for first, last in left)
        left = [part for a, b, c, d in sides for part in ((a, b), (c, d)) if part[0] <= part[1]]
    return left


def _without_nested(ranges: list[Span]) -> tuple[Span, ...]:
    """After a step back, a new series can grow right over an older one."""
    kept = ranges[:1]
    for span in ranges[1:]:
        if span[1] > kept[-1][1]:
            kept.append(span)
    return tuple(kept)
