"""Takes items from the hub's work queue: invoked runs, queued ticks and reactions."""

from typing import TYPE_CHECKING

from shiftbell.records import Record
from shiftbell.times import SECOND, Millis
from shiftbell.wire.work import GiveBack, Item, Take, Work
from shiftbell_agent.assignments import Assignments
from shiftbell_agent.link import Link

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent

KIND = "work"
ENDPOINT_VARIABLE = "SHIFTBELL_ENDPOINT"
TRAVEL_TIME = 5 * SECOND  # for an invoked run, beyond what its caller waits


class Worker:
    def __init__(self, agent: Agent, link: Link, assignments: Assignments) -> None:
        self._agent = agent
        self._link = link
        self._assignments = assignments
        # Each is committed with its run's claim, and kept until the hub has the record.
        self._taken: set[str] = set()
        self._received = 0
        self._told: Take | None = None
        link.on_connect(self._start_afresh)
        link.on(Work, self._receive)
        agent.scheduler.on_change(self._speak_up)

    async def start(self) -> None:
        self._taken = set(await self._agent.store.load(KIND))

    async def run(self) -> None:
        """It only ever answers the link and the scheduler."""

    async def drain(self) -> None:
        """The scheduler sees its runs to their end."""

    def _start_afresh(self) -> None:
        self._received, self._told = 0, None

    def _receive(self, work: Work) -> None:
        self._received += len(work.items)
        for run_id in self._taken - work.held.keys():
            self._taken.remove(run_id)
            self._agent.store.put(KIND, run_id, None)
        for item in work.items:
            wanted = item.run_id not in self._taken and item.run_id not in work.cancelled
            if wanted and self._can_start(item, work.answers):
                self._start(item)
        for run_id in work.cancelled:
            self._agent.scheduler.cancel(run_id)
        untaken = {key: turn for key, turn in work.held.items() if key not in self._taken}
        if work.ask or untaken:
            self._send_take()
        if untaken:
            self._link.send(GiveBack(untaken))

    def _can_start(self, item: Item, offered_at: Millis) -> bool:
        scheduler = self._agent.scheduler
        if scheduler.stopping:
            return False
        if item.wait is not None:
            # Counted from this agent's own `Take`, so a stalled link starts nothing by surprise.
            return self._agent.clock.monotonic() - offered_at <= item.wait + TRAVEL_TIME
        return item.schedule in self._assignments.jobs and item.schedule not in scheduler.problems

    def _start(self, item: Item) -> None:
        self._taken.add(item.run_id)
        self._agent.store.put(KIND, item.run_id, b"taken")
        if job := self._assignments.jobs.get(item.schedule):
            env = {ENDPOINT_VARIABLE: item.endpoint} if item.endpoint else None
            self._agent.scheduler.run_now(
                job, item.cause, item.run_id, item.scheduled_at, item.stdin, env
            )
            return
        problem = self._assignments.problems.get(item.schedule, "It is no longer deployed here.")
        message, now = f"The command could not start. {problem}", self._agent.clock.now()
        self._agent.store.add(
            Record(
                item.run_id, item.schedule, item.version, item.cause, "not-started", message, now
            )
        )

    def _speak_up(self) -> None:
        """The hub does not ask a worker that it takes to be full, or unable."""
        if not (told := self._told):
            return
        seems_full = told.slots <= self._received - told.received
        if (seems_full and self._free_slots()) or not self._unable() >= told.unable:
            self._send_take()

    def _send_take(self) -> None:
        now = self._agent.clock.monotonic()
        self._told = Take(self._free_slots(), self._received, now, self._unable())
        self._link.send(self._told)

    def _free_slots(self) -> int:
        scheduler = self._agent.scheduler
        return 0 if scheduler.stopping else scheduler.free_slots

    def _unable(self) -> frozenset[str]:
        given = self._assignments
        troubled = self._agent.scheduler.problems
        return frozenset(name for name in troubled if name in given.jobs or name in given.problems)
