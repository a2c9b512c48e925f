"""Run policies. Each wraps a run, and none is known to the scheduling loop."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from shiftbell.clock import Clock
from shiftbell.records import Outcome
from shiftbell.times import Millis, format_time
from shiftbell.units import format_duration
from shiftbell_agent.books import Ending, Retry
from shiftbell_agent.run import TO_BE_CONTINUED, Run

type Attempt = Callable[[Run], Awaitable[Ending]]

MAX_QUEUED_RUNS = 10  # of one schedule, under `overlap: queue`
UNCLAIMED = Ending("not-started", "The command could not start: its claim could not be stored.")
_WORTH_RETRYING: frozenset[Outcome] = frozenset({"failed", "timed-out", "not-started"})
_ASKED_FOR_HERE = ("manual", "webhook")  # whoever asked will not be there after a restart


class InFlight(Protocol):
    """A run of this agent, or a command that outlived the agent before it."""

    @property
    def id(self) -> str: ...
    @property
    def over(self) -> asyncio.Future[None]: ...
    def halt(self, ending: Ending) -> None: ...


class Slots:
    """Room for so many commands at once, given out first come, first served."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._queue: deque[asyncio.Future[None]] = deque()

    async def hold(self, run: Run, attempt: Attempt) -> Ending:
        if self._free:
            self._free -= 1
        elif ending := await self._wait(run):
            return ending
        try:
            return await attempt(run)
        finally:
            self._release()

    async def _wait(self, run: Run) -> Ending | None:
        turn: asyncio.Future[None] = asyncio.Future()
        self._queue.append(turn)
        run.enter("waiting")
        run.say(f"Waiting for a slot: all {self.size} are in use.")
        ending = await run.unless_halted(turn)
        if ending and not turn.cancelled():
            self._release()
        return ending

    def _release(self) -> None:
        while self._queue:
            if not (turn := self._queue.popleft()).cancelled():
                turn.set_result(None)
                return
        self._free += 1


async def give_way(run: Run, earlier: Sequence[InFlight]) -> Ending | None:
    """Apply `overlap` to a tick that meets other runs. An ending means that it does not run."""
    match run.job.schedule.overlap:
        case "allow":
            return None
        case "skip":
            return Ending("skipped", f"Skipped: run {earlier[0].id} was still in flight.")
        case "queue" if len(earlier) > MAX_QUEUED_RUNS:
            return Ending("skipped", f"Skipped: {MAX_QUEUED_RUNS} runs were already queued.")
        case "queue":
            run.say(f"Queued behind run {earlier[-1].id}.")
        case "replace":
            for other in earlier:
                other.halt(Ending("cancelled", f"The run was replaced by run {run.id}."))
    run.enter("queued")
    return await run.unless_halted(asyncio.wait([other.over for other in earlier]))


def busy_elsewhere(until: Millis) -> Ending:
    return Ending(
        "skipped", f"Skipped: the last leader's run may be in flight until {format_time(until)}."
    )


def timed_out(timeout: Millis) -> Ending:
    return Ending(
        "timed-out", f"The command was ended by its timeout of {format_duration(timeout)}."
    )


async def with_timeout(run: Run, clock: Clock) -> Ending:
    timeout = run.job.schedule.timeout
    if timeout is None:
        return await run.attempt()

    async def end_in_time() -> None:
        await clock.sleep(timeout)
        if run.process:
            run.process.end(timed_out(timeout))

    timer = asyncio.create_task(end_in_time(), eager_start=True)
    try:
        return await run.attempt()
    finally:
        timer.cancel()


async def with_retries(run: Run, attempt: Attempt, clock: Clock) -> Ending:
    """Also takes up a run whose wait for its next attempt was cut by a restart."""
    while True:
        retry = run.claim.retry
        ending = await _wait_to_retry(run, retry, clock) if retry else None
        if ending is None:
            ending = await attempt(run)
            if _deserves_another_attempt(run, ending):
                await _plan_retry(run, ending, clock)
                continue
        if retry and ending is TO_BE_CONTINUED:
            if run.claim.trigger in _ASKED_FOR_HERE:
                return retry.after
            run.claim.retry = retry
        return ending


def _deserves_another_attempt(run: Run, ending: Ending) -> bool:
    has_retries = run.claim.attempts <= run.job.schedule.retries
    return has_retries and ending.outcome in _WORTH_RETRYING and not run.halted.done()


async def _plan_retry(run: Run, ending: Ending, clock: Clock) -> None:
    delay = _delay_before_next_attempt(run)
    attempt = f"Attempt {run.claim.attempts + 1} of {run.job.schedule.retries + 1}"
    run.say(ending.message, "warning")
    run.say(f"{attempt} follows in {format_duration(delay)}.")
    await run.transcript.flush()
    run.claim.process = None
    run.claim.retry = Retry(clock.now() + delay, ending, run.stdin, run.env)
    run.save()


async def _wait_to_retry(run: Run, retry: Retry, clock: Clock) -> Ending | None:
    run.enter("retrying")
    # Never longer than the delay itself, whatever the clock did during a restart.
    left = min(retry.at - clock.now(), _delay_before_next_attempt(run))
    wait = asyncio.create_task(clock.sleep(max(0, left)), eager_start=True)
    if ending := await run.unless_halted(wait):
        return ending
    # The next attempt is claimed like the first: after a crash it must not start again.
    run.enter("claimed")
    run.claim.retry = None
    if not await asyncio.shield(run.save()):
        return retry.after
    return None


def _delay_before_next_attempt(run: Run) -> Millis:
    delays = run.job.schedule.retry_delays or (0,)
    return delays[min(run.claim.attempts, len(delays)) - 1]
