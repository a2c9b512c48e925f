"""The agent's life: open the store, start the parts, fire until told to stop, then drain."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Protocol

from shiftbell.clock import Clock
from shiftbell.errors import ShiftbellError
from shiftbell.systemd import Notifier
from shiftbell.times import SECOND
from shiftbell_agent.books import Ending
from shiftbell_agent.clocks import HEAD_START
from shiftbell_agent.options import AgentOptions, usable_slots
from shiftbell_agent.printer import Printer
from shiftbell_agent.scheduler import Scheduler
from shiftbell_agent.store import Store
from shiftbell_agent.veto import Veto

if TYPE_CHECKING:
    from shiftbell_agent.host_schedules import HostSchedules
    from shiftbell_agent.schedule_files import ScheduleFiles

__all__ = ["Agent", "AgentOptions", "Part"]

RESTART_PART_AFTER = 5 * SECOND
_TOLD_TWICE = Ending("interrupted", "The run was ended because the agent was told to stop.")


class Part(Protocol):
    async def start(self) -> None:
        """Called before the first tick."""

    async def run(self) -> None:
        """Cancelled at exit. A `ShiftbellError` ends the agent; after any other it runs again."""

    async def drain(self) -> None:
        """Called at shutdown, once runs have ended, for the last part first."""


class Agent:
    """`store` and `scheduler` exist from the time that `run` starts the parts."""

    store: Store
    scheduler: Scheduler

    def __init__(
        self, options: AgentOptions, clock: Clock | None = None, files: ScheduleFiles | None = None
    ) -> None:
        """`files` saves reading `options.schedules` again, for a caller that has checked them."""
        self.options = options
        self.clock = clock or Clock()
        self._head_start = 0 if clock else HEAD_START  # it waits on the real clock
        self.notifier = Notifier()
        self.printer = Printer(
            options.output, self.clock, options.name, json=options.json, lossless=options.once
        )
        self.parts: list[Part] = []
        self.ready = asyncio.Event()
        self._files = files
        self._host_schedules: HostSchedules | None = None
        self._stops = 0
        self._stirred = asyncio.Event()
        self._loops: list[asyncio.Task[None]] = []
        self._has_webhooks = False

    async def run(self) -> None:
        """Returns after `stop`. If cancelled, it kills its commands and records nothing."""
        self.store = await Store.open(self.options.state_dir, self.options.max_disk, self.clock)
        self.printer.start()
        try:
            self.store.on_notice(lambda notice: self.printer.warn(notice.message))
            async with asyncio.TaskGroup() as self._tasks:
                await self._start()
                await self._serve()
                await self._drain()
                for loop in self._loops:
                    loop.cancel()
        except* ShiftbellError as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.store.close()
            await self.printer.close()

    def stop(self) -> None:
        """The first call lets runs finish, the second ends them, and the third kills them."""
        self._stops += 1
        if self.ready.is_set():
            self._heed_stops()

    def reload(self) -> None:
        if self._host_schedules:
            self._host_schedules.reload()

    def part[P](self, kind: type[P]) -> P:
        return next(part for part in self.parts if isinstance(part, kind))

    async def _start(self) -> None:
        options = self.options
        veto = Veto(options.allow_commands, options.allow_env, options.allow_dirs)
        for command in veto.missing_commands():
            self.printer.warn(f"--allow-command names {command}, but there is no such program.")
        self.scheduler = scheduler = Scheduler(
            options.name,
            self.clock,
            self.store,
            self.printer,
            slots=usable_slots(options.slots),
            veto=veto,
            head_start=self._head_start,
            tasks=self._tasks,
            on_turn=self._on_turn,
        )
        scheduler.on_change(self._stirred.set)
        await scheduler.open()
        self._keep_running(scheduler.books.keep_committing())
        parts: list[Part] = []
        if options.schedules and not options.once:
            from shiftbell_agent.host_schedules import HostSchedules

            self._host_schedules = HostSchedules(self, self._files)
            parts.append(self._host_schedules)
        elif not options.once:
            scheduler.set_jobs("host", [])
        if options.hub:
            from shiftbell_agent import connected

            parts += connected.parts(self)
        self.parts += parts
        for part in parts:
            await part.start()
        await self._listen_for_webhooks()
        for part in parts:
            self._keep_running(self._keep_up(part))
        self._keep_running(scheduler.beat(min(SECOND, self.notifier.watchdog_period or SECOND)))
        if self._stops:
            self._heed_stops()
        self._keep_running(scheduler.timetable.run())
        self.notifier.ready()
        self.ready.set()

    async def _serve(self) -> None:
        while not self._stops or self.scheduler.running:
            await self._stirred.wait()
            self._stirred.clear()
            await self._listen_for_webhooks()

    async def _drain(self) -> None:
        await self.scheduler.books.commit_now()
        for part in reversed(self.parts):
            await part.drain()
        await self._serve()  # a part may have been asked for a run, which needs its record

    def _keep_running(self, loop: Coroutine[object, object, None]) -> None:
        self._loops.append(self._tasks.create_task(loop, eager_start=True))

    async def _keep_up(self, part: Part) -> None:
        """A fault in talking to the hub, say, must not stop schedules from firing."""
        while True:
            try:
                return await part.run()
            except ShiftbellError:
                raise
            except Exception:
                logging.exception("%s failed, and will start again.", type(part).__name__)
            await self.clock.sleep(RESTART_PART_AFTER)

    async def _listen_for_webhooks(self) -> None:
        """The listener and its HTTP server are loaded only once a schedule needs them."""
        if self._has_webhooks or not self.scheduler.has_webhooks:
            return
        from shiftbell_agent.webhooks import Webhooks

        self._has_webhooks = True
        self.parts.append(webhooks := Webhooks(self))
        await webhooks.start()
        self._keep_running(self._keep_up(webhooks))

    def _heed_stops(self) -> None:
        scheduler = self.scheduler
        if not scheduler.stopping:
            self.notifier.stopping()
            scheduler.stop()
            if self._stops == 1 and scheduler.running:
                self.printer.info("Stopping once the runs in flight end. Signal again to end them.")
        for run in scheduler.running.values():
            if self._stops > 1:
                run.halt(_TOLD_TWICE)
            if self._stops > 2 and run.process:
                run.process.kill()

    def _on_turn(self) -> None:
        """Fed from the scheduling loop itself, so that systemd notices if that hangs."""
        if self.notifier.watchdog_period:
            self.notifier.watchdog()
        scheduler = self.scheduler
        counts = {
            "schedules": scheduler.jobs,
            "running": scheduler.running,
            "problems": scheduler.problems,
        }
        self.notifier.status(", ".join(f"{word}: {len(items)}" for word, items in counts.items()))
