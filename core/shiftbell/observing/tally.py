"""Counts and durations of records, in a form that adds up."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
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
        outcomes: dict[Outcome, int] = {}
        durations: dict[Millis, int] = {}
        total = longest = 0
        # Every record passes through this loop, so it calls nothing of ours.
        for record in records:
            outcomes[record.outcome] = outcomes.get(record.outcome, 0) + record.ticks
            if record.started_at is None:
                continue
            duration = record.ended_at - record.started_at
            if duration < 0:  # the clock stepped back during the run
                duration = 0
            elif duration > longest:
                longest = duration
            total += duration
            if (spare := duration.bit_length() - _BITS) > 0:
                duration = (duration >> spare << spare) + (1 << spare - 1)  # its bucket's middle
            durations[duration] = durations.get(duration, 0) + 1
        return cls(outcomes, durations, total, longest)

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
        """By nearest rank."""
        if not self.durations:
            return [None] * len(percents)
        durations = sorted(self.durations)
        ranks = list(accumulate(map(self.durations.__getitem__, durations)))
        places = [bisect_left(ranks, percent * ranks[-1] / 100) for percent in percents]
        return [min(durations[place], self.longest) for place in places]
