from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from shiftbell.cron.ticks import period_trigger
from shiftbell.ledger import (
    CLAIM_AHEAD,
    FOREVER,
    MAX_RANGES,
    Ledger,
    Permit,
    Rules,
    Stretch,
    after_reboot,
    claim,
    decide,
    follow_clock,
    reopen,
    settle,
)
from shiftbell.observing.stretches import left_by, trigger_in
from shiftbell.records import Record, Withdrawal
from shiftbell.times import DAY, HOUR, MINUTE, SECOND
from tests.support.clock import START

YEAR_2098 = 4_039_372_800_000


def left_of(stretch, withdrawal):
    span = {"scheduled_at": stretch.first, "ticks": stretch.count, "last_tick": stretch.last}
    return [
        Stretch(left.scheduled_at, left.last_tick or left.scheduled_at, left.ticks, stretch.why)
        for left in left_by(withdrawal, Record("id", "a/b", "1", "cron", "missed", "", 0, **span))
    ]


class Driver:
    """Does with the ledger what the agent does, with runs that take no time."""

    def __init__(self, times=SECOND, now=START, **rules):
        """`times` is a period or a cron."""
        self.times = (times, None, "UTC") if isinstance(times, str) else (None, times, "UTC")
        self.trigger = trigger_in(Withdrawal("a/b", 0, 0, *self.times))
        self.rules = Rules(**rules)
        self.now, self.ledger = now, Ledger(now)
        self.ran, self.passed = [], []

    def run_for(self, span):
        end = self.now + span
        while True:
            self.follow_clock()
            decision = decide(self.ledger, self.trigger, self.rules, self.now)
            self.ledger = decision.ledger
            self.passed += decision.passed
            if decision.tick is not None and decision.tick <= end:
                self.ledger = claim(self.ledger, decision.tick)
                self.ran.append(decision.tick)
                self.now = max(self.now, decision.tick)
            elif decision.wake is not None and decision.wake <= end:
                assert decision.wake > self.now
                self.now = decision.wake
            else:
                self.now = end
                return self

    def follow_clock(self):
        ledger = follow_clock(self.ledger, self.now)
        self.ledger, reopened = reopen(ledger, self.rules.permit, self.now + CLAIM_AHEAD)
        for first, last in reopened:
            withdrawal = Withdrawal("a/b", first - 1, last, *self.times)
            self.passed = [left for each in self.passed for left in left_of(each, withdrawal)]

    def jump(self, span):
        self.now += span
        return self


def test_a_schedule_first_runs_at_its_next_tick():
    driver = Driver("* * * * *", now=START + 20 * SECOND).run_for(MINUTE)
    assert (driver.ran, driver.passed) == ([START + MINUTE], [])


def test_a_tick_is_claimed_only_shortly_before_it_is_due():
    trigger, tick = period_trigger(MINUTE), START + MINUTE
    early = decide(Ledger(START), trigger, Rules(), tick - CLAIM_AHEAD - 1)
    assert (early.tick, early.wake) == (None, tick - CLAIM_AHEAD)
    assert decide(Ledger(START), trigger, Rules(), early.wake).tick == tick


def test_a_month_of_ticks_is_counted_into_one_stretch():
    driver = Driver().jump(30 * DAY).run_for(0)
    assert driver.ran == [START + 30 * DAY]
    assert [stretch.count for stretch in driver.passed] == [30 * 86_400 - 1]


