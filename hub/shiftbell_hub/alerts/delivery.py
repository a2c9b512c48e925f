"""Delivers stored alerts through Apprise, and tries again until they are taken."""

import asyncio
import logging
from typing import NamedTuple

from msgspec import msgpack
from sqlalchemy import delete, func, select, update

from shiftbell.errors import InvalidError
from shiftbell.times import MINUTE, SECOND, Millis
from shiftbell.wording import counted
from shiftbell_hub.alerts.desk import ALERTS_CHANGED, release_due
from shiftbell_hub.alerts.subjects import Message
from shiftbell_hub.endpoints import background
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.alerts import deliveries, receivers, subjects

log = logging.getLogger(__name__)
# Apprise logs the answers of services, which may repeat a URL's secret.
logging.getLogger("apprise").propagate = False

GATHER = SECOND  # so that alerts with one cause go as one message
FIRST_RETRY = 5 * SECOND
LONGEST_RETRY = 5 * MINUTE
SEND_SECONDS = 30
# No other hub tries a receiver for this long, unless the attempt ends first.
LEASE = 2 * SEND_SECONDS * SECOND
BURST = 5
SPACING = MINUTE  # between messages to one receiver, once it has had a burst
LISTED = 15


class Batch(NamedTuple):
    receiver: str
    sealed_url: str
    first: list[Message]
    total: int
    last_id: int


def service_of(url: str) -> str:
    import apprise  # slow to load, and most hubs start long before their first alert

    if (service := apprise.Apprise.instantiate(url)) is None:
        raise InvalidError(
            "Apprise does not understand that URL. It takes, for example, json://HOST/PATH for a "
            "webhook, mailtos://USER:PASSWORD@HOST?to=ADDRESS, ntfys://HOST/TOPIC or slack://…"
        )
    return str(service.service_name)


async def send(hub: Hub, sealed_url: str, messages: list[Message], total: int) -> bool:
    [message, *_] = messages
    title, body = message.title, f"{message.text}\n{hub.public_url}{message.path}"
    if total > 1:
        title = f"{total:,} alerts, starting with: {title}"
        body = "\n\n".join(f"{m.title}\n{m.text}\n{hub.public_url}{m.path}" for m in messages)
    if more := total - len(messages):
        body += f"\n\nAnd {counted(more, 'more alert')}: {hub.public_url}/"
    kind = "success" if total == len(messages) and all(m.good_news for m in messages) else "warning"

    def notify() -> bool:
        import apprise

        service = apprise.Apprise(hub.keys.unseal(sealed_url))
        return bool(service.notify(body, title, kind, body_format="text", timeout=SEND_SECONDS))

    return await asyncio.to_thread(notify)


@background
async def deliver_alerts(hub: Hub) -> None:
    with hub.bus.watch(ALERTS_CHANGED) as changes:
        async with asyncio.TaskGroup() as tasks:
            while True:
                due_at = await hub.db.read(_next_due)
                if due_at is not None and due_at <= hub.clock.now():
                    for batch in await hub.db.write(_claim):
                        tasks.create_task(_deliver(hub, batch))
                    continue
                waits = [tasks.create_task(changes.wait())]
                if due_at is not None:
                    waits.append(tasks.create_task(hub.clock.sleep_until(due_at)))
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                for wait in waits:
                    wait.cancel()


async def _deliver(hub: Hub, batch: Batch) -> None:
    taken = await send(hub, batch.sealed_url, batch.first, batch.total)
    await hub.db.write(_delivered if taken else _failed, batch)


def _due_times(tx: Tx) -> dict[str, Millis]:
    oldest = select(func.min(deliveries.c.stored_at)).where(
        deliveries.c.receiver == receivers.c.name
    )
    rows = tx.execute(
        select(receivers.c.name, receivers.c.next_attempt_at, oldest.scalar_subquery())
    )
    return {name: max(at, stored + GATHER) for name, at, stored in rows if stored is not None}


def _next_due(tx: Tx) -> Millis | None:
    release_at = tx.scalar(select(func.min(subjects.c.release_at)))
    return min(filter(None, [release_at, *_due_times(tx).values()]), default=None)


def _claim(tx: Tx) -> list[Batch]:
    release_due(tx)
    return [_claim_for(tx, name) for name, at in _due_times(tx).items() if at <= tx.now]


def _claim_for(tx: Tx, name: str) -> Batch:
    lease = update(receivers).where(receivers.c.name == name).values(next_attempt_at=tx.now + LEASE)
    sealed_url = tx.scalar(lease.returning(receivers.c.url))
    waiting = deliveries.c.receiver == name
    total, last_id = tx.execute(
        select(func.count(), func.max(deliveries.c.id)).where(waiting)
    ).one()
    first = select(deliveries.c.message).where(waiting).order_by(deliveries.c.id).limit(LISTED)
    messages = [msgpack.decode(stored, type=Message) for stored in tx.execute(first).scalars()]
    return Batch(name, sealed_url, messages, total, last_id)


def _delivered(tx: Tx, batch: Batch) -> None:
    sent = deliveries.c.receiver == batch.receiver, deliveries.c.id <= batch.last_id
    tx.execute(delete(deliveries).where(*sent))
    this = receivers.c.name == batch.receiver
    rested_at = max(tx.scalar(select(receivers.c.rested_at).where(this)) or 0, tx.now) + SPACING
    tx.execute(
        update(receivers)
        .where(this)
        .values(
            delivered=receivers.c.delivered + batch.total,
            last_delivery=tx.now,
            failures_in_a_row=0,
            rested_at=rested_at,
            next_attempt_at=rested_at - (BURST - 1) * SPACING,
        )
    )
    tx.notify(ALERTS_CHANGED)


def _failed(tx: Tx, batch: Batch) -> None:
    this = receivers.c.name == batch.receiver
    failures = tx.scalar(select(receivers.c.failures_in_a_row).where(this)) or 0
    if not failures:
        log.warning("Alerts to %s are not getting through. They are kept.", batch.receiver)
    tx.execute(
        update(receivers)
        .where(this)
        .values(
            failures_in_a_row=failures + 1,
            failed_attempts=receivers.c.failed_attempts + 1,
            next_attempt_at=tx.now + min(FIRST_RETRY << min(failures, 10), LONGEST_RETRY),
        )
    )
    tx.notify(ALERTS_CHANGED)
