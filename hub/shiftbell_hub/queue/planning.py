"""Which waiting item goes to which worker. A pure function of the queue, the workers and a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shiftbell.times import SECOND, Millis
from shiftbell_hub.queue.work import Entry

# A link can be dead for a minute before anyone knows, and an item sent on it would be stranded.
TRUSTED_FOR = 2 * SECOND
ASK_ANOTHER_AFTER = SECOND
MOST_IN_A_MESSAGE = 500


@dataclass(eq=False)
class Worker:
    """What the hub knows of one connected agent. Times are monotonic."""

    identity: str
    slots: int | None = None  # none until it has said
    unable: frozenset[str] = frozenset()
    said_at: Millis | None = None
    asked_at: Millis | None = None  # set while the question is open

    def is_there(self, now: Millis) -> bool:
        return self.said_at is not None and now - self.said_at <= TRUSTED_FOR


class Pool(NamedTuple):
    """The workers that may have a schedule's items."""

    workers: Sequence[Worker]
    one_at_a_time: bool


@dataclass
class Plan:
    give: defaultdict[Worker, list[str]] = field(default_factory=lambda: defaultdict(list))
    ask: set[Worker] = field(default_factory=set)

    def room(self, worker: Worker) -> int:
        return min(worker.slots or 0, MOST_IN_A_MESSAGE) - len(self.give.get(worker, ()))

    def leaves_room(self, workers: Iterable[Worker]) -> bool:
        """Whether any of these may be able to take more."""
        return any(worker.slots is None or self.room(worker) > 0 for worker in workers)


def plan(
    entries: Sequence[Entry],
    pools: Mapping[str, Pool],
    addressee: Callable[[Entry], Worker | None],
    now: Millis,
) -> Plan:
    """Oldest first, each to the worker with most room. An invoked run needs no free slot."""
    result = Plan()
    busy = {entry.schedule for entry in entries if entry.state == "running"}
    able: dict[str, list[Worker]] = {}
    ready: dict[str, list[Worker]] = {}
    wanted: Counter[str] = Counter()
    for entry in entries:
        if entry.state != "waiting":
            continue
        if entry.cause == "invoke":
            _plan_invoked(result, entry, addressee(entry), now)
            continue
        name = entry.schedule
        if name not in pools or (pools[name].one_at_a_time and name in busy):
            continue
        busy.add(name)
        wanted[name] += 1
        if name not in ready:
            able[name] = [worker for worker in pools[name].workers if name not in worker.unable]
            ready[name] = [worker for worker in able[name] if worker.is_there(now)]
        if ready[name] and result.room(roomiest := max(ready[name], key=result.room)) > 0:
            result.give[roomiest].append(entry.run_id)
        else:
            ready[name] = []
    for name, count in wanted.items():
        result.ask.update(_worth_asking(able[name], count, now))
    return result


def _plan_invoked(result: Plan, entry: Entry, worker: Worker | None, now: Millis) -> None:
    if worker and worker.is_there(now):
        result.give[worker].append(entry.run_id)
    elif worker and worker.asked_at is None:
        result.ask.add(worker)


def _worth_asking(workers: Sequence[Worker], items: int, now: Millis) -> list[Worker]:
    """Enough to have a worker for each item. One that is full speaks up by itself."""
    quiet = []
    for worker in workers:
        if worker.slots is not None and worker.slots <= 0:
            continue
        if worker.is_there(now):
            items -= 1
        elif worker.asked_at is None:
            quiet.append(worker)
        elif now - worker.asked_at < ASK_ANOTHER_AFTER:
            items -= 1
    quiet.sort(key=lambda worker: (worker.said_at is not None, worker.said_at))
    return quiet[: max(items, 0)]
