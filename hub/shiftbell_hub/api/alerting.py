"""Adding, listing, testing and removing the receivers of alerts."""

import asyncio

from sqlalchemy import delete, func, select

from shiftbell.api.alerting import AddAlert, Alert, ListAlerts, RemoveAlert, SetGrace, TryAlert
from shiftbell.errors import NotFoundError, UnavailableError
from shiftbell.observing.views import moment
from shiftbell.units import format_duration
from shiftbell_hub.access.audit import audit
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.alerts import causes, silences  # noqa: F401 - importing them sets them to work
from shiftbell_hub.alerts.delivery import send, service_of
from shiftbell_hub.alerts.desk import ALERTS_CHANGED
from shiftbell_hub.alerts.subjects import Message
from shiftbell_hub.endpoints import serves
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.agents import agent_named
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.alerts import deliveries, graces, receivers


def alerts_in(tx: Tx, env: str | None) -> dict[str, Alert]:
    waiting = select(func.count()).where(deliveries.c.receiver == receivers.c.name)
    rows = tx.execute(select(receivers, waiting.label("waiting")).order_by(receivers.c.name))
    return {
        row.name: Alert(
            row.name,
            row.env,
            row.service,
            row.delivered,
            row.waiting,
            row.failed_attempts,
            moment(row.last_delivery),
            failing=row.failures_in_a_row > 0,
        )
        for row in rows
        if env in (None, row.env)
    }


def _require(tx: Tx, caller: Caller, name: str) -> Alert:
    if alert := alerts_in(tx, caller.env).get(name):
        return alert
    raise NotFoundError(f"There is no alert {name!r}. `shiftbell alert list` shows them.")


@serves(AddAlert)
async def add_alert(hub: Hub, caller: Caller, request: AddAlert) -> Alert:
    name, env, url = request.name, request.env, request.url.strip()
    service = await asyncio.to_thread(service_of, url)

    def add(tx: Tx) -> Alert:
        if old := alerts_in(tx, None).get(name):
            caller.require_env(old.env)
        row = {"name": name, "env": env, "url": hub.keys.seal(url), "service": service}
        tx.upsert(receivers, row | {"next_attempt_at": tx.now})
        audit(tx, caller.name, env, f"set the alert {name}")
        tx.notify(ALERTS_CHANGED)
        return _require(tx, caller, name)

    return await hub.db.write(add)


@serves(ListAlerts)
async def list_alerts(hub: Hub, caller: Caller, request: ListAlerts) -> list[Alert]:
    return list((await hub.db.read(alerts_in, request.env)).values())


@serves(TryAlert)
async def try_alert(hub: Hub, caller: Caller, request: TryAlert) -> None:
    alert = await hub.db.read(_require, caller, request.name)
    url = select(receivers.c.url).where(receivers.c.name == alert.name)
    text = f"Alerts about {alert.env or 'every environment'} will arrive here."
    message = Message("A test from Shiftbell", text, good_news=True)
    if not await send(hub, await hub.db.read(lambda tx: tx.scalar(url)), [message], 1):
        raise UnavailableError(
            f"{alert.service} did not take the test. Check the URL, and that the hub can reach it."
        )


@serves(RemoveAlert)
async def remove_alert(hub: Hub, caller: Caller, request: RemoveAlert) -> Alert:
    def remove(tx: Tx) -> Alert:
        alert = _require(tx, caller, request.name)
        tx.execute(delete(receivers).where(receivers.c.name == alert.name))
        tx.execute(delete(deliveries).where(deliveries.c.receiver == alert.name))
        audit(tx, caller.name, alert.env, f"removed the alert {alert.name}")
        return alert

    return await hub.db.write(remove)


@serves(SetGrace)
async def set_grace(hub: Hub, caller: Caller, request: SetGrace) -> None:
    env, agent, grace = request.env, request.agent, request.grace

    def change(tx: Tx) -> None:
        if agent_named(tx, env, agent) is None:
            raise NotFoundError(f"There is no agent {agent!r} in {env}.")
        tx.upsert(graces, {"env": env, "agent": agent, "grace": grace})
        audit(tx, caller.name, env, f"set the grace period of {agent} to {format_duration(grace)}")

    await hub.db.write(change)
