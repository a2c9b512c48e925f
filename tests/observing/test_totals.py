import math

from hypothesis import given
from hypothesis import strategies as st

from shiftbell.observing.summary import Summary
from shiftbell.observing.tally import Tally
from shiftbell.times import DAY
from tests.support.clock import START
from tests.support.outboxes import record

NOW = START + DAY


@given(st.lists(st.integers(0, 10**8), min_size=1), st.integers(0, 50))
def test_percentiles_are_within_two_percent_however_the_records_were_batched(durations, cut):
    records = [record(0, ended_at=START + duration) for duration in durations]
    tally = Tally.of(records[:cut])
    tally.add(Tally.of(records[cut:]))
    for percent, found in zip((50, 95, 99), tally.percentiles(50, 95, 99), strict=True):
        true = sorted(durations)[math.ceil(percent * len(durations) / 100) - 1]
        assert abs(found - true) <= 0.02 * true
    assert (tally.longest, tally.total) == (max(durations), sum(durations))


def test_a_late_backlog_does_not_hide_what_happened_since():
    summary = Summary()
    summary.add("line-1", [record(100), record(101, outcome="failed")], NOW)
    summary.add("line-2", [record(n) for n in range(50)], NOW)
    assert (summary.last.run_id, summary.last_run.run_id) == ("run-101", "run-101")
    assert summary.last_success == record(100).ended_at
    assert summary.recent_outcomes == ["succeeded"] * 19 + ["failed"]


def test_a_record_from_2098_or_1970_is_followed_by_the_next_one():
    summary = Summary()
    summary.add("line-1", [record(0, ended_at=4_040_000_000_000)], NOW)
    summary.add("line-1", [record(1, outcome="failed")], NOW)
    assert summary.last_run.run_id == "run-1"
    summary.add("line-1", [record(2, ended_at=5000, started_at=4000)], NOW)
    assert (summary.last_run.run_id, summary.last_success) == ("run-2", 5000)
