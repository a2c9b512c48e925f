"""Passing a schedule's ticks between the hub's queue and its agents, when `dispatch` changes.

Their clocks differ, so no moment can be the boundary. The side that stops gives up its ledger.
"""

from shiftbell.ledger import LONGEST_STEP_WAITED_OUT, MAX_RANGES, Ledger
from shiftbell.times import Millis

LONGEST_LAG = LONGEST_STEP_WAITED_OUT  # of an agent behind the hub, by its clock or its link


def merged(one: Ledger, other: Ledger) -> Ledger:
    """What either has settled is settled."""
    spans: list[tuple[Millis, Millis]] = []
    for first, last in sorted(one.claimed + other.claimed):
        if spans and first <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(last, spans[-1][1])
        else:
            spans.append((first, last))
    return Ledger(max(one.cursor, other.cursor), tuple(spans[-MAX_RANGES:]))


def taken_over(own: Ledger | None, handed: Ledger, now: Millis, *, was_worker: bool) -> Ledger:
    """An agent's ledger as it begins to fire. One that comes much later owes nothing."""
    is_owed = was_worker or now - handed.cursor <= LONGEST_LAG
    return merged(merged(own or handed, handed), Ledger(handed.cursor if is_owed else now))
