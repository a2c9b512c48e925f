"""One run: its record, its attempts and a page of its lines."""

import re
from contextlib import aclosing
from typing import NamedTuple

from aiohttp import web
from sqlalchemy import select

from shiftbell.api.observing import GetRun, LinePage, Logs, NumberedLine, Run, RunLines
from shiftbell.errors import NotFoundError, ShiftbellError
from shiftbell.observing.views import moment
from shiftbell.times import HOUR, Millis
from shiftbell_hub.endpoints import feed
from shiftbell_hub.http import while_valid
from shiftbell_hub.links.agents import Running, agent_named, runs_in
from shiftbell_hub.pages.rendering import HEADERS
from shiftbell_hub.pages.visit import View, Visit
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.work import invocations

LINES_A_PAGE = 500
LONGEST_LINE_SHOWN = 2000
# Attempts are found by searching the lines, which for more than this would hold the page up.
MOST_LINES_FOR_ATTEMPTS = 100_000
MOST_ATTEMPTS_LISTED = 10

# What the agent says between two attempts. A command's own output is never on the system stream.
_RETRY_WORDS = " follows in "
_RETRY = re.compile(rf"Attempt ([0-9]+) of [0-9]+{_RETRY_WORDS}\S+")
_MOST_CANDIDATES = 10_000


class Attempt(NamedTuple):
    """One that failed and was followed by another."""

    number: int
    first_line: int
    ending: NumberedLine


async def run(visit: Visit) -> View:
    run_id, query = visit.request.match_info["run_id"], visit.text("q")
    start = visit.number("start") or None
    in_flight, unheard = await visit.hub.db.read(_under_way, run_id, visit.caller.env)
    try:
        found = await visit.ask(GetRun(run_id))
    except NotFoundError:
        if unheard is None:
            raise
        found, lines = unheard, LinePage([], 0, None)
    else:
        lines = await visit.ask(RunLines(run_id, None, start, LINES_A_PAGE, query or None))
    attempts = found.record.attempts if found.record else in_flight.attempt if in_flight else 1
    facts = {
        "run": found,
        "record": found.record,
        "started_at": moment(in_flight.started_at) if in_flight else None,
        "silent_since": moment(await visit.hub.db.read(_silent_since, found)),
        "attempts": attempts,
        "earlier_attempts": await _earlier_attempts(visit, found) if attempts > 1 else [],
        "retry_words": _RETRY_WORDS,
        "lines": lines,
        "start": start,
        "query": query,
        "lines_a_page": LINES_A_PAGE,
        "longest_line": LONGEST_LINE_SHOWN,
    }
    return View("run", f"Run of {found.schedule}", found.env, facts)


def _under_way(tx: Tx, run_id: str, env: str | None) -> tuple[Running | None, Run | None]:
    """What is known of a run that may have left no line and no record yet."""
    for each in runs_in(tx, env, run_id=run_id):
        return each, _without_lines(run_id, each.schedule, each.env, each.agent)
    invoked = tx.execute(select(invocations).where(invocations.c.run_id == run_id)).first()
    # An older one may be a run whose record has since been removed.
    if invoked and invoked.agent and invoked.time > tx.now - HOUR and env in (None, invoked.env):
        return None, _without_lines(run_id, invoked.schedule, invoked.env, invoked.agent)
    return None, None


def _without_lines(run_id: str, schedule: str, env: str, agent: str) -> Run:
    return Run(run_id=run_id, schedule=schedule, env=env, agent=agent, record=None, lines=0)


def _silent_since(tx: Tx, found: Run) -> Millis | None:
    agent = None if found.record else agent_named(tx, found.env, found.agent)
    return agent.last_contact if agent and not agent.connected else None


async def _earlier_attempts(visit: Visit, found: Run) -> list[Attempt]:
    """The agent says how an attempt ended, and on the next line that another follows."""
    if not 0 < found.lines <= MOST_LINES_FOR_ATTEMPTS:
        return []
    candidates = await visit.ask(RunLines(found.run_id, None, 1, _MOST_CANDIDATES, _RETRY_WORDS))
    retries = [
        (line, int(said[1]) - 1)
        for line in candidates.lines
        if line.stream == "system" and (said := _RETRY.fullmatch(line.line))
    ]
    attempts, first = [], 1
    for retry, number in retries[:MOST_ATTEMPTS_LISTED]:
        before = await visit.ask(RunLines(found.run_id, start=max(1, retry.number - 1), limit=1))
        attempts.append(Attempt(number, first, before.lines[0] if before.lines else retry))
        first = retry.number + 1
    return attempts


async def download(visit: Visit) -> web.StreamResponse:
    found = await visit.ask(GetRun(visit.request.match_info["run_id"]))
    name = re.sub(r"[^A-Za-z0-9._-]", "-", f"{found.schedule}-{found.run_id}")
    response = web.StreamResponse(headers=HEADERS)
    response.content_type, response.charset = "text/plain", "utf-8"
    response.headers["Content-Disposition"] = f'attachment; filename="{name}.log"'
    await response.prepare(visit.request)

    async def send() -> None:
        async with aclosing(feed(visit.hub, visit.caller, Logs(run_id=found.run_id))) as batches:
            async for lines in batches:
                await response.write("".join([f"{each.line}\n" for each in lines]).encode())

    try:
        await while_valid(visit.hub, visit.caller, send())
    except ShiftbellError:
        # Too late for a status. Cutting the link tells the browser that the file is not whole.
        if transport := visit.request.transport:
            transport.abort()
    return response
