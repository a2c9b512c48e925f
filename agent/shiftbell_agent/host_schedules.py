"""Gives the scheduler the host's own schedules, and again whenever their files change."""

import asyncio
import time
from typing import TYPE_CHECKING

from shiftbell.times import SECOND
from shiftbell.triggers import describe
from shiftbell_agent.host_versions import HostVersions
from shiftbell_agent.job import Job
from shiftbell_agent.schedule_files import ScheduleFiles

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent

LOOK_EVERY = SECOND
MOST_SCHEDULES_NAMED = 20
_STILL_SECONDS = 0.2  # half of a file can be valid, so wait until nothing is writing
_REST_PER_SECOND_OF_LOOKING = 200  # so that thousands of files cost half a percent of a core


class HostSchedules:
    def __init__(self, agent: Agent, files: ScheduleFiles | None) -> None:
        self._agent = agent
        self._files = files or ScheduleFiles(agent.options.schedules, agent.options.variables)
        self._versions = HostVersions(agent.scheduler.books)
        self._asked = asyncio.Event()
        self._held: dict[str, Job] = {}

    def reload(self) -> None:
        self._asked.set()

    async def start(self) -> None:
        if not self._files.is_read:
            self._files.read()
            for warning in self._files.warnings():
                self._agent.printer.warn(warning)
        await self._versions.load(self._agent.scheduler.timetable.lanes)
        self._hand_over()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            turn = asyncio.Lock()
            tasks.create_task(self._follow_changes(turn), eager_start=True)
            tasks.create_task(self._follow_requests(turn), eager_start=True)

    async def drain(self) -> None:
        pass

    async def _follow_changes(self, turn: asyncio.Lock) -> None:
        rest = LOOK_EVERY
        while True:
            await self._agent.clock.sleep(rest)
            async with turn:
                seconds, changed = await asyncio.to_thread(self._look)
                if changed:
                    self._hand_over()
            rest = max(LOOK_EVERY, int(seconds * _REST_PER_SECOND_OF_LOOKING) * SECOND)

    async def _follow_requests(self, turn: asyncio.Lock) -> None:
        while await self._asked.wait():
            self._asked.clear()
            async with turn:
                await asyncio.to_thread(self._files.read, everything=True)
                self._agent.printer.info("Read the schedules again.")
                self._hand_over()

    def _look(self) -> tuple[float, bool]:
        """Read what has changed. Also says how much processor time it took to find out."""
        began = time.thread_time()
        stamps = self._files.stamps()
        seconds = time.thread_time() - began
        if self._files.is_current(stamps):
            return seconds, False
        time.sleep(_STILL_SECONDS)
        if self._files.stamps() != stamps:
            return seconds, False
        self._files.read()
        return seconds, True

    def _hand_over(self) -> None:
        jobs = {job.schedule.name: self._versions.numbered(job) for job in self._files.jobs}
        problems = {
            name: "`after` needs a hub. Apply and deploy this schedule there."
            for name, job in jobs.items()
            if job.schedule.after
        }
        self._agent.scheduler.set_jobs("host", jobs.values(), problems | self._files.problems)
        self._report(jobs)
        self._held = jobs

    def _report(self, jobs: dict[str, Job]) -> None:
        say = self._agent.printer.info
        changed = [job.schedule for name, job in jobs.items() if self._held.get(name) != job]
        gone = self._held.keys() - jobs.keys()
        if len(changed) + len(gone) > MOST_SCHEDULES_NAMED:
            say(f"Loaded {len(changed):,} schedules and removed {len(gone):,}.")
            return
        for schedule in changed:
            say(f"Loaded {schedule.name}: {describe(schedule, schedule)}.")
        for name in sorted(gone):
            say(f"Removed {name}.")
