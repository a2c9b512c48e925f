"""Lanes for schedules and agents: their ticks, changes of leader, and stretches out of touch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Row, select

from shiftbell.api.timeline import AgentLane, Lanes, LeaderChange, ScheduleLane, Silence, Timeline
from shiftbell.observing.views import moment
from shiftbell.records import FAILURES
from shiftbell.times import Millis, to_datetime, to_millis
from shiftbell.triggers import trigger_of
from shiftbell_hub.deploy.deployments import catalog, deployed_at_time
from shiftbell_hub.history import records
from shiftbell_hub.links.agents import Agent, agents_in, holdings_in
from shiftbell_hub.observing.tick_counts import Marks, Window
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents as agent_rows
from shiftbell_hub.tables.agents import holdings
from shiftbell_hub.tables.history import events, summaries

MOST_EVENTS = 2000  # of each family; the newest are kept
MOST_RECORDS_OF_A_CELL = 1000


def lanes(tx: Tx, request: Timeline) -> Lanes:
    env, window = request.env, Window(to_millis(request.since), request.step, request.cells)
    agents = agents_in(tx, env)
    everything = _names(tx, request, agents)
    names = everything[request.offset : request.offset + request.limit]
    holders = _holders(tx, names, agents)
    if request.agent:
        agents = [agent for agent in agents if agent.name == request.agent]
    elif request.query or names != everything:
        involved = {agent.name for each in holders.values() for agent in each}
        agents = [agent for agent in agents if agent.name in involved]
    if len(agents) > request.limit:
        agents.sort(key=lambda agent: agent.connected)
    shown = agents[: request.limit]

    marks = Marks(tx, env, names, window)
    changes = _leader_changes(tx, env, names, window)
    silences = _silences(tx, env, shown, window)
    return Lanes(
        schedules=[
            ScheduleLane(
                schedule=name,
                marks=marks.of_schedule(name),
                step=marks.step_of(name),
                leader_changes=changes[name],
                unreported_since=moment(_all_silent_since(holders[name], window)),
            )
            for name in names
        ],
        total_schedules=len(everything),
        agents=[
            AgentLane(
                agent=agent.name,
                connected=agent.connected,
                backlog=agent.backlog,
                silences=silences[agent.name],
                marks=marks.of_agent(agent.name),
            )
            for agent in shown
        ],
        total_agents=len(agents),
        by_agent=not marks.coarse,
    )


def telling_time(tx: Tx, env: str, name: str, start: Millis, end: Millis) -> Millis:
    """The tick that someone who points at this stretch means: the worst, or one with no record."""
    found = records.between(tx, env, name, start, end - 1, MOST_RECORDS_OF_A_CELL)
    ticked = [each.record for each in found if each.record.scheduled_at is not None]
    if ticked:
        worst = max(
            ticked, key=lambda each: (each.outcome in FAILURES, each.outcome != "succeeded")
        )
        if worst.scheduled_at is not None and worst.scheduled_at >= start:
            return worst.scheduled_at
    then = deployed_at_time(tx, env, name, end - 1)
    own = (held.own for held in holdings_in(tx, env, name, own_only=True))
    schedule = then.resolved if then else next(own, None)
    trigger = trigger_of(schedule) if schedule else None
    tick = trigger.next_after(start - 1) if trigger else None
    return tick if tick is not None and tick < end else start


def history_begins(tx: Tx, env: str) -> Millis:
    first = select(events.c.time).where(events.c.env == env).order_by(events.c.seq).limit(1)
    return tx.scalar(first) or tx.now


def _names(tx: Tx, request: Timeline, agents: Sequence[Agent]) -> list[str]:
    """Those that are deployed, are a host's own, or have ever left a record."""
    if request.agent:
        identities = [agent.identity for agent in agents if agent.name == request.agent]
        held = select(holdings.c.schedule).where(holdings.c.identity.in_(identities))
        names = set(tx.execute(held).scalars())
    else:
        recorded = select(summaries.c.schedule).where(summaries.c.env == request.env)
        own = select(holdings.c.schedule).where(
            holdings.c.own.is_not(None),
            holdings.c.identity == agent_rows.c.identity,
            agent_rows.c.env == request.env,
        )
        names = {
            *tx.execute(recorded.union(own)).scalars().all(),
            *catalog(tx, request.env).by_name,
        }
    wanted = (request.query or "").casefold()
    return sorted(name for name in names if wanted in name.casefold())


def _holders(tx: Tx, names: list[str], agents: Sequence[Agent]) -> dict[str, list[Agent]]:
    by_identity = {agent.identity: agent for agent in agents}
    held = select(holdings.c.schedule, holdings.c.identity).where(holdings.c.schedule.in_(names))
    found = defaultdict(list)
    for name, identity in tx.execute(held).all():
        if identity in by_identity:
            found[name].append(by_identity[identity])
    return found


def _all_silent_since(holders: Sequence[Agent], window: Window) -> Millis | None:
    if not holders or any(agent.connected for agent in holders):
        return None
    since = max(agent.last_contact for agent in holders)
    return since if since < window.until else None


def _leader_changes(
    tx: Tx, env: str, names: list[str], window: Window
) -> dict[str, list[LeaderChange]]:
    found = defaultdict(list)
    wanted = events.c.schedule.in_(names) & events.c.time.between(window.since, window.until - 1)
    for row, body in _events(tx, env, "deployment", wanted):
        if body.get("kind") == "leader-changed":
            found[row.schedule].append(LeaderChange(to_datetime(row.time), row.message))
    return found


def _silences(
    tx: Tx, env: str, agents: Sequence[Agent], window: Window
) -> dict[str, list[Silence]]:
    """A stretch that has ended is told by the event of the agent's return."""
    found = defaultdict(list)
    wanted = events.c.agent.in_([agent.name for agent in agents]) & (events.c.time >= window.since)
    for row, body in _events(tx, env, "agent", wanted):
        if body.get("kind") == "connected" and body["away_since"] < window.until:
            found[row.agent].append(Silence(to_datetime(body["away_since"]), to_datetime(row.time)))
    for agent in agents:
        if not agent.connected and agent.last_contact < window.until:
            found[agent.name].append(Silence(to_datetime(agent.last_contact), None))
    return found


def _events(
    tx: Tx, env: str, family: str, wanted: ColumnElement[bool]
) -> Iterator[tuple[Row[*tuple[Any, ...]], dict[str, Any]]]:
    query = select(events).where(events.c.env == env, events.c.family == family, wanted)
    rows = tx.execute(query.order_by(events.c.seq.desc()).limit(MOST_EVENTS)).all()
    return ((row, orjson.loads(row.body or b"{}")) for row in reversed(rows))
