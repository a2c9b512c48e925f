import calendar
import json
import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftbell import Cron, CronError
from shiftbell.cron.ticks import cron_trigger
from shiftbell.errors import InvalidError
from shiftbell.times import DAY, SECOND, to_millis

START = datetime(2027, 1, 1, tzinfo=UTC)  # a Friday
VECTORS = Path(__file__).parents[3] / "shared/cron/vectors.jsonl"


def upcoming(text, count=3, after=START):
    times = []
    while len(times) < count and (after := Cron(text).next_after(after)):
        times.append(f"{after:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00"))
    return ", ".join(times)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0/30 * * * * ?", "2027-01-01 00:00:30, 2027-01-01 00:01:00, 2027-01-01 00:01:30"),
        ("0 0 0 ? * 2", "2027-01-04, 2027-01-11, 2027-01-18"),
        ("0 0 * * 2", "2027-01-05, 2027-01-12, 2027-01-19"),
        ("0 0 * * 7", "2027-01-03, 2027-01-10, 2027-01-17"),
        ("0 0 * * sat-sun", "2027-01-02, 2027-01-03, 2027-01-09"),
        ("0 0 * * 1/2", "2027-01-04, 2027-01-06, 2027-01-08"),
        ("0 0 5 * MON", "2027-01-04, 2027-01-05, 2027-01-11"),
        ("0 0 13 * +FRI", "2027-08-13, 2028-10-13, 2029-04-13"),
        ("0 0 29 2 +MON", "2044-02-29, 2072-02-29, 2112-02-29"),
        ("0 0 1-31 * +MON", "2027-01-04, 2027-01-11, 2027-01-18"),
        ("0 0 5 * +0-6", "2027-01-05, 2027-02-05, 2027-03-05"),
        ("0 0 */1 * MON", "2027-01-04, 2027-01-11, 2027-01-18"),
        ("0 0 1-31 * MON", "2027-01-02, 2027-01-03, 2027-01-04"),
        ("0 0 0 * * MON-FRI", "2027-01-04, 2027-01-05, 2027-01-06"),
        ("0 0 0 ? * SAT-MON", "2027-01-02, 2027-01-03, 2027-01-04"),
        ("0 0 0 1 11-3/2 ?", "2027-03-01, 2027-11-01, 2028-01-01"),
        ("0 0 0 1 12-12 ?", "2027-12-01, 2028-12-01, 2029-12-01"),
        ("0 0 0 L-3 * ?", "2027-01-28, 2027-02-25, 2027-03-28"),
        ("0 0 0 LW * ?", "2027-01-29, 2027-02-26, 2027-03-31"),
        ("0 0 0 31W * ?", "2027-01-29, 2027-03-31, 2027-05-31"),
        ("0 0 0 1W 5 ?", "2027-05-03, 2028-05-01, 2029-05-01"),
        ("0 0 0 ? * 6L", "2027-01-29, 2027-02-26, 2027-03-26"),
        ("0 0 0 ? 2 MON#5", "2044-02-29, 2072-02-29, 2112-02-29"),
        ("0 0 0 1 1 ? 2099", "2099-01-01"),
        ("0 0 30 2 *", ""),
        (" @Weekly\t", "2027-01-03, 2027-01-10, 2027-01-17"),
        ("@every 7m", "2027-01-01 00:02:00, 2027-01-01 00:09:00, 2027-01-01 00:16:00"),
    ],
)
def test_a_cron_fires_when_its_dialect_says(text, expected):
    assert upcoming(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("61 * * * *", "minute field cannot be '61'. It takes 0-59"),
        ("0 0 0 ? * 0", "weekday field cannot be '0'. It takes 1-7 or SUN-SAT"),
        ("0 0 0 * FOO ?", "month field cannot be 'FOO'. It takes 1-12 or JAN-DEC"),
        ("0 0 9 * * 1", "'0 0 9 ? * MON' for Spring's meaning, or '0 0 9 ? * SUN' for Quartz's"),
        ("0 0 9 * * 0", "'0 0 9 ? * SUN' for Spring's meaning; Quartz has no weekday 0"),
        ("0 0 1 * +", "weekday field"),
        ("0 0 9 1 * MON", "only one of them"),
        ("0 0 9 ? * ?", "cannot both be"),
        ("0 0 0/24 * * ?", "a step is at most 23"),
        ("*/0 * * * *", "a step is at least 1"),
        ("0 22-2 * * *", "runs backwards"),
        ("0 0 L * *", "day-of-month field cannot be 'L'"),
        ("0 0 0 1,L * ?", "part of a list"),
        ("0 0 0 L-31 * ?", "at most 30 days"),
        ("0 0 0 ? * 2#6", "a week from 1 to 5"),
        ("1,,2 * * * *", "minute field"),
        ("* * * *", "has 4"),
        ("@reboot", "@daily"),
        ("@every soon", "not a duration"),
        ("@every 1ms", "at least 100ms"),
        ("CRON_TZ=Asia/Tokyo 0 0 * * *", "timezone"),
        ("1," * 600 + "1 * * * *", "at most 1024 characters"),
    ],
)
def test_a_bad_cron_is_refused_with_the_cause(text, message):
    with pytest.raises(CronError) as refusal:
        Cron(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0/30 * * * * ?", "Every 30 seconds"),
        ("* * * * *", "Every minute"),
        ("0 */6 * * *", "Every 6 hours"),
        ("*/90 * * * *", "Every hour"),
        ("*/45 * * * *", "At minutes 0 and 45 of every hour"),
        ("*/7 * * * *", "At minutes 0 through 56 in steps of 7 of every hour"),
        ("0 0 2 * * ?", "At 02:00 every day"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes, from 09:00 to 17:45, on Monday through Friday"),
        ("0 9 1 * MON", "At 09:00, on day 1 of the month or on Monday"),
        ("0 9 * * 1/2", "At 09:00, on Monday, Wednesday and Friday"),
        ("0 0 9 ? 3 6#3 2030", "At 09:00, on the third Friday of the month, in March, in 2030"),
        (
            "0 0 9 L-3W * ?",
            "At 09:00, on the weekday nearest 3 days before the last day of the month",
        ),
        ("@every 1h30m", "Every 90 minutes"),
        (
            "0 0 30 2 *",
            "Never, as there is no such day: at 00:00, on day 30 of the month, in February",
        ),
    ],
)
def test_words_say_what_the_times_are(text, words):
    assert Cron(text).words == words


