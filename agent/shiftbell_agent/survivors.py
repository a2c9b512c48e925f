"""Commands that outlived the agent that started them. Until they end they count as an overlap."""

import asyncio

from shiftbell.clock import Clock
from shiftbell_agent import procfs
from shiftbell_agent.books import Claim, Ending
from shiftbell_agent.command import RUN_ID_VARIABLE
from shiftbell_agent.process import end_group

_POLL_SECONDS = 0.2  # it is no child of this process, so nothing announces its end


class Survivor:
    def __init__(self, run_id: str, claim: Claim, process: procfs.ProcessInfo) -> None:
        self.id = run_id
        self.pid = process.pid
        self.over: asyncio.Future[None] = asyncio.Future()
        self._claim = claim
        self._process = process
        self._halted = False

    def halt(self, ending: Ending) -> None:
        self._halted = True

    async def watch(self, clock: Clock) -> None:
        """Wait for its end, and bring that about if it is replaced or runs out of time."""
        started = clock.now() if self._claim.started_at is None else self._claim.started_at
        timeout = self._claim.timeout
        killer = None
        try:
            while procfs.living_process(self.pid) == self._process:
                overdue = timeout is not None and clock.now() >= started + timeout
                if (overdue or self._halted) and not killer:
                    killer = asyncio.create_task(end_group(self.pid, clock))
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            if killer:
                killer.cancel()


def find_survivors(claims: dict[str, Claim]) -> dict[str, Survivor]:
    """Only meaningful when the host has not rebooted since the claims were made."""
    # A claim names its process only after a second, to spare short runs a commit.
    by_run_id = procfs.leaders_by_variable(RUN_ID_VARIABLE) if claims else {}
    survivors = {}
    for run_id, claim in claims.items():
        process = by_run_id.get(run_id)
        if claim.process:
            pid, started = claim.process
            process = procfs.living_process(pid)
            if process and process.started != started:
                continue
        if process and not claim.retry:
            survivors[run_id] = Survivor(run_id, claim, process)
    return survivors