def test_catch_up_chooses_among_overdue_ticks():
    def minutes_run(**rules):
        driver = Driver(MINUTE, **rules).jump(5 * MINUTE + 30 * SECOND).run_for(0)
        assert len(driver.ran) + sum(stretch.count for stretch in driver.passed) == 5
        return [(tick - START) // MINUTE for tick in driver.ran]

    assert minutes_run(catch_up="none", window=HOUR) == []
    assert minutes_run(catch_up="latest", window=HOUR) == [5]
    assert minutes_run(catch_up="latest", window=10 * SECOND) == []
    assert minutes_run(catch_up="all", window=3 * MINUTE) == [3, 4, 5]


def test_a_moment_of_delay_is_not_a_miss_even_without_catch_up():
    driver = Driver(MINUTE, catch_up="none").jump(MINUTE + 2 * SECOND).run_for(0)
    assert driver.ran == [START + MINUTE]


def test_the_schedule_carries_on_after_the_clock_said_2098():
    driver = Driver().run_for(3 * SECOND)
    driver.jump(YEAR_2098 - driver.now).run_for(3 * SECOND)
    driver.jump(START + SECOND - driver.now).run_for(4 * SECOND)
    seconds = [(tick - START) // SECOND for tick in driver.ran if tick < YEAR_2098]
    assert seconds == [1, 2, 3, 4, 5]


def test_a_clock_that_goes_from_2098_by_way_of_1970_to_the_truth_leaves_no_future_tick_missed():
    driver = Driver()
    for time in (YEAR_2098, 0, START + 10 * SECOND):
        driver.jump(time - driver.now).run_for(SECOND)
    assert driver.ran[-1] == START + 11 * SECOND
    assert [(each.first, each.count) for each in driver.passed] == [(START + SECOND, 10)]


def test_a_clock_that_was_months_behind_withdraws_nothing_and_owes_nothing():
    driver = Driver(MINUTE).jump(HOUR).run_for(0)
    passed = list(driver.passed)
    driver.jump(-100 * DAY).run_for(MINUTE).jump(100 * DAY).run_for(0)
    assert driver.passed == passed


def test_after_a_boot_in_1970_only_the_real_gap_is_missed():
    driver = Driver().run_for(2 * SECOND)
    driver.jump(-driver.now).run_for(2 * SECOND)
    driver.jump(START + MINUTE - driver.now).run_for(0)
    assert driver.ran == [START + SECOND, START + 2 * SECOND, SECOND, 2 * SECOND, START + MINUTE]
    assert [(each.first, each.count) for each in driver.passed] == [(START + 3 * SECOND, 57)]


def test_a_first_boot_in_1970_owes_nothing_for_the_decades_between():
    driver = Driver(now=0).run_for(SECOND).jump(START).run_for(SECOND)
    assert (driver.ran, driver.passed) == ([SECOND, START + 2 * SECOND], [])


def test_each_boot_in_1970_has_ticks_of_its_own():
    driver = Driver(now=0).run_for(MINUTE)
    driver.ledger, driver.now, driver.ran = after_reboot(driver.ledger, 0), 0, []
    assert driver.run_for(SECOND).ran == [SECOND]


def test_a_long_pause_makes_a_record_an_hour():
    driver = Driver(paused_until=FOREVER).run_for(3 * HOUR + MINUTE)
    assert [stretch.why for stretch in driver.passed] == ["paused"] * 3
    assert not driver.ran


def test_ticks_outside_a_permit_do_not_run_and_gather_into_few_records():
    permit = Permit(after=START + 2 * SECOND, through=START + 4 * SECOND)
    driver = Driver(permit=permit).run_for(DAY)
    assert driver.ran == [START + 3 * SECOND, START + 4 * SECOND]
    assert {stretch.why for stretch in driver.passed} == {"unpermitted"}
    assert driver.passed[0].first == START + 5 * SECOND
    assert len(driver.passed) < 50


TRIGGERS = st.sampled_from([7 * SECOND, MINUTE, "5,6,40 * * * * ?"])
SPANS = st.integers(0, 3 * MINUTE)


def histories(steps):
    rules = st.builds(
        Rules,
        catch_up=st.sampled_from(["none", "latest", "all"]),
        window=SPANS,
        paused_until=st.none() | st.integers(START, START + 20 * MINUTE),
        permit=st.builds(Permit, through=st.none() | st.integers(START, START + 20 * MINUTE)),
    )
    return st.lists(st.tuples(rules, steps, SPANS), max_size=30)


@settings(max_examples=120)
@given(TRIGGERS, histories(st.integers(-HOUR, HOUR) | st.sampled_from([-400 * DAY, 400 * DAY])))
def test_every_due_tick_is_settled_exactly_once(times, history):
    driver, furthest = Driver(times), START
    trigger = driver.trigger
    for rules, step, span in history:
        driver.rules = rules
        driver.now = max(driver.now + step, START)
        furthest = max(furthest, driver.run_for(span).now)
    driver.now = furthest
    driver.follow_clock()
    _, rest = settle(driver.ledger, trigger, driver.rules, furthest)
    spans = [(tick, tick, 1) for tick in driver.ran]
    spans += [(each.first, each.last, each.count) for each in driver.passed + rest]
    reached = START
    for first, last, count in sorted(spans):
        assert first == trigger.next_after(reached)
        assert count == trigger.count(first - 1, last)
        reached = last
    assert trigger.next_after(reached) > furthest


@settings(max_examples=120)
@given(TRIGGERS, histories(st.integers(-HOUR, HOUR) | st.sampled_from([-400 * DAY, 400 * DAY])))
def test_no_tick_runs_twice_however_the_clock_jumps(trigger, history):
    driver = Driver(trigger)
    for rules, step, span in history:
        driver.rules = rules
        driver.jump(max(step, -driver.now)).run_for(span)
    assert all(times == 1 for times in Counter(driver.ran).values())
    assert len(driver.ledger.claimed) <= MAX_RANGES
