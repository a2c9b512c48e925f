from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from shiftbell import CronError
from shiftbell.schedule import Reaction, Schedule
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, format_time, to_datetime, to_millis
from shiftbell.triggers import describe, jitter_offset, resolve_times, trigger_of


def at(text):
    return to_millis(datetime.fromisoformat(text).replace(tzinfo=UTC))


def trigger(cron, zone):
    return trigger_of(Schedule(name="p/s", cron=cron, timezone=zone))


def ticks(trigger, after, through):
    found = []
    while (after := trigger.next_after(after)) <= through:
        found.append(after)
    return found


def test_a_fixed_time_in_a_gap_runs_when_the_gap_ends():
    found = ticks(trigger("30 2 * * *", "Europe/Berlin"), at("2027-03-27"), at("2027-03-30"))
    assert list(map(format_time, found)) == [
        "2027-03-27T01:30:00Z",
        "2027-03-28T01:00:00Z",
        "2027-03-29T00:30:00Z",
    ]


def test_a_fixed_time_in_a_fold_runs_once():
    found = ticks(trigger("30 2 * * *", "Europe/Berlin"), at("2027-10-31"), at("2027-11-01"))
    assert list(map(format_time, found)) == ["2027-10-31T00:30:00Z"]


@pytest.mark.parametrize("day", ["2027-03-28", "2027-10-31"])
@pytest.mark.parametrize(("cron", "period"), [("*/15 * * * *", 15 * MINUTE), ("0 * * * *", HOUR)])
def test_an_interval_stays_evenly_spaced_when_the_clock_changes(day, cron, period):
    found = ticks(trigger(cron, "Europe/Berlin"), at(day) - DAY, at(day) + DAY)
    assert {later - earlier for earlier, later in pairwise(found)} == {period}


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2027-03-28"),
        ("Europe/Berlin", "2027-10-31"),
        ("America/Santiago", "2027-04-04"),  # changes at midnight
        ("America/Santiago", "2027-09-05"),
        ("Australia/Lord_Howe", "2027-04-03"),  # by half an hour
        ("Australia/Lord_Howe", "2027-10-02"),
        ("Pacific/Apia", "2011-12-30"),  # skipped a whole day
    ],
)
@pytest.mark.parametrize(
    ("cron", "hours", "minutes", "is_interval"),
    [
        ("0,30 0,1,2,3,23 * * *", {0, 1, 2, 3, 23}, {0, 30}, False),
        ("15 0,2 * * *", {0, 2}, {15}, False),
        ("*/30 1,2,23 * * *", {1, 2, 23}, {0, 30}, True),
    ],
)
def test_zones_agree_with_watching_the_clock(zone, day, cron, hours, minutes, is_interval):
    step, start = 15 * MINUTE, at(day) - 2 * DAY

    def reading(time):
        return to_millis(to_datetime(time).astimezone(ZoneInfo(zone)).replace(tzinfo=UTC))

    def matches(reading):
        return reading % DAY // HOUR in hours and reading % HOUR // MINUTE in minutes

    subject, expected, highest = trigger(cron, zone), [], reading(start)
    for time in range(start + step, start + 5 * DAY, step):
        now = reading(time)
        reached = [now] if is_interval else range(highest + step, now + 1, step)
        highest = max(highest, now)
        if any(map(matches, reached)):
            expected.append(time)
        assert subject.count(start, time) == len(expected)
        assert subject.count(time - 1, time) == (time in expected)
        if expected:
            assert subject.latest_through(time) == expected[-1]
            assert subject.latest_through(time + step - 1) == expected[-1]
    assert ticks(subject, start, time) == expected


def test_a_zone_finds_ticks_that_are_years_away():
    subject = trigger("0 0 9 1 1 ? 2099", "Asia/Kolkata")
    assert subject.next_after(at("2027-01-01")) == at("2099-01-01T03:30")
    assert subject.latest_through(at("2150-01-01")) == at("2099-01-01T03:30")
    assert subject.latest_through(at("2098-01-01")) is None
    assert subject.next_after(at("2099-01-01T03:30")) is None


@pytest.mark.parametrize("zone", ["Europe/Helsinky", "localtime", "../etc/passwd", "Europe", ""])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(CronError, match="not a time zone"):
        trigger("@daily", zone)


def test_a_period_falls_on_its_multiples_since_1970():
    subject = trigger_of(Schedule(name="p/s", every=7 * SECOND))
    assert [subject.next_after(time) for time in (0, 6999, 7000)] == [7000, 7000, 14000]
    assert subject.latest_through(13_999) == 7000
    assert (subject.count(7000, 70_000), subject.count(70_000, 7000)) == (9, 0)


def test_jitter_is_fixed_for_an_agent_and_spreads_a_fleet():
    schedule = Schedule(name="p/s", jitter=MINUTE)
    offsets = [jitter_offset(schedule, f"line-{number}") for number in range(100)]
    assert {offset // (10 * SECOND) for offset in offsets} == set(range(6))
    assert jitter_offset(schedule, "line-3") == offsets[3]
    assert jitter_offset(Schedule(name="p/s"), "line-3") == 0


def test_a_description_names_the_variable_that_gave_the_cron():
    schedule = Schedule(name="p/s", cron="{{close-cron}}", command="{{unset}}")
    resolved = resolve_times(schedule, {"close-cron": "0/30 * * * * ?"})
    assert describe(schedule, resolved) == "Every 30 seconds (0/30 * * * * ?, from close-cron)"
    assert resolve_times(schedule, {}) is None
    assert describe(schedule, None) == "No times until there is a value for close-cron"


def test_a_schedule_with_no_ticks_says_what_starts_it():
    reaction = Schedule(name="p/s", after=Reaction("p/x", ("failed", "missed")))
    assert describe(reaction) == "After each failed or missed record of p/x"
    assert describe(Schedule(name="p/s")) == "Only when asked"
