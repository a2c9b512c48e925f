"""Printing what a run prints, as it comes."""

from contextlib import aclosing
from itertools import groupby
from typing import TYPE_CHECKING

from shiftbell.api.observing import Logs, RunRecord
from shiftbell.errors import UnavailableError
from shiftbell_cli.asking import tell_of_outage
from shiftbell_cli.commands.logs import line_printer
from shiftbell_cli.printing import say, warn

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


async def follow_run(hub: HubClient, run_id: str, env: str, as_json: bool) -> RunRecord:
    """The command's own streams stay apart. Shiftbell's lines go to standard error."""
    last = None
    async with aclosing(hub.follow(Logs(run_id=run_id, env=env), tell_of_outage)) as batches:
        async for lines in batches:
            last = lines[-1].line
            if as_json:
                line_printer(as_json)(lines)
                continue
            for is_output, some in groupby(lines, lambda line: line.stream == "stdout"):
                (say if is_output else warn)("\n".join(line.line for line in some))
    record = (await hub.get_run(run_id=run_id, env=env)).record
    if record is None:
        raise UnavailableError("The hub stopped before the run had ended.")
    if not as_json and last != record.message:
        warn(record.message)
    return record