@pytest.mark.skipif(not VECTORS.exists(), reason="The vectors are kept beside the repository.")
def test_every_time_that_quartz_and_robfig_computed_is_matched():
    def outcome_of(case):
        try:
            cron = Cron(case["cron"])
        except CronError:
            return "error"
        times, after = [], datetime.fromisoformat(case.get("after", START.isoformat()))
        while len(times) < 5 and (after := cron.next_after(after)):
            times.append(f"{after:%Y-%m-%dT%H:%M:%SZ}")
        return times

    cases = [json.loads(line) for line in VECTORS.read_text().splitlines()]
    assert cases
    assert [case for case in cases if outcome_of(case) != case.get("next", "error")] == []


def test_a_moment_with_no_zone_is_refused():
    with pytest.raises(InvalidError, match="time zone"):
        Cron("@daily").next_after(START.replace(tzinfo=None))


def test_the_calendar_ends_without_an_error():
    assert Cron("0 0 0 LW * ?").next_after(datetime(9999, 12, 31, 1, tzinfo=UTC)) is None


def test_a_century_of_seconds_is_counted_without_visiting_them():
    trigger = cron_trigger("* * * * * ?", "UTC")
    assert trigger.count(0, 36_500 * DAY) == 36_500 * 86_400


def random_field(rng, low, high):
    """The text of a Quartz field, and the numbers that it was made from."""
    terms, numbers = [], set()
    for _ in range(rng.choice((1, 1, 2))):
        first, last, step = rng.randint(low, high), rng.randint(low, high), rng.randint(1, high)
        around = [*range(first, high + 1), *range(low, first)]
        span = around[: around.index(last) + 1]
        term, values = rng.choice(
            [
                ("*", range(low, high + 1)),
                (f"{first}", [first]),
                (f"{first}-{last}", span),
                (f"{first}-{last}/{step}", span[::step]),
                (f"{first}/{step}", range(first, high + 1, step)),
                (f"*/{step}", range(low, high + 1, step)),
            ]
        )
        terms.append(term)
        numbers.update(values)
    return ",".join(terms), sorted(numbers)


