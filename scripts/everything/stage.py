"""A filled hub of one size, two real agents, and the stopwatches."""

import asyncio
import contextlib
import os
import random
import shlex
import signal
import subprocess
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from bench_queries import ENV, fill
from benching import Site, cpu_seconds, eventually
from shiftbell.schedule import Schedule

NEVER = "0 0 0 1 1 ? 2099"
QUICK, SLOW = "live/quick", "live/slow"
PATIENCE = 120


class Size(NamedTuple):
    name: str
    schedules: int
    agents: int
    records: int
    database = None

    def __str__(self):
        return (
            f"{self.name}: {self.schedules:,} schedules, {self.agents:,} agents, "
            f"{self.records:,} records"
        )


SIZES = Size("small", 5, 5, 100), Size("usual", 200, 20, 10_000), Size("large", 2000, 200, 100_000)


class Sample(NamedTuple):
    cpu: float
    peak_mib: float = 0
    silence: float = 0


class Stage(Site):
    def __init__(self, folder, size, seed, postgres):
        folder.mkdir(parents=True)
        super().__init__(folder)
        self.size, self.random, self.postgres = size, random.Random(seed), postgres
        self.samples, self.routes = defaultdict(list), set()
        self.agents = []

    async def open_hub(self):
        if self.hub:
            return
        await fill(self.folder / "hub", self.size, self.random)
        await self.start_hub()
        await self.client.apply(self.live_schedules("first"), deploy_to=ENV)
        for name in ("one", "two"):
            self.agents.append(await self.start_agent(name, "--label", "live=yes", env=ENV))
        await eventually(self.leader)

    def live_schedules(self, description):
        shared = {"cron": NEVER, "requirements": {"live": "yes"}, "description": description}
        return [
            Schedule(name=QUICK, command="true", **shared),
            Schedule(name=SLOW, command="sleep", args=("60",), overlap="allow", **shared),
        ]

    async def leader(self):
        [placement] = await self.client.placements(ENV, QUICK)
        return placement.leader

    async def follower(self):
        return "two" if await eventually(self.leader) == "one" else "one"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def _hub_cpu(self):
        return cpu_seconds(self.hub) if self.hub and self.hub.process.poll() is None else 0

    def note(self, name, *figures):
        self.samples[name].append(Sample(*figures))

    async def time(self, name, awaitable):
        """Time something that this process asks of the hub."""
        before = time.process_time() + self._hub_cpu()
        answer = await awaitable
        self.note(name, time.process_time() + self._hub_cpu() - before)
        return answer

    async def command(self, name, arguments="", *, until=None, codes=(0,), env=None, stdin=""):
        """Time `shiftbell NAME ARGUMENTS`. One that stays up gets Ctrl-C once it prints `until`."""
        # A child's peak memory starts at its parent's, so a small parent must do the measuring.
        report = self.folder / "peak"
        argv = ["time", "-qf%M", "-o", report, self.program, *shlex.split(f"{name} {arguments}")]
        hub_cpu = self._hub_cpu()
        code, cpu, silence, output = await asyncio.to_thread(
            _on_a_terminal, argv, self.folder, self.env | (env or {}), stdin, until
        )
        assert until in output if until else code in codes, f"{name}: {code}\n{output[-2000:]}"
        cpu += self._hub_cpu() - hub_cpu
        self.note(f"shiftbell {name}", cpu, int(report.read_text()) / 1024, silence)


def _on_a_terminal(argv, folder, env, stdin, until):
    ours, theirs = os.openpty()
    env |= {"TERM": "xterm", "COLUMNS": "160"}
    streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen(argv, cwd=folder, env=env, start_new_session=True, **streams)
    os.close(theirs)
    with process.stdin:
        process.stdin.write(stdin.encode())
    watchdog = threading.Timer(PATIENCE, os.killpg, (process.pid, signal.SIGKILL))
    watchdog.start()
    output, silence, last = bytearray(), 0, time.monotonic()
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(65536):  # its end is an OSError
            silence, last = max(silence, time.monotonic() - last), time.monotonic()
            output += piece
            if until and until.encode() in output[-len(piece) - len(until) :]:
                os.killpg(process.pid, signal.SIGINT)
                until = None
    silence = max(silence, time.monotonic() - last)
    watchdog.cancel()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    return process.returncode, cpu, silence, output.decode(errors="replace")
