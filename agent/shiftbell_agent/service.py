"""An agent as the whole of a process: its event loop, its signals and its standard streams."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress

import uvloop

from shiftbell.records import exit_code_of
from shiftbell_agent.agent import Agent
from shiftbell_agent.job import Job
from shiftbell_agent.printer import Level, Printer

_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
# Wrappers such as timeout(1) signal both the process and its group, and mean it once.
_SAME_SIGNAL_SECONDS = 0.03


def run_in_process[T](main: Callable[[], Coroutine[object, object, T]]) -> T:
    _fill_closed_streams()
    _keep_inherited_files_from_commands()
    if os.getpid() == 1:
        _leave_an_init_behind()
    gc.freeze()  # what is loaded stays, so no collection need walk it again
    return uvloop.run(main())


async def serve(agent: Agent) -> None:
    """Run the agent until a signal stops it."""
    loop = asyncio.get_running_loop()
    pending: list[asyncio.TimerHandle] = []

    def on_stop_signal() -> None:
        if not pending:
            pending.append(loop.call_later(_SAME_SIGNAL_SECONDS, stop))

    def stop() -> None:
        pending.clear()
        agent.stop()

    loop.add_signal_handler(signal.SIGTERM, on_stop_signal)
    loop.add_signal_handler(signal.SIGINT, on_stop_signal)
    loop.add_signal_handler(signal.SIGHUP, agent.reload)
    logging.basicConfig(handlers=[_ToPrinter(agent.printer, loop)], format="%(message)s")
    await agent.run()


async def run_once(agent: Agent, jobs: list[Job]) -> int:
    """Run the jobs one after another. Gives the exit code of the first that did not succeed."""
    codes = []

    async def run_each() -> None:
        await agent.ready.wait()
        for job in jobs:
            record = await agent.scheduler.run_now(job, "manual", source="host").ended
            codes.append(exit_code_of(record.outcome, record.exit_code))
        agent.stop()

    runs = asyncio.create_task(run_each())
    try:
        await serve(agent)
    finally:
        runs.cancel()
    return next(filter(None, codes), 0 if len(codes) == len(jobs) else 1)


class _ToPrinter(logging.Handler):
    """Writing to standard error directly would stall the loop if nobody reads it."""

    def __init__(self, printer: Printer, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._printer = printer
        self._loop = loop

    def emit(self, record: logging.LogRecord) -> None:
        levels: dict[int, Level] = {logging.INFO: "info", logging.WARNING: "warning"}
        if not self._loop.is_closed():
            level = levels.get(record.levelno, "error")
            self._loop.call_soon_threadsafe(self._printer.say, self.format(record), level)


def _fill_closed_streams() -> None:
    """Or the next file to be opened would take the number of standard output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _keep_inherited_files_from_commands() -> None:
    """The event loop passes them on, and one may be a token or a lock that was meant for us."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):  # the listing's own is closed by now
                os.set_inheritable(descriptor, False)


def _leave_an_init_behind() -> None:
    """Orphans go to process 1. If the agent reaped them, it could steal a command's exit code."""
    signals = {signal.SIGCHLD, *_FORWARDED}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    if (agent := os.fork()) == 0:
        os.setsid()  # or Ctrl-C would arrive twice
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        if (number := signal.sigwait(signals)) in _FORWARDED:
            os.kill(agent, number)
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == agent:
                code = os.waitstatus_to_exitcode(child[1])
                os._exit(code if code >= 0 else 128 - code)
