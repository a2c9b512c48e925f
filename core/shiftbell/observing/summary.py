"""What `status` needs to know about a schedule's past, kept up to date as records arrive."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from shiftbell.observing.tally import NO_RUN_KNOWN, counts_of, duration_of
from shiftbell.records import FAILURES, Outcome, Record
from shiftbell.times import Millis

RECENT = 20


class Summary(Struct, array_like=True, gc=False):
    """What counts as last goes by run time, so that a late backlog never hides what came since.

    A `place` is that time, made orderly in spite of bad clocks. New fields go last.
    """

    outcomes: dict[Outcome, int] = {}  # in ticks, since the first record
    runs: int = 0
    failures: int = 0
    last: Record | None = None
    last_agent: str = ""
    last_run: Record | None = None
    last_run_agent: str = ""
    last_run_place: Millis = 0
    last_success: Millis | None = None
    last_success_place: Millis = 0
    failing_agents: set[str] = set()  # those whose own last run failed
    recent_places: list[Millis] = []
    recent_outcomes: list[Outcome] = []
    recent_durations: list[Millis | None] = []

    def add(self, agent: str, records: Sequence[Record], now: Millis) -> None:
        """Take in an agent's next records, which are in the order that it made them."""
        outcomes = self.outcomes
        run = success = None
        for record in records:
            outcome = record.outcome
            outcomes[outcome] = outcomes.get(outcome, 0) + record.ticks
            if outcome == "succeeded":
                run = success = record
            elif outcome not in NO_RUN_KNOWN:
                run = record
        self.runs, self.failures, _ = counts_of(outcomes)
        floor = self.recent_places[-1] if agent == self.last_agent and self.last else 0

        def place(record: Record) -> Millis:
            # An agent's clock may say 2098 or 1970; its records still follow one another.
            return max(floor, min(record.ended_at, now))

        if run:
            if run.outcome in FAILURES:
                self.failing_agents.add(agent)
            else:
                self.failing_agents.discard(agent)
            if place(run) >= self.last_run_place:
                self.last_run, self.last_run_agent, self.last_run_place = run, agent, place(run)
        if success and place(success) >= self.last_success_place:
            self.last_success, self.last_success_place = success.ended_at, place(success)

        # An unknown record is left out, because the real one may yet replace it.
        known = [record for record in records[-RECENT:] if record.outcome != "unknown"]
        if not known:
            return
        places, outcomes_seen = self.recent_places, self.recent_outcomes
        durations = self.recent_durations
        newest = places[-1] if places else 0
        for record in known:
            floor = place(record)
            at = bisect_right(places, floor)
            places.insert(at, floor)
            outcomes_seen.insert(at, record.outcome)
            durations.insert(at, duration_of(record))
        if floor >= newest:
            self.last, self.last_agent = known[-1], agent
        del places[:-RECENT], outcomes_seen[:-RECENT], durations[:-RECENT]
