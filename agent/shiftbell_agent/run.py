"""One run, from its claim to its record."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from shiftbell.clock import Clock
from shiftbell.ledger import is_clock_set
from shiftbell.records import FAILURES, Piece, Record
from shiftbell.times import Millis, format_time
from shiftbell_agent import procfs
from shiftbell_agent.books import CLAIMS, Books, Claim, Ending
from shiftbell_agent.clocks import block_until
from shiftbell_agent.command import RUN_ID_VARIABLE, CannotStartError, Command, build_command
from shiftbell_agent.job import Job
from shiftbell_agent.masking import mask
from shiftbell_agent.printer import Level, Printer, encodable
from shiftbell_agent.process import Process
from shiftbell_agent.transcript import Transcript
from shiftbell_agent.veto import Veto

type State = Literal["claimed", "queued", "waiting", "running", "retrying", "ended"]

NEVER_STARTED = Ending("skipped", "Skipped: the agent stopped before this run's turn.")
TO_BE_CONTINUED = Ending("interrupted", "The agent stopped between two attempts.")

# How long lines gather before they are stored. Somebody is watching an invoked run.
_FLUSH_SECONDS = 1.0
_WATCHED_FLUSH_SECONDS = 0.1


@dataclass
class Host:
    """What all runs on this agent share."""

    name: str
    clock: Clock
    books: Books
    printer: Printer
    veto: Veto
    inherited: dict[bytes, bytes]
    spared: bool  # by the kernel, when memory runs out
    on_change: Callable[[], None]
    env: str = ""
    stopping: bool = False


class Run:
    """`queued` is behind a run of the same schedule, `waiting` is for a slot."""

    claimed: asyncio.Future[bool]
    """Whether the claim was committed. If not, the command does not start."""

    def __init__(
        self,
        host: Host,
        run_id: str,
        job: Job,
        claim: Claim,
        stdin: bytes | None = None,
        env: dict[str, str] | None = None,
    ) -> None:
        self.id = run_id
        self.job = job
        self.claim = claim
        self.stdin = stdin
        self.env = env or {}
        self._asked_at = claim.started_at or host.clock.now()  # in place of a tick
        self.state: State = "claimed"
        self.ended: asyncio.Future[Record] = asyncio.Future()
        self.over: asyncio.Future[None] = asyncio.Future()  # `ended` also waits for the commit
        self.halted: asyncio.Future[Ending] = asyncio.Future()
        self.process: Process | None = None
        self.not_before: Millis | None = None  # set when it was given a head start
        self._host = host
        self._command: Command | None = None
        self._flush_timer: asyncio.TimerHandle | None = None
        self.transcript = Transcript(
            run_id, claim.schedule, claim.lines, host.books.store, host.printer, self.save
        )

    @property
    def scheduled_at(self) -> Millis | None:
        return self.claim.scheduled_at

    @property
    def started_at(self) -> Millis | None:
        return self.claim.started_at

    def enter(self, state: State) -> None:
        self.state = state
        self._host.on_change()
        if self._host.stopping:
            self.wind_down()

    def wind_down(self) -> None:
        """The agent is stopping: a command that runs may finish, but none starts."""
        if self.state not in ("running", "ended"):
            self.halt(TO_BE_CONTINUED if self.claim.attempts else NEVER_STARTED)

    def save(self) -> asyncio.Future[bool]:
        self.claim.lines = self.transcript.lines
        self._host.books.put(CLAIMS, self.id, self.claim)
        return self._host.books.commit()

    def prepare(self) -> None:
        """Do ahead of the tick all that need not wait for it."""
        with suppress(CannotStartError):  # the attempt will meet it again, and report it
            self._command = self._build_command()

    async def attempt(self) -> Ending:
        """Start the command once, and wait for it."""
        if self.halted.done():
            return self.halted.result()
        self.enter("running")
        prepared, self._command = self._command, None
        self.claim.attempts += 1
        try:
            return await self._run_process(prepared or self._build_command())
        except CannotStartError as error:
            words = mask(str(error), self.job.secrets).removesuffix(".")
            return Ending("not-started", f"The command could not start: {encodable(words)}.")
        finally:
            if self._flush_timer:
                self._flush_timer.cancel()
            self.process = self._flush_timer = None

    def halt(self, ending: Ending) -> None:
        """End the run, whatever it is doing or waiting for."""
        if not self.halted.done():
            self.halted.set_result(ending)
            if self.process:
                self.process.end(ending)

    async def unless_halted(self, wait: Awaitable[object]) -> Ending | None:
        waiting = asyncio.ensure_future(wait)
        either: list[asyncio.Future[Any]] = [waiting, self.halted]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        return self.halted.result() if self.halted.done() else None

    def announce_end(self, record: Record, _commit: object) -> None:
        if not self.ended.done():
            self.ended.set_result(record)

    def say(self, text: str, level: Level = "info") -> None:
        line = text.encode(errors="backslashreplace") + b"\n"
        self.transcript.add(Piece(self._host.clock.now(), "system", line), level)

    async def conclude(self, ending: Ending) -> Record:
        """Write the last line, and stage the record in place of the claim."""
        if self.not_before is not None:
            block_until(self.not_before)
        now = self._host.clock.now()
        self.state = "ended"
        self.say(ending.message, _level_of(ending))
        await self.transcript.close()
        claim, books = self.claim, self._host.books
        record = Record(
            self.id,
            claim.schedule,
            claim.version,
            claim.trigger,
            ending.outcome,
            encodable(ending.message),
            now,
            claim.scheduled_at,
            claim.started_at,
            ending.exit_code,
            claim.attempts,
            clock_synced=is_clock_set(now if claim.started_at is None else claim.started_at),
            lines=self.transcript.lines,
        )
        books.store.add(record)
        books.put(CLAIMS, self.id, None)
        return record

    def _build_command(self) -> Command:
        try:
            return self._vetted_command()
        except (OSError, ValueError) as error:  # such as text that no process can be given
            raise CannotStartError(str(error)) from None

    def _vetted_command(self) -> Command:
        host, claim = self._host, self.claim
        if claim.source == "hub" and (refusal := host.veto.refusal(self.job.schedule, self.env)):
            raise CannotStartError(refusal)
        scheduled_at = self._asked_at if claim.scheduled_at is None else claim.scheduled_at
        variables = self.env | {
            RUN_ID_VARIABLE: self.id,
            "SHIFTBELL_SCHEDULE": claim.schedule,
            "SHIFTBELL_SCHEDULED_AT": format_time(scheduled_at),
            "SHIFTBELL_ATTEMPT": str(max(1, claim.attempts)),
            "SHIFTBELL_AGENT": host.name,
            "SHIFTBELL_ENV": host.env,
        }
        return build_command(self.job.schedule, host.inherited, variables)

    async def _run_process(self, command: Command) -> Ending:
        stdin = self.stdin
        if stdin is None and self.job.schedule.stdin is not None:
            stdin = self.job.schedule.stdin.encode()
        process = self.process = Process(self._host.clock, self.not_before)
        await process.start(command, stdin, self.job.secrets, self.transcript)
        self.not_before = None
        assert process.pid
        if self.claim.started_at is None:
            self.claim.started_at = process.started_at
            self._host.on_change()
        if self._host.spared:
            procfs.stop_sparing(process.pid)
        self._flush_later(process.pid)
        return await process.wait()

    def _flush_later(self, pid: int) -> None:
        delay = _WATCHED_FLUSH_SECONDS if self.claim.trigger == "invoke" else _FLUSH_SECONDS
        self._flush_timer = asyncio.get_running_loop().call_later(delay, self._flush, pid)

    def _flush(self, pid: int) -> None:
        """A short run never gets here, and so costs two commits: its claim and its record."""
        if self.claim.process is None and (process := procfs.living_process(pid)):
            self.claim.process = pid, process.started
            self.save()
        self.transcript.flush_soon()
        self._flush_later(pid)


def _level_of(ending: Ending) -> Level:
    if ending.outcome in FAILURES:
        return "error"
    return "info" if ending.outcome == "succeeded" else "warning"
