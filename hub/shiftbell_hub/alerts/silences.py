"""Alerts about what does not happen: an agent that does not call, a tick that does not run."""

from sqlalchemy import func, select

from shiftbell.api.observing import ScheduleStatus, Status
from shiftbell.observing.words import when
from shiftbell.times import MINUTE, SECOND
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.alerts.desk import Desk
from shiftbell_hub.alerts.subjects import Message
from shiftbell_hub.endpoints import background, perform
from shiftbell_hub.environments import environment_names
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.agents import agents_in
from shiftbell_hub.pages.paths import fleet_page, schedule_page
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import hubs
from shiftbell_hub.tables.alerts import graces

DEFAULT_GRACE = 5 * MINUTE
CHECK_EVERY = 15 * SECOND
# Agents are given this long to find a hub that has just started.
RETURN_TIME = 2 * MINUTE


@background
async def watch_for_silences(hub: Hub) -> None:
    while True:
        await hub.clock.sleep(CHECK_EVERY)
        await check_silences(hub)


async def check_silences(hub: Hub) -> None:
    for env in await hub.db.read(_watched_environments):
        report = await perform(hub, Caller("alerts", "viewer"), Status(env=env))
        await hub.db.write(_check, env, report.schedules)


def _watched_environments(tx: Tx) -> list[str]:
    return [env for env in environment_names(tx) if Desk(tx, env).receivers]


def _check(tx: Tx, env: str, schedules: list[ScheduleStatus]) -> None:
    desk = Desk(tx, env)
    _check_contact(desk)
    _check_overdue(desk, schedules)
    desk.save()


def _check_contact(desk: Desk) -> None:
    tx, env = desk.tx, desk.env
    away = desk.raised("contact")
    grace = {row.agent: row.grace for row in tx.execute(select(graces).where(graces.c.env == env))}
    settled = tx.now - (tx.scalar(select(func.min(hubs.c.started_at))) or 0) >= RETURN_TIME
    for agent in agents_in(tx, env):
        silence = tx.now - agent.last_contact
        if agent.name in away:
            if not agent.connected:
                continue
            title = f"{agent.name} is back in touch in {env}"
            text = f"{agent.name} reached the hub again at {when(agent.connected_at or tx.now)}."
        elif settled and not agent.connected and silence >= grace.get(agent.name, DEFAULT_GRACE):
            title = f"{agent.name} is out of touch in {env}"
            text = (
                f"{agent.name} was last heard at {when(agent.last_contact)}. If it is up, it keeps "
                "running its schedules and will report them when it is back."
            )
        else:
            continue
        desk.turn("contact", agent.name, Message(title, text, agent.connected, fleet_page(env)))


def _check_overdue(desk: Desk, schedules: list[ScheduleStatus]) -> None:
    env, raised = desk.env, desk.raised("overdue")
    for status in schedules:
        name, path = status.schedule, schedule_page(env, status.schedule)
        if status.state == "overdue":
            where = f" on {status.copies[0].agent}" if status.copies else ""
            text = f"{name} in {env}{where}: {status.concerns[0].message}"
            desk.turn("overdue", name, Message(f"{name} is overdue in {env}", text, path=path))
        elif name in raised and status.state in ("ok", "running", "failing", "missed", "paused"):
            text = f"At {when(desk.tx.now)} its state is: {status.state}."
            title = f"{name} is no longer overdue in {env}"
            desk.turn("overdue", name, Message(title, text, True, path))
