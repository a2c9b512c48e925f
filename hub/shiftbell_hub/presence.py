"""Which hubs are alive. Each watches the others' pulse by its own clock, so skew is harmless."""

from sqlalchemy import delete, insert, select, update

from shiftbell.times import SECOND, Millis
from shiftbell_hub.endpoints import background
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.bus import RESYNC
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import hubs

HUBS_CHANGED = "hubs"
PULSE = 2 * SECOND
MISSED_PULSES = 5


def live_hubs(tx: Tx) -> set[str]:
    return set(tx.execute(select(hubs.c.id)).scalars())


def arrive(tx: Tx, hub: Hub) -> None:
    if not hub.db.shared:
        tx.execute(delete(hubs))
    tx.execute(insert(hubs), {"id": hub.id, "started_at": tx.now, "seen_at": tx.now})
    tx.notify(HUBS_CHANGED)


def remove(tx: Tx, hub_ids: list[str]) -> None:
    tx.execute(delete(hubs).where(hubs.c.id.in_(hub_ids)))
    tx.notify(HUBS_CHANGED)


def _pulse(tx: Tx, hub_id: str) -> dict[str, Millis]:
    tx.execute(update(hubs).where(hubs.c.id == hub_id).values(seen_at=tx.now))
    return {row.id: row.seen_at for row in tx.execute(select(hubs))}


@background
async def keep_pulse(hub: Hub) -> None:
    unchanged: dict[tuple[str, Millis], int] = {}
    while hub.db.shared:
        await hub.clock.sleep(PULSE)
        others = await hub.db.write(_pulse, hub.id)
        if others.pop(hub.id, None) is None:
            # The others took this hub for dead, and its agents for gone.
            await hub.db.write(arrive, hub)
            hub.bus.publish(RESYNC)
        unchanged = {pulse: unchanged.get(pulse, -1) + 1 for pulse in others.items()}
        if dead := [hub_id for (hub_id, _), n in unchanged.items() if n >= MISSED_PULSES]:
            await hub.db.write(remove, dead)
