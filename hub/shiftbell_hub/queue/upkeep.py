"""What happens to the work queue as time passes, as workers vanish, and after a restore."""

from collections import defaultdict

from sqlalchemy import delete, select, update

from shiftbell.times import DAY, SECOND, Millis
from shiftbell_hub.environments import environment_names
from shiftbell_hub.history.adding import add_records
from shiftbell_hub.links.agents import agent_with
from shiftbell_hub.queue import invoking, ticking, work
from shiftbell_hub.queue.work import Entry
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.work import cancellations, invocations
from shiftbell_hub.tables.work import work as items

SWEEP_EVERY = 5 * SECOND
VANISHED_AFTER = 30 * SECOND
REMEMBERED_FOR = 7 * DAY  # invoked run IDs, whose records then stand in, and cancellations

_RESTORED = "The hub was restored from a backup, so whether this ran is not known."


def needs_sweeping(tx: Tx, up_since: Millis) -> bool:
    return bool(
        _untaken(tx)
        or any(_stranded(tx, up_since))
        or any(
            tx.scalar(select(table.c.run_id).where(table.c.time < tx.now - REMEMBERED_FOR).limit(1))
            for table in (invocations, cancellations)
        )
    )


def sweep(tx: Tx, up_since: Millis) -> None:
    for entry in _untaken(tx):
        invoking.withdraw(tx, entry.run_id)
    vanished, removed = _stranded(tx, up_since)
    for entry in vanished:
        tx.execute(update(items).where(items.c.run_id == entry.run_id).values(state="unknown"))
        message = f"{entry.worker_name} took this run, and has been out of touch since."
        add_records(
            tx, entry.env, entry.worker_name or "", [entry.record("unknown", message, tx.now)]
        )
        tx.notify(work.topic(entry.env))
    for entry in removed:
        work.forget(tx, entry.env, [entry.run_id])
    for table in (invocations, cancellations):
        tx.execute(delete(table).where(table.c.time < tx.now - REMEMBERED_FOR))


def follow_restore(tx: Tx) -> None:
    """Any item of a backup, and any tick since, may have run already. None runs again."""
    restored_at = get_setting(tx, "restored_at")
    if restored_at is None or restored_at == get_setting(tx, "queue_restored_at"):
        return
    put_setting(tx, "queue_restored_at", restored_at)
    for env in environment_names(tx):
        work.close(tx, work.entries(tx, env), "unknown", _RESTORED)
        for ticker in ticking.tickers(tx, env):
            ticker.write_off(int(restored_at), _RESTORED)
    untaken = invocations.c.agent.is_(None) & invocations.c.refusal.is_(None)
    tx.execute(update(invocations).where(untaken).values(refusal=_RESTORED))


def _untaken(tx: Tx) -> list[Entry]:
    """Invoked runs whose request has gone, as with a hub that died."""
    overdue = items.c.queued_at + items.c.wait <= tx.now
    return work.entries_where(tx, items.c.cause == "invoke", items.c.state == "waiting", overdue)


def _stranded(tx: Tx, up_since: Millis) -> tuple[list[Entry], list[Entry]]:
    """Running items whose worker has vanished, and unknown ones whose worker is gone for good."""
    by_worker = defaultdict(list)
    for entry in work.entries_where(tx, items.c.state != "waiting"):
        by_worker[entry.worker or ""].append(entry)
    vanished, removed = [], []
    for identity, entries in by_worker.items():
        agent = agent_with(tx, identity)
        if not agent or agent.connected:
            continue
        # A hub that has just started gives its workers time to find it again.
        if tx.now - max(agent.last_contact, up_since) >= VANISHED_AFTER:
            vanished += [entry for entry in entries if entry.state == "running"]
        if agent.removed:
            removed += [entry for entry in entries if entry.state == "unknown"]
    return vanished, removed
