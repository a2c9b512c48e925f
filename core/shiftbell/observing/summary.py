"""What `status` needs to know about a schedule's past, kept up to date as records arrive."""

from collections.abc import Sequence
from operator import itemgetter

from msgspec import Struct

from shiftbell.observing.tally import NO_RUN_KNOWN, count_failures, count_runs, duration_of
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
        for record in records:
            outcomes[record.outcome] = outcomes.get(record.outcome, 0) + record.ticks
        self.runs, self.failures = count_runs(outcomes), count_failures(outcomes)
        floor = self.recent_places[-1] if agent == self.last_agent and self.last else 0

        def place(record: Record) -> Millis:
            # An agent's clock may say 2098 or 1970; its records still follow one another.
            return max(floor, min(record.ended_at, now))

        newest_first = records[::-1]
        if run := next((r for r in newest_first if r.outcome not in NO_RUN_KNOWN), None):
            if run.outcome in FAILURES:
                self.failing_agents.add(agent)
            else:
                self.failing_agents.discard(agent)
            if place(run) >= self.last_run_place:
                self.last_run, self.last_run_agent, self.last_run_place = run, agent, place(run)
        success = next((r for r in newest_first if r.outcome == "succeeded"), None)
        if success and place(success) >= self.last_success_place:
            self.last_success, self.last_success_place = success.ended_at, place(success)

        # An unknown record is left out, because the real one may yet replace it.
        known = [record for record in records[-RECENT:] if record.outcome != "unknown"]
        if not known:
            return
        recent = list(
            zip(self.recent_places, self.recent_outcomes, self.recent_durations, strict=True)
        )
        newest = recent[-1][0] if recent else 0
        for record in known:
            floor = place(record)
            recent.append((floor, record.outcome, duration_of(record)))
        if floor >= newest:
            self.last, self.last_agent = known[-1], agent
        recent = sorted(recent, key=itemgetter(0))[-RECENT:]
        self.recent_places, self.recent_outcomes, self.recent_durations = (
            [mark[0] for mark in recent],
            [mark[1] for mark in recent],
            [mark[2] for mark in recent],
        )
