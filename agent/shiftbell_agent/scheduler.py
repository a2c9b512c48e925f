"""What the rest of the agent sees of scheduling: the jobs it holds, and the runs in flight."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from shiftbell import program
from shiftbell.clock import Clock
from shiftbell.errors import InvalidError
from shiftbell.ledger import Ledger, Permit, after_reboot
from shiftbell.records import Cause
from shiftbell.times import DAY, SECOND, Millis
from shiftbell.triggers import trigger_of
from shiftbell_agent import procfs
from shiftbell_agent.books import ENTRIES, HOST, PROBLEMS, Books, Ending, Entry
from shiftbell_agent.command import encoded
from shiftbell_agent.job import Job, Source
from shiftbell_agent.lane import Excuse, Lane, entry_for
from shiftbell_agent.masking import mask
from shiftbell_agent.printer import Printer, encodable
from shiftbell_agent.run import Host, Run
from shiftbell_agent.runner import Runner
from shiftbell_agent.store import Store
from shiftbell_agent.timetable import Timetable
from shiftbell_agent.veto import Veto

REMOVED_SCHEDULES_KEPT = 30 * DAY


class Scheduler:
    def __init__(
        self,
        name: str,
        clock: Clock,
        store: Store,
        printer: Printer,
        *,
        slots: int,
        veto: Veto,
        head_start: Millis,
        tasks: asyncio.TaskGroup,
        on_turn: Callable[[], None],
    ) -> None:
        self.jobs: dict[str, Job] = {}
        self.problems: dict[str, str] = {}
        """By schedule, or by file where no schedule could be read."""
        self.has_webhooks = False
        self.books = Books(store, clock, self._on_trouble)
        # Python would otherwise hold its output back until it exits.
        inherited = encoded({"PYTHONUNBUFFERED": "1"} | program.command_environment())
        spared = procfs.is_spared_when_memory_runs_out()
        self._host = Host(name, clock, self.books, printer, veto, inherited, spared, self._changed)
        self._runner = Runner(self._host, slots, tasks, self._on_idle)
        self.timetable = Timetable(self._host, self._runner, head_start, on_turn)
        self._lanes = self.timetable.lanes
        self._given_jobs: dict[Source, dict[str, Job]] = {"hub": {}, "host": {}}
        self._given_problems: dict[Source, dict[str, str]] = {"hub": {}, "host": {}}
        self._stored_problems: dict[str, str] = {}
        self._permits: dict[str, Permit] = {}
        self._listeners: list[Callable[[], object]] = []
        self._announcing = False

    async def open(self) -> None:
        """Pick up where the last agent on this store left off."""
        books, now = self.books, self._host.clock.now()
        before = await books.load(HOST, str)
        facts = {"boot": procfs.boot_id(), "name": self._host.name}
        self._host.env = before.get("env", "")
        rebooted = before.get("boot") != facts["boot"]
        for key, value in facts.items() - before.items():
            books.put(HOST, key, value)
        for name, entry in (await books.load(ENTRIES, Entry)).items():
            if entry.until is not None and now - entry.until > REMOVED_SCHEDULES_KEPT:
                books.put(ENTRIES, name, None)
                continue
            if (
                rebooted
                and entry.ledger
                and (ledger := after_reboot(entry.ledger, now)) != entry.ledger
            ):
                entry = replace(entry, ledger=ledger)
                books.put(ENTRIES, name, entry)
            self._lanes[name] = Lane(self._host, entry)
        self._stored_problems = await books.load(PROBLEMS, str)
        await self._runner.recover(rebooted=rebooted)
        books.commit()

    @property
    def env(self) -> str:
        """The environment that commands are told they run in."""
        return self._host.env

    @env.setter
    def env(self, name: str) -> None:
        if name != self._host.env:
            self._host.env = name
            self.books.put(HOST, "env", name)

    @property
    def running(self) -> Mapping[str, Run]:
        """By run ID, including those that wait for their turn or their next attempt."""
        return self._runner.running

    @property
    def free_slots(self) -> int:
        return max(0, self._runner.slots.size - len(self.running))

    @property
    def stopping(self) -> bool:
        return self._host.stopping

    def on_change(self, callback: Callable[[], object]) -> None:
        """Call back soon after `jobs`, `problems`, `running` or `stopping` has changed."""
        self._listeners.append(callback)

    def source_of(self, name: str) -> Source:
        return "host" if name in self._given_jobs["host"] else "hub"

    def is_refused(self, job: Job) -> bool:
        """Whether the host's veto forbids this one of `jobs`."""
        is_own = self.source_of(job.schedule.name) == "host"
        return not is_own and self._host.veto.refusal(job.schedule) is not None

    def set_jobs(
        self, source: Source, jobs: Iterable[Job], problems: Mapping[str, str] | None = None
    ) -> None:
        """Replace all that this source gave before. A name with only a problem is held idle."""
        given = self._given_jobs
        given[source], unusable = _sorted_out(jobs)
        self._given_problems[source] = {**(problems or {}), **unusable}
        self.jobs = given["hub"] | given["host"]
        self.has_webhooks = any(job.schedule.webhook for job in self.jobs.values())
        self._runner.resume(source, given[source], self._given_problems[source])
        now, excuse = self._host.clock.now(), self.timetable.excuse
        for name, lane in self._lanes.items():
            is_held = lane.job is not None or lane.entry.until is None
            if is_held and lane.entry.source == source and name not in self.jobs:
                self.timetable.give_back(name)
                if problem := self._given_problems[source].get(name):
                    lane.suspend(problem)
                else:
                    lane.close(now, excuse)
        for name, job in self.jobs.items():
            self._hold(name, job, now, excuse)
        self._gather_problems()

    def run_now(
        self,
        job: Job,
        cause: Cause,
        run_id: str | None = None,
        scheduled_at: Millis | None = None,
        stdin: bytes | None = None,
        env: dict[str, str] | None = None,
        *,
        source: Source = "hub",
    ) -> Run:
        """Claim and start a run outside the cron. It waits for a slot, but ignores `overlap`.

        The host's veto applies unless `source` says that the job is the host's own.
        """
        if run_id is not None and (known := self._runner.find(run_id, job)):
            return known
        run = self._runner.claim(job, source, cause, scheduled_at, run_id, stdin, env)
        self._runner.start(run)
        return run

    def cancel(self, run_id: str, message: str = "The run was cancelled.") -> bool:
        """Whether there was such a run."""
        if run := self.running.get(run_id):
            run.halt(Ending("cancelled", message))
        return run is not None

    def permit(self, name: str, permit: Permit | None) -> None:
        """Say which ticks of a job with `needs_permit` may be claimed here. None means none.

        A tick that is already claimed still runs.
        """
        if permit == self._permits.get(name):
            return
        lane = self._lanes.get(name)
        if permit:
            self._permits[name] = permit
        else:
            del self._permits[name]
        if lane and lane.job and lane.job.needs_permit:
            lane.allow(permit, self._host.clock.now(), self.timetable.excuse)
            self.timetable.replan(name)

    def give_up(self, name: str, after: Millis | None, through: Millis, reason: str) -> None:
        """Record every open tick in `after < tick <= through` as missed, for this reason."""
        if (lane := self._lanes.get(name)) and lane.entry.needs_permit:
            if lane.upcoming and lane.upcoming.tick >= through:
                return
            self.timetable.give_back(name)
            lane.give_up(after, through, reason)
            self.timetable.replan(name)

    def next_tick(self, name: str) -> Millis | None:
        """The next tick to start. It lies in the past while it waits for a permit."""
        lane = self._lanes.get(name)
        return lane.next_tick(self._host.clock.now()) if lane else None

    def ledger(self, name: str) -> Ledger | None:
        """With the claims that await their commit. It outlives its job."""
        lane = self._lanes.get(name)
        return lane.entry.ledger if lane else None

    def is_idle(self, name: str) -> bool:
        """Whether no run of this schedule is claimed, waiting or in flight."""
        lane = self._lanes.get(name)
        return not (lane and lane.upcoming) and not self._runner.is_busy(name)

    async def beat(self, period: Millis = SECOND) -> None:
        """Turn the loop even when nothing is due, so that it notices a step of the clock."""
        while True:
            await self._host.clock.sleep(period)
            self.timetable.nudge()

    def stop(self) -> None:
        """Start nothing more. Ticks from now on are accounted for at the next start."""
        self._runner.stop()
        self.timetable.give_back_all()
        for lane in self._lanes.values():
            if lane.job:
                lane.settle_pause(self._host.clock.now(), self.timetable.excuse)
        self._changed()

    def _hold(self, name: str, job: Job, now: Millis, excuse: Excuse) -> None:
        source = self.source_of(name)
        if name not in self._lanes:
            self._lanes[name] = Lane(self._host, replace(entry_for(job, source, now), until=now))
        lane = self._lanes[name]
        if lane.job != job or lane.entry.source != source:
            self.timetable.give_back(name)
            lane.take(job, source, self._permits.get(name), now, excuse)
            self.timetable.replan(name)

    def _gather_problems(self) -> None:
        problems = self._given_problems["hub"] | self._given_problems["host"]
        for name, job in self._given_jobs["hub"].items():
            if name in self._given_jobs["host"]:
                problems[name] = "This host has a schedule of its own by that name, which runs."
            elif refusal := self._host.veto.refusal(job.schedule):
                problems[name] = mask(f"Refused: {refusal}.", job.secrets)
        problems = {encodable(name): encodable(text) for name, text in problems.items()}
        for name in self._stored_problems.keys() | problems.keys():
            if problems.get(name) != self._stored_problems.get(name):
                self.books.put(PROBLEMS, name, problems.get(name))
                self.books.commit()
            if name in problems and problems[name] != self.problems.get(name):
                about = "" if name in problems[name] else f"{name}: "
                self._host.printer.error(about + problems[name])
        self._stored_problems = problems
        if trouble := self.books.trouble:
            problems = dict.fromkeys(self.jobs, f"No tick can be claimed. {trouble}") | problems
        self.problems = problems
        self._changed()

    def _on_trouble(self) -> None:
        if trouble := self.books.trouble:
            self._host.printer.error(f"{trouble} No command starts until claims can be stored.")
        else:
            self._host.printer.info("Claims can be stored again.")
            now = self._host.clock.now()
            self.timetable.excuse = Excuse("the agent could not store a claim", now)
        self._gather_problems()
        self.timetable.nudge()

    def _on_idle(self, name: str) -> None:
        lane = self._lanes.get(name)
        if lane and lane.job and lane.job.schedule.catch_up == "all":
            self.timetable.replan(name)

    def _changed(self) -> None:
        if not self._announcing:
            self._announcing = True
            asyncio.get_running_loop().call_soon(self._announce)

    def _announce(self) -> None:
        self._announcing = False
        for listener in self._listeners:
            listener()


def _sorted_out(jobs: Iterable[Job]) -> tuple[dict[str, Job], dict[str, str]]:
    """A newer hub may accept a cron or a time zone that this agent does not know."""
    usable, problems = {}, {}
    for job in jobs:
        try:
            trigger_of(job.schedule)
        except InvalidError as error:
            problems[job.schedule.name] = mask(str(error), job.secrets)
        else:
            usable[job.schedule.name] = job
    return usable, problems
