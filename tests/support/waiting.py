"""Waiting for a condition. The deadline is only there to end a test that has already failed."""

import asyncio
import inspect
import time

PATIENCE = 90


async def eventually(condition, patience=PATIENCE):
    """Return the first true result of `condition`, which may be async."""
    deadline, pause = time.monotonic() + patience, 0.005
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"Still {result!r} after {patience} s"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)
