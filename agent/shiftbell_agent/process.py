"""One attempt of a run, as a child process that leads a group of its own."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shiftbell.clock import Clock
from shiftbell.records import Stream
from shiftbell.times import SECOND, Millis
from shiftbell_agent import procfs
from shiftbell_agent.books import Ending
from shiftbell_agent.clocks import block_until
from shiftbell_agent.command import CannotStartError, Command
from shiftbell_agent.diagnosis import likely_cause
from shiftbell_agent.other_user import OtherUsersChild
from shiftbell_agent.pipes import OutputPipe
from shiftbell_agent.transcript import Transcript

KILL_AFTER = 10 * SECOND
DRAIN_SECONDS = 0.5  # how long a background child may keep the pipes open
_GROUP_POLL_SECONDS = 0.05
_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


class _Exit(asyncio.SubprocessProtocol):
    """Unlike `Process.wait` of asyncio, this does not wait for whoever holds the pipes."""

    def __init__(self, exited: asyncio.Future[None]) -> None:
        self._exited = exited

    def process_exited(self) -> None:
        if not self._exited.done():
            self._exited.set_result(None)


class Process:
    def __init__(self, clock: Clock, not_before: Millis | None) -> None:
        self.pid: int | None = None
        self.started_at: Millis | None = None
        self._not_before = not_before
        self._clock = clock
        self._exited: asyncio.Future[None] = asyncio.Future()
        self._pipes: list[OutputPipe] = []
        self._ended_for: Ending | None = None
        self._killer: asyncio.Task[None] | None = None

    async def start(
        self,
        command: Command,
        stdin: bytes | None,
        secrets: tuple[str, ...],
        transcript: Transcript,
    ) -> None:
        """The child exists before this first yields, so that a burst starts back to back."""
        try:
            # The child's ends close at once, or a burst would need twice the descriptors.
            with ExitStack() as childs_ends:
                for stream in _STREAMS:
                    self._pipes.append(pipe := OutputPipe(stream, secrets, transcript, self._clock))
                    childs_ends.callback(os.close, pipe.write_end)
                spawn = self._spawn(command, childs_ends.enter_context(_as_file(stdin)))
                spawning = asyncio.create_task(spawn, eager_start=True)
            self._transport = await spawning
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self._ended_for = None
            raise CannotStartError(_explain(error, command)) from None
        finally:
            for pipe in self._pipes:
                pipe.listen()
        self.pid = self._transport.get_pid()
        if self._ended_for:
            self._begin_to_end()

    async def wait(self) -> Ending:
        try:
            await self._exited
            if self._killer:
                await self._wait_for_the_group(self._killer)
            if still_open := [pipe.closed for pipe in self._pipes if not pipe.closed.done()]:
                await asyncio.wait(still_open, timeout=DRAIN_SECONDS)
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            for pipe in self._pipes:
                pipe.close()
            self._transport.close()
        return self._ended_for or self._own_ending()

    def end(self, ending: Ending) -> None:
        """TERM to the whole group now, and KILL if it lingers."""
        if self._ended_for is None and not self._exited.done():
            self._ended_for = ending
            if self.pid:
                self._begin_to_end()

    def kill(self) -> None:
        if self.pid:
            procfs.signal_group(self.pid, signal.SIGKILL)

    async def _spawn(self, command: Command, input_file: int) -> asyncio.SubprocessTransport:
        stdout, stderr = (pipe.write_end for pipe in self._pipes)
        if self._not_before is not None:
            block_until(self._not_before)
        self.started_at = self._clock.now()
        protocol = _Exit(self._exited)
        if account := command.account:
            streams = input_file, stdout, stderr
            return OtherUsersChild(command, account, streams, protocol.process_exited)
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: protocol,
            *command.argv,
            stdin=input_file,
            stdout=stdout,
            stderr=stderr,
            env=command.env,
            cwd=command.cwd,
            start_new_session=True,
        )
        return transport

    def _begin_to_end(self) -> None:
        assert self.pid
        self._killer = asyncio.create_task(end_group(self.pid, self._clock), eager_start=True)

    async def _wait_for_the_group(self, killer: asyncio.Task[None]) -> None:
        assert self.pid
        while not killer.done() and procfs.group_lives(self.pid):
            await asyncio.sleep(_GROUP_POLL_SECONDS)
        killer.cancel()

    def _own_ending(self) -> Ending:
        code = self._transport.get_returncode()
        assert code is not None
        if code == 0:
            return Ending("succeeded", "The command exited with 0.", 0)
        said = f": {line}" if (line := self._pipes[1].last_line) else "."
        if code > 0:
            return Ending("failed", f"The command exited with {code}{said}", code)
        return Ending("failed", f"The command was ended by {_signal_name(-code)}{said}", 128 - code)


async def end_group(group: int, clock: Clock) -> None:
    procfs.signal_group(group, signal.SIGTERM)
    procfs.signal_group(group, signal.SIGCONT)  # a stopped process would not see it
    await clock.sleep(KILL_AFTER)
    procfs.signal_group(group, signal.SIGKILL)


@contextmanager
def _as_file(data: bytes | None) -> Iterator[int]:
    """Input as a nameless file: nothing has to be fed to a command that may never read."""
    if data is None:
        yield subprocess.DEVNULL
        return
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


def _explain(error: Exception, command: Command) -> str:
    program = command.argv[0]
    words = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
    path = os.fsdecode(command.env.get(b"PATH", os.defpath))
    cause = likely_cause(program, command.cwd, path)
    return f"{program}: {words}" + (f". {cause}" if cause else "")


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in signal.Signals else f"signal {number}"
