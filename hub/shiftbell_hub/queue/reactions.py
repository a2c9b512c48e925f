"""`after:` reads another schedule's records, and queues an item for each that matches."""

from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from shiftbell.errors import InvalidError
from shiftbell.ledger import FOREVER
from shiftbell.observing.views import record_body
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell_hub.deploy.deployments import Deployment, catalog
from shiftbell_hub.history import readers
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.history.readers import ReaderKey
from shiftbell_hub.queue import work
from shiftbell_hub.store.transaction import Tx

# Few are queued ahead, so that a backlog stays with the reader, where `reader skip` reaches it.
QUEUED_AHEAD = 16  # with `overlap: allow`; otherwise one
LOOK_AHEAD = 200  # records read at a time


def refuse_cycles(names: Iterable[str], lookup: Callable[[str], Schedule | None]) -> None:
    cleared: set[str] = set()
    for name in names:
        chain: dict[str, None] = {}
        while name not in cleared and (schedule := lookup(name)) and schedule.after:
            if name in chain:
                cycle = [*list(chain)[list(chain).index(name) :], name]
                raise InvalidError(
                    f"These would set each other off for ever: {' after '.join(cycle)}. "
                    "Remove one `after`."
                )
            chain[name] = None
            name = schedule.after.schedule
        cleared.update(chain)


def follow_change(tx: Tx, old: Deployment | None, new: Deployment | None) -> None:
    """A reaction reads the records that are stored while it is deployed."""
    before, after = _key(old), _key(new)
    if before and before != after and readers.exists(tx, before):
        readers.remove(tx, before)
    if after:
        readers.open_reader(tx, after, at_end=True)


def next_due(tx: Tx, env: str) -> Millis | None:
    """Now, if a reaction has room and unread records; or else when a pause ends."""
    if _due(tx, env):
        return tx.now
    ends = (d.paused_until for d in catalog(tx, env).queued if d.paused(tx.now))
    return min((end for end in ends if end is not None and end != FOREVER), default=None)


def advance(tx: Tx, env: str) -> None:
    """The items and the reader's new position are stored together, so each record counts once."""
    for deployment, key, room in _due(tx, env):
        assert deployment.schedule.after
        readers.open_reader(tx, key, at_end=True)
        unread = readers.read(tx, key, LOOK_AHEAD, deployment.schedule.after.outcomes)
        chosen = unread.records[:room]
        through = chosen[-1].seq if len(unread.records) > room else unread.through
        if through == unread.position and not unread.lost:
            continue
        readers.acknowledge(tx, key, unread.position, through, unread.lost)
        bodies = (record_body(stored.record, env, stored.agent) for stored in chosen)
        inputs = (msgspec.json.encode(body) + b"\n" for body in bodies)
        work.add(tx, [work.row(deployment, "reaction", tx.now, stdin=stdin) for stdin in inputs])
        if unread.lost:
            message = (
                f"{deployment.name} did not run for up to {unread.lost:,} records of "
                f"{key.schedule}: the budget removed them first."
            )
            add_event(tx, env, "deployment", message, deployment.name)


def _key(deployment: Deployment | None) -> ReaderKey | None:
    if deployment and (after := deployment.schedule.after):
        return ReaderKey(deployment.env, after.schedule, deployment.name)
    return None


def _due(tx: Tx, env: str) -> list[tuple[Deployment, ReaderKey, int]]:
    """The reactions that have records to read, and how many items each has room for."""
    ready = [
        (deployment, key)
        for deployment in catalog(tx, env).queued
        if (key := _key(deployment)) and deployment.resolved and not deployment.paused(tx.now)
    ]
    idle = readers.caught_up(tx, env) if ready else set()
    ready = [(deployment, key) for deployment, key in ready if key not in idle]
    counts = Counter((e.schedule, e.state) for e in work.entries(tx, env)) if ready else Counter()
    found = []
    for deployment, key in ready:
        waiting, running = counts[deployment.name, "waiting"], counts[deployment.name, "running"]
        parallel = deployment.schedule.overlap == "allow"
        if (room := QUEUED_AHEAD - waiting if parallel else 1 - waiting - running) > 0:
            found.append((deployment, key, room))
    return found
