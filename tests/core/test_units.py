from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell import units
from shiftbell.errors import InvalidError
from shiftbell.times import format_time

NOW = units.parse_time("2027-01-04T07:00:00Z", 0)


@pytest.mark.parametrize(
    ("text", "span"),
    [("1h30m", 5_400_000), ("1.5H", 5_400_000), (" 2 days", 172_800_000), ("250ms", 250), ("0", 0)],
)
def test_durations_read_as_people_type_them(text, span):
    assert units.parse_duration(text) == span


@pytest.mark.parametrize("text", ["", "30", "1h30", "-5s", "1,5h", "5 parsecs", "1mo", "99999999w"])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(InvalidError):
        units.parse_duration(text)


@given(st.integers(0, units.MAX_DURATION))
def test_a_formatted_duration_reads_back_exactly(span):
    assert units.parse_duration(units.format_duration(span)) == span


@pytest.mark.parametrize(
    ("text", "size", "shown"),
    [
        ("512MiB", 512 << 20, "512MiB"),
        ("1.5 gib", 3 << 29, "1.5GiB"),
        ("2MB", 2_000_000, "1.9MiB"),
        ("100", 100, "100B"),
    ],
)
def test_sizes_read_and_show(text, size, shown):
    assert (units.parse_size(text), units.format_size(size)) == (size, shown)


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2027-01-03 02:00", "2027-01-03T02:00:00Z"),
        ("2027-01-03t04:00:00.25+02:00", "2027-01-03T02:00:00.250Z"),
        ("2027-01-03", "2027-01-03T00:00:00Z"),
        ("2:00", "2027-01-04T02:00:00Z"),
        ("08:00 UTC", "2027-01-03T08:00:00Z"),
        ("24h", "2027-01-03T07:00:00Z"),
        ("5 minutes ago", "2027-01-04T06:55:00Z"),
        ("now", "2027-01-04T07:00:00Z"),
    ],
)
def test_times_are_utc_and_look_back(text, time):
    assert format_time(units.parse_time(text, NOW)) == time


@pytest.mark.parametrize("text", ["01/02/2027", "25:00", "0001-01-01", "tomorrow"])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(InvalidError):
        units.parse_time(text, NOW)


@given(st.text("0123456789.:-+ TZhmsdKiB\0\u0663\udc80", max_size=26))
def test_any_text_gives_a_value_within_limits_or_a_refusal(text):
    with suppress(InvalidError):
        assert 0 <= units.parse_duration(text) <= units.MAX_DURATION
    with suppress(InvalidError):
        assert 0 <= units.parse_size(text) <= units.MAX_SIZE
    with suppress(InvalidError):
        assert format_time(units.parse_time(text, NOW)).endswith("Z")
