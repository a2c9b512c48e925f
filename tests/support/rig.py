"""An agent in this process, on a manual clock, that runs real commands.

async with Rig(tmp_path / "agent") as rig:
    await rig.give(job("plant/tick", "echo hello", every=SECOND))
    await rig.advance(3 * SECOND)
    assert [record.outcome for record in rig.records()] == ["succeeded"] * 3
"""

import asyncio
import json
import os
from contextlib import suppress

from shiftbell.records import Notice, Record, unpack
from shiftbell.schedule import Schedule
from shiftbell_agent.agent import Agent, AgentOptions
from shiftbell_agent.job import Job
from shiftbell_agent.store import StoreView
from tests.support.clock import ManualClock
from tests.support.waiting import PATIENCE, eventually


def job(name, script="true", *, secrets=(), paused_until=None, needs_permit=False, **fields):
    """A job that runs a shell script, unless `command` says otherwise."""
    command = {} if "command" in fields else {"command": "/bin/sh", "args": ("-c", script)}
    return Job(Schedule(name=name, **command, **fields), secrets, paused_until, needs_permit)


def document(name, script="true", **spec):
    """The same as YAML, in the project `plant`."""
    command = {} if "command" in spec else {"command": "/bin/sh", "args": ["-c", script]}
    return (
        f"apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {{name: {name}, project: plant}}\n"
        f"spec: {json.dumps(spec | command)}\n"
    )


class Gate:
    """Holds a command at `script` until the test opens it. It stays open."""

    def __init__(self, path):
        self._path = path
        self._reached = path.with_suffix(".reached")
        self.script = f"echo $$ >> {self._reached}; until [ -e {path} ]; do sleep 0.02; done"

    @property
    def pids(self):
        return [int(x) for x in self._reached.read_text().split()] if self._reached.exists() else []

    async def reached(self, times=1):
        await eventually(lambda: len(self.pids) >= times)

    def open(self):
        self._path.touch()


class Rig:
    """Keyword arguments are those of `AgentOptions`."""

    def __init__(self, state_dir, clock=None, **options):
        self.state_dir = state_dir
        self.clock = clock or ManualClock()
        self.options = {"name": "line-1"} | options
        self.agent = self._task = None
        self._log = state_dir.with_name(f"{state_dir.name}.log")

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.crash()

    @property
    def scheduler(self):
        return self.agent.scheduler

    async def start(self):
        self._output = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        options = AgentOptions(state_dir=self.state_dir, **{"output": self._output} | self.options)
        self.agent = Agent(options, self.clock)
        self._task = asyncio.create_task(self.agent.run())
        await self._until(self.agent.ready.is_set)
        await self.settle(finish=False)

    async def stop(self):
        """As SIGTERM would."""
        self.agent.stop()
        await self.exited()

    async def exited(self):
        task, self._task = self._task, None
        try:
            async with asyncio.timeout(PATIENCE):
                await task
        finally:
            os.close(self._output)

    async def crash(self):
        """End the agent and its commands at once, leaving their claims with no record."""
        if self._task:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self.exited()

    async def give(self, *jobs, source="host", problems=None, finish=True):
        self.scheduler.set_jobs(source, jobs, problems)
        await self.settle(finish=finish)

    async def advance(self, span, *, finish=True):
        """Let time pass, stopping at each claim and each tick. See `settle` for `finish`."""
        end = self.clock.now() + span
        await self.settle(finish=finish)
        while (now := self.clock.now()) < end:
            self.clock.advance(min(self.scheduler.timetable.wake_at, end) - now)
            await self.settle(finish=finish)

    async def step(self, span, *, finish=True):
        """Set the wall clock, and have the agent notice."""
        self.clock.step(span)
        self.scheduler.timetable.nudge()
        await self.settle(finish=finish)

    async def settle(self, *, finish=True):
        """Wait until all is committed and only time can bring more.

        With `finish`, that includes the end of each command; turn it off while one is held.
        """
        calm_turns = 0

        def is_calm():
            # A moved clock takes a few turns of the event loop to reach those who wait on it.
            nonlocal calm_turns
            calm_turns = calm_turns + 1 if self._is_at_rest(finish) else 0
            return calm_turns > 12

        await self._until(is_calm, hurry=lambda: calm_turns)

    def records(self, schedule=None):
        return [item for item in self._items(schedule) if isinstance(item, Record)]

    def outcomes(self, schedule=None):
        return [record.outcome for record in self.records(schedule)]

    def notices(self):
        return [item for item in self._items(None) if isinstance(item, Notice)]

    def lines(self, stream="stdout", run_id=None):
        """What is stored of the runs' output."""
        with StoreView(self.state_dir) as view:
            chunks = [chunk for _, chunk in view.chunks() if run_id in (None, chunk.run_id)]
        pieces = [piece for chunk in chunks for piece in unpack(chunk.data)]
        text = b"".join(piece.text for piece in pieces if piece.stream == stream)
        return text.decode(errors="surrogateescape").split("\n")[:-1]

    async def printed(self):
        await self.agent.printer.flush()
        return self._log.read_text(errors="replace")

    def _items(self, schedule):
        with StoreView(self.state_dir) as view:
            return [item for _, item in view.records(schedule=schedule)]

    def _is_at_rest(self, finish):
        scheduler = self.scheduler
        wake_at = scheduler.timetable.wake_at
        if wake_at is None or wake_at <= self.clock.now() or not scheduler.books.at_rest:
            return False
        for run in scheduler.running.values():
            is_under_way = run.state == "running" and not (run.process and run.process.pid)
            if run.state in ("claimed", "ended") or is_under_way:
                return False
            if finish and run.state != "retrying":
                return False
        return True

    async def _until(self, condition, hurry=lambda: False):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                if self._task.done():
                    self._task.result()
                    raise AssertionError("The agent has stopped.")
                await asyncio.sleep(0 if hurry() else 0.001)
