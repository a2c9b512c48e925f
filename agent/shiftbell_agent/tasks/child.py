"""Where a task's process begins."""

import asyncio
import os
import sys

import msgspec

from shiftbell.errors import InvalidError, ShiftbellError
from shiftbell.schedule import Task
from shiftbell_agent.tasks.launch import TASK_VARIABLE


def main() -> None:
    try:
        asyncio.run(perform(_given_task()))
    except ShiftbellError as error:
        sys.exit(" ".join(str(error).splitlines()))  # the last line becomes the record's message


async def perform(task: Task) -> None:
    if task.kind == "route":
        from shiftbell_agent.tasks.route import run_route

        await run_route(task.spec)
    else:
        from shiftbell_agent.tasks.pipeline import run_pipeline

        await run_pipeline(task.spec)


def _given_task() -> Task:
    # Taken out of the environment, so that the programs of `exec:` steps do not see its secrets.
    text = os.environ.pop(TASK_VARIABLE, None)
    if text is None:
        raise InvalidError("Only an agent starts a task. Try `shiftbell run PATH --once`.")
    return msgspec.json.decode(os.fsencode(text), type=Task)