def random_days(rng):
    """The two day fields, and a test of a date that knows nothing of the product."""

    def length(day):
        return calendar.monthrange(day.year, day.month)[1]

    def weekday(day):
        return day.isoweekday() % 7 + 1

    def is_nearest(day, target):
        if not 1 <= target <= length(day):
            return False
        working = [n for n in range(1, length(day) + 1) if day.replace(day=n).weekday() < 5]
        return day.day == min(working, key=lambda n: abs(n - target))

    (dates_text, dates), (weekdays_text, weekdays) = (
        random_field(rng, 1, 31),
        random_field(rng, 1, 7),
    )
    n, w, k = rng.randint(1, 30), rng.randint(1, 7), rng.randint(1, 5)
    return rng.choice(
        [
            (dates_text, "?", lambda day: day.day in dates),
            ("?", weekdays_text, lambda day: weekday(day) in weekdays),
            (f"L-{n}", "?", lambda day: day.day == length(day) - n),
            (f"L-{n}W", "?", lambda day: is_nearest(day, length(day) - n)),
            (f"{n + 1}W", "?", lambda day: is_nearest(day, n + 1)),
            ("?", f"{w}L", lambda day: weekday(day) == w and day.day + 7 > length(day)),
            ("?", f"{w}#{k}", lambda day: weekday(day) == w and (day.day + 6) // 7 == k),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_crons_agree_with_a_brute_force_matcher(seed):
    rng = random.Random(seed)
    for _ in range(50):
        texts, (seconds, minutes, hours, months) = zip(
            *(random_field(rng, *bounds) for bounds in ((0, 59), (0, 59), (0, 23), (1, 12))),
            strict=True,
        )
        day_text, weekday_text, matches = random_days(rng)
        text = f"{texts[0]} {texts[1]} {texts[2]} {day_text} {texts[3]} {weekday_text}"
        trigger = cron_trigger(text, "UTC")

        first = date(2027, 1, 1) + timedelta(rng.randrange(2000))
        days = [first + timedelta(n) for n in range(370)]
        midnights = [
            (day - date(1970, 1, 1)).days * DAY
            for day in days
            if day.month in months and matches(day)
        ]
        times = [(h * 3600 + m * 60 + s) * SECOND for h in hours for m in minutes for s in seconds]
        start = (first - date(1970, 1, 1)).days * DAY - 1
        assert trigger.count(start, start + 370 * DAY) == len(midnights) * len(times), text

        for position, midnight in enumerate(midnights[:-1][:5]):
            index = rng.choice((rng.randrange(len(times)), len(times) - 1))
            tick = midnight + times[index]
            is_last = index == len(times) - 1
            following = (
                midnights[position + 1] + times[0] if is_last else midnight + times[index + 1]
            )
            between = rng.randrange(tick, following)
            assert trigger.next_after(between) == following, text
            assert trigger.latest_through(between) == tick, text
            assert trigger.count(start, between) == position * len(times) + index + 1, text


def test_crons_with_different_times_never_share_their_words():
    rng, seen = random.Random(1), {}
    times = ["0", "5", "*", "0/2", "0/3", "0/7", "0/12", "1/2", "0-5", "0,5", "0,1"]
    for _ in range(3000):
        days = rng.choice(["* * ?", "* * ?", "1 * ?", "? * 1", "L * ?", "1W * ?", "* 1 ?"])
        text = " ".join([*rng.choices(times, k=3), days])
        trigger = cron_trigger(text, "UTC")
        assert seen.setdefault(trigger.words, trigger.pattern) == trigger.pattern, text


FIELD = st.lists(
    st.sampled_from([*"*?/-,#LW0123457", "31", "60", "MON", "sun", "DEC", "2030", "\u0663", "\0"]),
    min_size=1,
    max_size=3,
).map("".join)


@settings(max_examples=400)
@given(st.lists(st.sampled_from("**1?") | FIELD, min_size=5, max_size=7).map(" ".join) | st.text())
def test_any_text_is_a_working_cron_or_a_cron_error(text):
    try:
        cron = Cron(text)
    except CronError as error:
        assert str(error).endswith(".")
    else:
        tick = cron.next_after(START)
        assert cron.words[0].isupper()
        assert tick is None or to_millis(tick) > to_millis(START)
