"""The pure machines, in the cases that a seed would show only by chance."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell.errors import InvalidError
from shiftbell.lead import seat, standing
from shiftbell.lead.member import HUB, Member
from shiftbell.lead.seat import Seat
from shiftbell.lead.standing import Standing
from shiftbell.lead.term import MAX_SPANS, Taken, Term
from shiftbell.lead.timings import PACE_VARIABLE, Timings, timings_from
from shiftbell.lead.watch import Watch
from shiftbell.times import DAY, HOUR, MINUTE, SECOND
from shiftbell.wire.lead import Accepted, Ask, Grants, Posting, Postings, Released, Report
from simulation.world import Deployment
from tests.support.clock import START

TIMINGS = Timings()
PAIRED = Term(2, "a", "b")
IN_2098 = START + 71 * 365 * DAY

times = st.integers(0, 200)
spans = st.lists(
    st.tuples(times, st.integers(0, 9)).map(lambda x: (x[0], x[0] + x[1])), max_size=40
)


@given(spans, spans, times, times)
def test_no_taken_tick_is_ever_free_whatever_the_clocks_say(first, second, horizon, now):
    taken = Taken().including(first, horizon).including(second, horizon // 2)
    assert len(taken.ahead) <= MAX_SPANS
    after, through = taken.free_around(now)
    for start, end in first + second:
        assert (after is not None and end <= after) or (through is not None and start > through)


def test_a_claim_made_in_2098_leaves_the_years_before_it_to_the_successor():
    claims = (START - HOUR, START - SECOND), (IN_2098, IN_2098 + MINUTE)
    released = Released("s", 2, claims, settled=IN_2098 + MINUTE)
    vacant = standing.hear(Standing(term=PAIRED), "a", released, 0, START, TIMINGS.horizon)
    successor = Seat(Term(4, "b", taken=vacant.term.taken))
    permit = seat.permit(successor, "b", START)
    assert (permit.after, permit.through) == (START, IN_2098 - 1)
    permit = seat.permit(successor, "b", IN_2098)
    assert (permit.after, permit.through) == (IN_2098 + MINUTE, None)


def test_a_leader_keeps_its_unlimited_grant_until_the_standby_listens_then_a_few_seconds():
    soon = START + TIMINGS.lead
    offered = seat.follow(Seat(Term(1, "a")), "a", Posting("s", PAIRED), soon)
    assert seat.permit(offered, "a", START).through is None
    accepted = seat.follow(offered, "a", Posting("s", PAIRED, address="b:1"), soon)
    assert seat.permit(accepted, "a", START).through == soon
    assert seat.follow(accepted, "a", Posting("s", Term(1, "a")), soon) == accepted


def test_the_hub_grants_only_when_armed_and_never_past_its_horizon():
    row, latest = Standing(term=PAIRED), START + TIMINGS.horizon
    assert standing.grant(row, "a", (2, START), 0, latest) is None
    row = standing.hear(row, "a", Accepted("s", 2, (), START), 0, START, TIMINGS.horizon)
    assert standing.grant(row, "a", (2, latest), 0, latest).spent == Taken(latest)
    assert standing.grant(row, "a", (2, latest + 1), 0, latest) is None
    assert standing.grant(row, "a", (1, START), 0, latest) is None
    assert standing.grant(row, "b", (2, START), 0, latest) is None


def test_force_clears_what_two_wrong_clocks_have_left():
    row = Standing(term=Term(3, "a", taken=Taken(IN_2098), busy_until=IN_2098))
    forced = standing.force(row, "a", 0, START, TIMINGS.horizon)
    assert forced.term == Term(4, "a", taken=Taken(START))


class QuietHost:
    def __init__(self, period):
        self.saves = 0
        self.ticks = lambda _: Deployment(period)
        self.busy = dict
        self.permit = lambda *_: None

    def save(self, *_, promise):
        self.saves += 1


def leader_of(count, host):
    seats = {f"plant/{n}": Seat(PAIRED, through=START, address="b:1") for n in range(count)}
    member = Member("a", seats, host, TIMINGS, 0)
    member.start(START)
    member.connected()
    return member


def test_a_thousand_schedules_cost_one_message_for_each_grantor():
    member = leader_of(1000, QuietHost(SECOND))
    report, asks = member.step(START, 0)
    assert [len(ask.wants) for ask in (report.ask, *asks.values())] == [1000, 1000]
    member.granted("b", Grants(report.ask.wants), START)
    assert member.step(START + 500, 500) == (None, {})
    assert {held.through for held in member.seats.values()} == {START + TIMINGS.lead}


def test_with_no_tick_near_a_leader_only_beats_and_writes_nothing():
    member = leader_of(3, host := QuietHost(HOUR))
    beats = []
    for uptime in range(0, 10 * SECOND, SECOND):
        if report := member.step(START + uptime, uptime).report:
            beats.append((uptime // SECOND, report.ask.wants))
            member.granted(HUB, Grants(), START + uptime)
    assert beats == [(second, {}) for second in range(0, 10, 2)]
    assert host.saves == 0


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("after", "through"), [(START + 3 * SECOND,) * 2, (IN_2098, START)])
def test_a_deposed_leader_accounts_for_all_that_it_was_granted(released, after, through):
    host, given_up = QuietHost(SECOND), []
    host.give_up = lambda *args: given_up.append(args[:3])
    member = Member("a", {"s": Seat(PAIRED, through=START, closed=released)}, host, TIMINGS, 0)
    member.told(Postings(START, [Posting("s", Term(3, "b", taken=Taken(after)))]), START, 0)
    assert given_up == [("s", None, through)]


def presences(watch, start, end, each_second=lambda uptime: None):
    """Each change of agent a's presence, with its second."""
    found = []
    for second in range(start, end):
        each_second(second * SECOND)
        found += [(second, presence) for presence in watch.changes(second * SECOND).values()]
    return found


