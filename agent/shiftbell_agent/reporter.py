"""Telling the hub what the agent holds and what it is running, when that changes."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shiftbell.schedule import Schedule, Task
from shiftbell.wire.session import Holding, Holdings, RunInFlight, RunsInFlight, sendable
from shiftbell_agent.job import Job, version_of
from shiftbell_agent.link import Link

if TYPE_CHECKING:
    from shiftbell_agent.scheduler import Scheduler

# Real seconds.
BETWEEN_REPORTS = 0.25
SHORTEST_RUN_REPORTED = 1.0  # a shorter one is told by its record alone


class Reporter:
    def __init__(self, scheduler: Scheduler, link: Link) -> None:
        self._scheduler = scheduler
        self._link = link
        self._changed = asyncio.Event()
        self._seen: tuple[dict[str, Job], dict[str, str]] | None = None
        self._holdings: dict[str, Holding] = {}
        self._runs: tuple[RunInFlight, ...] = ()
        self._first_seen: dict[str, float] = {}
        scheduler.on_change(self._changed.set)
        link.on_connect(self._start_afresh)

    async def start(self) -> None:
        self._scheduler.env = self._link.env or ""

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            self._report()
            await asyncio.sleep(BETWEEN_REPORTS)

    async def drain(self) -> None:
        self._report()

    def _start_afresh(self) -> None:
        self._scheduler.env = self._link.env or ""
        self._seen, self._runs = None, ()
        self._report()

    def _report(self) -> None:
        if self._link.connected:
            self._report_holdings()
            self._report_runs()

    def _report_holdings(self) -> None:
        jobs, problems = self._scheduler.jobs, self._scheduler.problems
        if self._seen == (jobs, problems):
            return
        holdings = {name: self._holding(name) for name in jobs.keys() | problems.keys()}
        told = {} if self._seen is None else self._holdings
        changes = {
            name: holdings.get(name)
            for name in holdings.keys() | told.keys()
            if holdings.get(name) != told.get(name)
        }
        if changes or self._seen is None:
            self._link.send(Holdings(complete=self._seen is None, schedules=changes))
        self._seen, self._holdings = (dict(jobs), dict(problems)), holdings

    def _holding(self, name: str) -> Holding:
        job, problem = self._scheduler.jobs.get(name), self._scheduler.problems.get(name)
        if job is None:
            return Holding(problem=problem)
        is_own = self._scheduler.source_of(name) == "host"
        return Holding(version_of(job.schedule), _shown(job.schedule) if is_own else None, problem)

    def _report_runs(self) -> None:
        now, running = monotonic(), self._scheduler.running
        self._first_seen = {run_id: self._first_seen.get(run_id, now) for run_id in running}
        runs = tuple(
            RunInFlight(
                run.id,
                run.claim.schedule,
                run.scheduled_at and sendable(run.scheduled_at),
                run.started_at and sendable(run.started_at),
                run.claim.attempts,
            )
            for run in running.values()
            if now - self._first_seen[run.id] >= SHORTEST_RUN_REPORTED
        )
        if runs != self._runs:
            self._runs = runs
            self._link.send(RunsInFlight(runs))
        if len(runs) < len(running):
            self._changed.set()


def _shown(schedule: Schedule) -> Schedule:
    """Without the parts where a host's own document is likely to hold a password."""
    return replace(
        schedule,
        env=dict.fromkeys(schedule.env, "***"),
        stdin=None,
        variable_defaults={},
        task=schedule.task and Task(schedule.task.kind, {}),
        webhook=schedule.webhook and replace(schedule.webhook, signature_secret=None),
    )
