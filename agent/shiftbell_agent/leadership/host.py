"""What the rules of leading see of this agent's scheduler and store."""

import asyncio

import msgspec

from shiftbell.lead.seat import Seat
from shiftbell.ledger import Permit, Ticks
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.triggers import trigger_of
from shiftbell.wire.session import sendable
from shiftbell_agent.scheduler import Scheduler
from shiftbell_agent.store import Store, StoreError

RETRY_SECONDS = 1

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Seat).decode


class SchedulerHost:
    """Seats are kept by environment, whose terms have nothing to do with another's."""

    def __init__(self, scheduler: Scheduler, store: Store, env: str) -> None:
        self.env = env
        self.ledger = scheduler.ledger
        self.is_idle = scheduler.is_idle
        self._scheduler = scheduler
        self._store = store
        self._kind = f"seats:{env}"
        self._promised = self._kept = 0

    async def load(self) -> dict[str, Seat]:
        return {name: _decode(data) for name, data in (await self._store.load(self._kind)).items()}

    def save(self, schedule: str, seat: Seat, *, promise: bool) -> None:
        self._store.put(self._kind, schedule, _encode(seat))
        self._promised += promise

    async def keep_promises(self) -> None:
        """An agent that cannot commit stays silent, and so loses the lead to one that can."""
        if self._scheduler.books.trouble:
            self._promised += 1  # to speak at all is to promise that ticks can be claimed
        promised = self._promised
        while self._kept < promised:
            try:
                await self._store.commit()
                self._kept = max(self._kept, promised)
            except StoreError:
                await asyncio.sleep(RETRY_SECONDS)

    def ticks(self, schedule: str) -> Ticks | None:
        job = self._scheduler.jobs.get(schedule)
        return trigger_of(job.schedule) if job else None

    def refuses(self, schedule: str) -> bool:
        """As under `--allow-command`. A store that cannot commit is a problem of every schedule."""
        scheduler = self._scheduler
        has_problem = schedule in scheduler.jobs and schedule in scheduler.problems
        return has_problem and not scheduler.books.trouble

    def permit(self, schedule: str, permit: Permit | None) -> None:
        self._scheduler.permit(schedule, permit)

    def give_up(self, schedule: str, after: Millis | None, through: Millis, why: str) -> None:
        self._scheduler.give_up(schedule, after, through, why)

    def busy(self) -> dict[str, Millis]:
        busy: dict[str, Millis] = {}
        for run in self._scheduler.running.values():
            schedule = run.job.schedule
            if schedule.timeout is not None and run.started_at is not None:
                until = sendable(run.started_at + _longest_run(schedule, schedule.timeout))
                busy[schedule.name] = max(until, busy.get(schedule.name, until))
        return busy


def _longest_run(schedule: Schedule, timeout: Millis) -> Millis:
    return timeout + schedule.retries * (timeout + max(schedule.retry_delays, default=0))
