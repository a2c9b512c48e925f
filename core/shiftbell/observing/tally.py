"""Counts and durations of records, in a form that adds up."""

import struct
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
_PER_DOUBLING = 2 ** (_BITS - 1)
_COUNT = struct.Struct("<I")


def counts_of(outcomes: Mapping[Outcome, int]) -> tuple[int, int, int]:
    """Runs, the failures among them, and ticks that did not run."""
    runs = failures = not_run = 0
    for outcome, count in outcomes.items():
        if outcome in NOT_RUN:
            not_run += count
        elif outcome != "unknown":
            runs += count
            if outcome in FAILURES:
                failures += count
    return runs, failures, not_run


def duration_of(record: Record) -> Millis | None:
    return None if record.started_at is None else max(0, record.ended_at - record.started_at)


class Tally(Struct, array_like=True, gc=False):
    outcomes: dict[Outcome, int] = {}  # in ticks
    timed: int = 0  # how many runs have a duration
    total: Millis = 0
    longest: Millis = 0
    # A histogram of durations, from its first bucket in use. Read as one long number, the counts
    # of two histograms add up in a single addition.
    first_bucket: int = 0
    counts: bytes = b""

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        outcomes: dict[Outcome, int] = {}
        buckets: dict[int, int] = {}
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
            spare = duration.bit_length() - _BITS
            bucket = duration if spare <= 0 else spare * _PER_DOUBLING + (duration >> spare)
            buckets[bucket] = buckets.get(bucket, 0) + 1
        if not buckets:
            return cls(outcomes)
        first = min(buckets)
        counts = bytearray(_COUNT.size * (max(buckets) - first + 1))
        for bucket, count in buckets.items():
            _COUNT.pack_into(counts, _COUNT.size * (bucket - first), count)
        return cls(outcomes, sum(buckets.values()), total, longest, first, bytes(counts))

    def add(self, other: Tally) -> None:
        for outcome, count in other.outcomes.items():
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + count
        if self.timed and other.timed:
            low, high = (self, other) if self.first_bucket < other.first_bucket else (other, self)
            above = bytes(_COUNT.size * (high.first_bucket - low.first_bucket)) + high.counts
            both = int.from_bytes(low.counts, "little") + int.from_bytes(above, "little")
            self.counts = both.to_bytes(max(len(low.counts), len(above)), "little")
            self.first_bucket = low.first_bucket
        elif other.timed:
            self.first_bucket, self.counts = other.first_bucket, other.counts
        self.timed += other.timed
        self.total += other.total
        self.longest = max(self.longest, other.longest)

    @property
    def mean(self) -> Millis | None:
        return round(self.total / self.timed) if self.timed else None

    def percentiles(self, *percents: int) -> list[Millis | None]:
        """By nearest rank."""
        if not self.timed:
            return [None] * len(percents)
        ranks = list(accumulate(struct.unpack(f"<{len(self.counts) // _COUNT.size}I", self.counts)))
        places = [bisect_left(ranks, percent * self.timed / 100) for percent in percents]
        return [min(_middle_of(self.first_bucket + place), self.longest) for place in places]


def _middle_of(bucket: int) -> Millis:
    spare = bucket // _PER_DOUBLING - 1
    return bucket if spare <= 0 else (bucket - spare * _PER_DOUBLING << spare) + (1 << spare - 1)
