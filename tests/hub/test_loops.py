import asyncio

from shiftbell.errors import UnavailableError
from shiftbell_hub.server import _keep_running


async def test_a_loop_whose_task_meets_a_full_disk_says_so_without_a_traceback(caplog):
    failures = [UnavailableError("The disk is full.")]

    async def write():
        if failures:
            raise failures.pop()

    async def tidy(hub):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(write())

    await _keep_running(tidy, None)

    [entry] = caplog.records
    assert (entry.getMessage(), entry.exc_info) == ("tidy failed: The disk is full.", None)