def test_an_agent_that_flaps_waits_longer_each_time_before_it_is_paired():
    watch, waits, second = Watch(TIMINGS, 0), [], 0
    for _ in range(3):
        watch.hear("a", Report(hello=True), second * SECOND)
        (_, new), (steady_at, steady) = presences(watch, second, second + 25)
        assert (new, steady) == ("new", "steady")
        waits.append(steady_at - second)
        second += 25
        watch.lose("a", second * SECOND)
    assert waits == [5, 10, 20]


def test_a_leader_that_hears_no_answers_counts_as_silent():
    watch = Watch(TIMINGS, 0)
    watch.hear("a", Report(ask=Ask(0), beating=True, hello=True), 0)
    deaf = Report(ask=Ask(0, deaf=True), beating=True)
    seen = presences(watch, 0, 40, lambda uptime: watch.hear("a", deaf, uptime))
    assert seen == [(0, "new"), (5, "steady"), (8, "silent"), (30, "absent")]


def test_a_stall_of_the_hub_restarts_its_timers():
    watch = Watch(TIMINGS, 0)
    watch.hear("a", Report(ask=Ask(0), beating=True, hello=True), 0)
    presences(watch, 0, 7)
    assert presences(watch, 100, 170) == [(108, "expected"), (160, "absent")]


@pytest.mark.parametrize("text", ["0", "fast", "nan", "11"])
def test_a_bad_pace_is_refused(text):
    with pytest.raises(InvalidError, match=PACE_VARIABLE):
        timings_from({PACE_VARIABLE: text})


def test_the_pace_stretches_the_waits_but_not_the_grants():
    assert timings_from({}) == TIMINGS
    slow = timings_from({PACE_VARIABLE: "2"})
    assert (slow.silence, slow.lead, slow.round) == (16 * SECOND, TIMINGS.lead, SECOND)
