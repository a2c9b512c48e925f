"""The program of an `exec:` step. Its standard error goes straight to the run's lines."""

import asyncio
from contextlib import closing, suppress

from shiftbell import program
from shiftbell.errors import ShiftbellError, TooLargeError
from shiftbell.forms.route_spec import Exec
from shiftbell.times import SECOND
from shiftbell_agent.tasks.limits import MAX_BODY_BYTES, MAX_BODY_WORDS

_DRAIN_SECONDS = 1  # a background child may hold the pipe for ever


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.data = bytearray()
        self.over = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.data += data
        if len(self.data) > MAX_BODY_BYTES:
            self.over.set()
            self.drained.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.over.set()


async def run_program(step: Exec, given: bytes) -> tuple[bytes, int]:
    """Its standard output and exit code."""
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            step.exec,
            *step.args,
            stderr=None,
            cwd=step.working_dir,
            env=program.command_environment(),
        )
    except (OSError, ValueError) as error:
        raise ShiftbellError(f"exec:{step.exec} could not start: {error}") from None
    with closing(process):  # which kills it, if it still runs
        stdin = process.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        stdin.write(given)
        stdin.close()
        try:
            await asyncio.wait_for(output.over.wait(), step.timeout and step.timeout / SECOND)
        except TimeoutError:
            raise ShiftbellError(f"exec:{step.exec} ran longer than {step.timeout} ms.") from None
        with suppress(TimeoutError):
            await asyncio.wait_for(output.drained.wait(), _DRAIN_SECONDS)
        code = process.get_returncode()
    if code is None or len(output.data) > MAX_BODY_BYTES:
        raise TooLargeError(f"exec:{step.exec} printed more than {MAX_BODY_WORDS}.")
    return bytes(output.data), code
