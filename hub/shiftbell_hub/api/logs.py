"""Lines: a schedule's, a run's, and a page of a run's by number."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from time import monotonic

from shiftbell.api.observing import GetRun, Line, LinePage, Logs, NumberedLine, Run, RunLines
from shiftbell.errors import NotFoundError
from shiftbell.observing.views import LineFilter, millis
from shiftbell.wording import quoted
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import serves
from shiftbell_hub.environments import environments_in
from shiftbell_hub.history import chunks
from shiftbell_hub.history.chunks import Page, StoredChunk
from shiftbell_hub.history.usage import last_seq
from shiftbell_hub.hub import Hub
from shiftbell_hub.observing.scope import environments_with
from shiftbell_hub.store.transaction import Tx

# Records overtake lines, and a full disk may drop lines, so the last ones may never come.
WAIT_FOR_LINES_SECONDS = 15
MOST_LINES_SEARCHED = 2_000_000  # for one page
_LINES_PER_BATCH = 10_000

# Pages of chunks start short, for a quick first answer, and grow while they stay light.
_FIRST_PAGE, _LONGEST_PAGE = 32, 1024
_LIGHT_PAGE_BYTES = 2**20

type Pager = Callable[[Tx, Page], list[StoredChunk]]


@serves(Logs)
async def logs(hub: Hub, caller: Caller, request: Logs) -> AsyncGenerator[list[Line]]:
    envs = await hub.db.read(_environments, request)
    topics = [f"logs:{env}" for env in envs] + [f"events:{env}" for env in envs if request.run_id]
    seen, last_run, deadline = request.after, None, None
    with hub.bus.watch(*topics) as changes:
        while True:
            through, run = await hub.db.read(_standing, request)
            if seen is None and request.last:
                yield await _last_lines(hub, envs, request, through, request.last)
            else:
                async for group in _groups(hub, _pager(envs, request, seen, through)):
                    if lines := await asyncio.to_thread(_lines, group, envs, request):
                        yield lines
            if not request.follow:
                return
            if run and run.record:
                if run != last_run:
                    deadline = monotonic() + WAIT_FOR_LINES_SECONDS
                if not run.lines_to_come or (deadline and monotonic() >= deadline):
                    return
            seen, last_run = through, run
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline and deadline - monotonic()):
                    await changes.wait()


@serves(GetRun)
async def get_run(hub: Hub, caller: Caller, request: GetRun) -> Run:
    return await hub.db.read(_require_run, request.run_id, request.env)


@serves(RunLines)
async def run_lines(hub: Hub, caller: Caller, request: RunLines) -> LinePage:
    run = await hub.db.read(_require_run, request.run_id, request.env)
    start = request.start
    if start is None:
        start = 1 if request.query else run.lines - request.limit + 1
    first = await hub.db.read(chunks.seq_of_line, run.run_id, start)
    wanted = LineFilter(request.query)

    def pager(tx: Tx, page: Page) -> list[StoredChunk]:
        return chunks.of_run(tx, run.run_id, range(first, sys.maxsize), page)

    def numbered(group: list[StoredChunk]) -> list[NumberedLine]:
        own = [each.chunk for each in group if each.env == run.env]
        return [line for chunk in own for line in wanted.numbered_lines(chunk, start)]

    lines: list[NumberedLine] = []
    reached = run.lines
    async with aclosing(_groups(hub, pager)) as groups:
        async for group in groups:
            lines += await asyncio.to_thread(numbered, group)
            searched = group[-1].chunk.first_line + group[-1].chunk.lines
            if len(lines) >= request.limit:
                del lines[request.limit :]
                reached = lines[-1].number
                break
            if searched - start >= MOST_LINES_SEARCHED:
                reached = searched
                break
    return LinePage(lines, run.lines, reached + 1 if reached < run.lines else None)


def _environments(tx: Tx, request: Logs) -> list[str]:
    """What is followed may be yet to come, so it need not be known."""
    if request.run_id and not request.follow:
        return [_require_run(tx, request.run_id, request.env).env]
    if request.schedule and not request.follow:
        return environments_with(tx, request.env, request.schedule)
    return environments_in(tx, request.env)


def _require_run(tx: Tx, run_id: str, env: str | None) -> Run:
    if run := chunks.find_run(tx, run_id, env):
        return run
    raise NotFoundError(
        f"The hub has no record or line of a run {quoted(run_id)}. Its agent may be yet to report."
    )


def _standing(tx: Tx, request: Logs) -> tuple[int, Run | None]:
    followed = request.run_id if request.follow else None
    through = last_seq(tx) if request.before is None else min(last_seq(tx), request.before - 1)
    return through, chunks.find_run(tx, followed, request.env) if followed else None


def _pager(envs: list[str], request: Logs, seen: int | None, through: int) -> Pager:
    """A schedule's past goes by time, and all else by arrival."""

    def pager(tx: Tx, page: Page) -> list[StoredChunk]:
        seqs = range((seen or 0) + 1, through + 1)
        if request.run_id:
            return chunks.of_run(tx, request.run_id, seqs, page)
        if seen is None and request.schedule:
            return chunks.by_time(tx, envs, request, through, page)
        return chunks.by_arrival(tx, envs, request, seqs, page)

    return pager


async def _groups(
    hub: Hub, pager: Pager, backwards: bool = False
) -> AsyncGenerator[list[StoredChunk]]:
    """Chunks in groups that are small enough to unpack at once."""
    page = Page(None, _FIRST_PAGE, backwards)
    while found := await hub.db.read(pager, page):
        group, lines, weight = [], 0, 0
        for each in found:
            group.append(each)
            lines += each.chunk.lines
            weight += len(each.chunk.data)
            if lines >= _LINES_PER_BATCH or each is found[-1]:
                yield group
                group, lines = [], 0
        if len(found) < page.size:
            return
        size = min(page.size * 2, _LONGEST_PAGE) if weight < _LIGHT_PAGE_BYTES else _FIRST_PAGE
        page = Page(found[-1], size, backwards)


def _lines(group: list[StoredChunk], envs: list[str], request: Logs) -> list[Line]:
    wanted = LineFilter(request.query, millis(request.since), millis(request.until))
    lines: list[Line] = []
    for each in group:
        if each.env in envs:
            lines += wanted.lines(each.chunk, each.agent, each.seq)
    return lines


async def _last_lines(
    hub: Hub, envs: list[str], request: Logs, through: int, count: int
) -> list[Line]:
    lines: list[Line] = []
    async with aclosing(
        _groups(hub, _pager(envs, request, None, through), backwards=True)
    ) as groups:
        async for group in groups:
            lines[:0] = await asyncio.to_thread(_lines, group[::-1], envs, request)
            if len(lines) >= count:
                break
    return lines[-count:]
