"""Counts and durations of records, in a form that adds up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

from msgspec import Struct

from shiftbell.records import FAILURES, Outcome, Record
from shiftbell.times import Millis

NOT_RUN: frozenset[Outcome] = frozenset({"skipped", "missed"})
NO_RUN_KNOWN: frozenset[Outcome] = NOT_RUN | {"unknown"}

# A duration is kept to this many significant bits, so a percentile is within 2% of the truth.
_BITS = 6


def count_runs(outcomes: Mapping[Outcome, int]) -> int:
    return sum([count for outcome, count in outcomes.items() if outcome not in NO_RUN_KNOWN])


def count_failures(outcomes: Mapping[Outcome, int]) -> int:
    return sum([count for outcome, count in outcomes.items() if outcome in FAILURES])


def duration_of(record: Record) -> Millis | None:
    return None if record.started_at is None else max(0, record.ended_at - record.started_at)


def add_counts[K](counts: dict[K, int], more: Mapping[K, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count


class Tally(Struct, array_like=True, gc=False):
    outcomes: dict[Outcome, int] = {}  # in ticks
    durations: dict[Millis, int] = {}  # rounded
    total: Millis = 0
    longest: Millis = 0

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        tally = cls()
        outcomes, durations = tally.outcomes, tally.durations
        for record in records:
            outcomes[record.outcome] = outcomes.get(record.outcome, 0) + record.ticks
        exact = Counter([r.ended_at - r.started_at for r in records if r.started_at is not None])
        for duration, count in exact.items():
            duration = max(0, duration)  # the clock may have stepped back during the run
            rounded = _rounded(duration)
            durations[rounded] = durations.get(rounded, 0) + count
            tally.total += duration * count
            tally.longest = max(tally.longest, duration)
        return tally

    def add(self, other: Tally) -> None:
        add_counts(self.outcomes, other.outcomes)
        add_counts(self.durations, other.durations)
        self.total += other.total
        self.longest = max(self.longest, other.longest)

    @property
    def not_run(self) -> int:
        return sum([self.outcomes.get(outcome, 0) for outcome in NOT_RUN])

    @property
    def mean(self) -> Millis | None:
        return round(self.total / sum(self.durations.values())) if self.durations else None

    def percentiles(self, *percents: int) -> list[Millis | None]:
        """By nearest rank. The percents must rise."""
        runs = sum(self.durations.values())
        found: list[Millis | None] = []
        seen = 0
        for duration in sorted(self.durations):
            seen += self.durations[duration]
            while len(found) < len(percents) and seen * 100 >= percents[len(found)] * runs:
                found.append(min(duration, self.longest))
        return found or [None] * len(percents)


def _rounded(duration: Millis) -> Millis:
    """The middle of the bucket that a duration falls in."""
    spare = duration.bit_length() - _BITS
    return duration if spare <= 0 else (duration >> spare << spare) + (1 << spare - 1)
