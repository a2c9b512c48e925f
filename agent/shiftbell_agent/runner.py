"""The runs in flight: takes each from its claim, through the policies, to its record."""

import asyncio
import uuid
from collections.abc import Callable, Collection, Coroutine, Mapping
from functools import partial

from shiftbell.records import Cause, Record
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell_agent import policies
from shiftbell_agent.books import ANSWERED, CLAIMS, Claim, Ending
from shiftbell_agent.job import Job, Source, version_of
from shiftbell_agent.policies import InFlight, Slots
from shiftbell_agent.run import TO_BE_CONTINUED, Host, Run
from shiftbell_agent.survivors import Survivor, find_survivors

MAX_REMEMBERED_RUNS = 2048  # whose caller chose the ID, and may ask again

_LOST = "The agent stopped unexpectedly, so how this run ended is not known."


class Runner:
    def __init__(
        self, host: Host, slots: int, tasks: asyncio.TaskGroup, on_idle: Callable[[str], None]
    ) -> None:
        self.running: dict[str, Run] = {}
        self.slots = Slots(slots)
        self._attempt = partial(
            self.slots.hold, attempt=partial(policies.with_timeout, clock=host.clock)
        )
        self._host = host
        self._tasks = tasks
        self._on_idle = on_idle
        self._in_flight: dict[str, list[InFlight]] = {}
        self._watchers: list[asyncio.Task[None]] = []
        self._between_attempts: dict[str, Claim] = {}
        self._answered: dict[str, Record] = {}

    async def recover(self, *, rebooted: bool) -> None:
        """Account for every claim that the last agent on this store left behind."""
        books = self._host.books
        answered = await books.load(ANSWERED, Record)
        self._answered = dict(sorted(answered.items(), key=lambda item: item[1].ended_at))
        claims = await books.load(CLAIMS, Claim)
        survivors = {} if rebooted else find_survivors(claims)
        for run_id, claim in sorted(claims.items(), key=lambda item: item[1].scheduled_at or 0):
            if claim.retry:
                self._between_attempts[run_id] = claim
                continue
            message = _LOST
            if survivor := survivors.get(run_id):
                message += f" It is still running, as process {survivor.pid}."
                self._in_flight.setdefault(claim.schedule, []).append(survivor)
                self._watchers.append(self._begin(self._watch(survivor, claim.schedule)))
            await self._conclude(self._orphan(run_id, claim), Ending("interrupted", message))

    def resume(self, source: Source, jobs: Mapping[str, Job], expected: Collection[str]) -> None:
        """Take up runs that awaited a retry. They need their job, as secrets are not stored."""
        for run_id, claim in list(self._between_attempts.items()):
            job = jobs.get(claim.schedule)
            if claim.source != source or (job is None and claim.schedule in expected):
                continue
            del self._between_attempts[run_id]
            assert claim.retry
            if job:
                run = Run(self._host, run_id, job, claim, claim.retry.stdin, claim.retry.env)
                run.claimed = run.save()
                self.start(run)
            else:
                self._begin(self._conclude(self._orphan(run_id, claim), claim.retry.after))

    def claim(
        self,
        job: Job,
        source: Source,
        cause: Cause,
        scheduled_at: Millis | None,
        run_id: str | None = None,
        stdin: bytes | None = None,
        env: dict[str, str] | None = None,
    ) -> Run:
        schedule = job.schedule
        claim = Claim(schedule.name, version_of(schedule), source, cause, scheduled_at)
        claim.timeout, claim.named_by_caller = schedule.timeout, run_id is not None
        run = Run(self._host, run_id or str(uuid.uuid7()), job, claim, stdin, env)
        run.claimed = run.save()
        run.prepare()
        return run

    def withdraw(self, run: Run) -> None:
        """Take back a claim whose command has not started."""
        self._host.books.put(CLAIMS, run.id, None)

    def start(self, run: Run, *, is_tick: bool = False) -> None:
        """Unless a policy holds the run back, its command has started when this returns."""
        self.running[run.id] = run
        in_flight = self._in_flight.setdefault(run.claim.schedule, [])
        earlier = in_flight.copy() if is_tick else []
        in_flight.append(run)
        run.enter("claimed")
        self._begin(self._carry_out(run, earlier))

    def find(self, run_id: str, job: Job) -> Run | None:
        """The run with this ID, if it is in flight or ended lately."""
        if run := self.running.get(run_id):
            return run
        if not (record := self._answered.get(run_id)):
            return None
        claim = Claim(record.schedule, record.version, "hub", record.trigger, record.scheduled_at)
        run = Run(self._host, run_id, job, claim)
        run.state, run.claimed = "ended", asyncio.Future()
        run.claimed.set_result(True)
        run.ended.set_result(record)
        return run

    def is_busy(self, schedule: str) -> bool:
        return schedule in self._in_flight

    def stop(self) -> None:
        """Start nothing more. Commands that are running go on."""
        self._host.stopping = True
        for watcher in self._watchers:
            watcher.cancel()
        for run in self.running.values():
            run.wind_down()

    def _begin(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work, eager_start=True)

    async def _carry_out(self, run: Run, earlier: list[InFlight]) -> None:
        ending = await self._apply_policies(run, earlier)
        if ending is TO_BE_CONTINUED:
            run.save()
            run.ended.cancel()
        else:
            await self._conclude(run, ending)
        del self.running[run.id]
        self._leave(run.claim.schedule, run)

    async def _apply_policies(self, run: Run, earlier: list[InFlight]) -> Ending:
        # Others share that commit, so it must not be cancelled along with this run.
        if not await asyncio.shield(run.claimed):
            return policies.UNCLAIMED
        if run.halted.done() and not run.claim.retry:
            return run.halted.result()
        if earlier and (ending := await policies.give_way(run, earlier)):
            return ending
        return await policies.with_retries(run, self._attempt, self._host.clock)

    async def _conclude(self, run: Run, ending: Ending) -> None:
        record = await run.conclude(ending)
        books = self._host.books
        if run.claim.named_by_caller:
            self._answered[run.id] = record
            books.put(ANSWERED, run.id, record)
            if len(self._answered) > MAX_REMEMBERED_RUNS:
                oldest = next(iter(self._answered))
                del self._answered[oldest]
                books.put(ANSWERED, oldest, None)
        books.commit().add_done_callback(partial(run.announce_end, record))

    async def _watch(self, survivor: Survivor, schedule: str) -> None:
        try:
            await survivor.watch(self._host.clock)
        finally:
            self._leave(schedule, survivor)

    def _leave(self, schedule: str, gone: InFlight) -> None:
        gone.over.set_result(None)
        self._in_flight[schedule].remove(gone)
        if not self._in_flight[schedule]:
            del self._in_flight[schedule]
            self._on_idle(schedule)
        self._host.on_change()

    def _orphan(self, run_id: str, claim: Claim) -> Run:
        """A run whose job is not at hand, and which needs only its record."""
        return Run(self._host, run_id, Job(Schedule(name=claim.schedule)), claim)
