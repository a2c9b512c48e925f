"""Keeps each connected agent's assignments in step with the store, by sending the difference."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

from shiftbell.times import Millis
from shiftbell.wire.assignments import Assign
from shiftbell_hub.deploy.deployments import Deployment, catalog
from shiftbell_hub.deploy.variables import sealed_by_stamp
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.gateway import AgentLink
from shiftbell_hub.queue import books
from shiftbell_hub.stale import Stale
from shiftbell_hub.store.transaction import Tx

ASSIGNMENTS_A_MESSAGE = 16  # few enough to fit one message at their largest

type Digests = dict[str, str]


class Difference(NamedTuple):
    changed: list[Deployment]
    removed: list[str]
    recalled: dict[str, Millis]


class Assigner:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._stale = Stale(hub, "deployments:")
        self._held: defaultdict[str, dict[AgentLink, Digests]] = defaultdict(dict)
        self._unanswered: defaultdict[str, set[AgentLink]] = defaultdict(set)
        self._revisions: dict[str, str | None] = {}  # that all answered links have been sent
        self._on_sent: list[Callable[[str], object]] = []

    def holds(self, link: AgentLink, deployment: Deployment) -> bool:
        """Whether the agent will have this by the time that it reads the next message."""
        return self._held[link.env].get(link, {}).get(deployment.name) == deployment.digest

    def on_sent(self, callback: Callable[[str], object]) -> None:
        """Call back with the environment, when `holds` may have changed there."""
        self._on_sent.append(callback)

    def greet(self, link: AgentLink, digests: Digests) -> None:
        self._held[link.env][link] = digests
        self._unanswered[link.env].add(link)
        self._stale.add(link.env)

    def forget(self, link: AgentLink) -> None:
        self._held[link.env].pop(link, None)
        self._unanswered[link.env].discard(link)

    async def run(self) -> None:
        await self._stale.serve(self._assign)

    async def _assign(self, env: str) -> None:
        if not (held := dict(self._held[env])):
            return
        new = set(self._unanswered[env])
        revision, differences, sealed = await self._hub.db.read(
            _compare, env, held, new, self._revisions.get(env)
        )
        secrets = {stamp: self._hub.keys.unseal(value) for stamp, value in sealed.items()}
        for link, difference in differences.items():
            for message in _messages(difference, secrets):
                link.send(message)
            held[link].update((d.name, d.digest) for d in difference.changed)
            for name in difference.removed:
                del held[link][name]
        self._revisions[env] = revision
        self._unanswered[env] -= new
        for callback in self._on_sent:
            callback(env)


def _compare(
    tx: Tx, env: str, held: dict[AgentLink, Digests], new: set[AgentLink], known: str | None
) -> tuple[str | None, dict[AgentLink, Difference], dict[str, str]]:
    """A new link is answered even if nothing differs: `startOffline: false` waits for that."""
    deployed = catalog(tx, env)
    recalled = books.recalls(tx, env) if deployed.queued else {}
    differences = {}
    for link in new if deployed.revision == known else held:
        digests, wanted = held[link], deployed.matching(link)
        changed = [d for d in wanted if digests.get(d.name) != d.digest]
        removed = list(digests.keys() - {d.name for d in wanted})
        if changed or removed or link in new or link.identity in recalled:
            differences[link] = Difference(changed, removed, recalled.get(link.identity, {}))
    stamps = {stamp for each in differences.values() for stamp in _stamps(each.changed)}
    return deployed.revision, differences, sealed_by_stamp(tx, stamps)


def _stamps(deployments: Iterable[Deployment]) -> set[str]:
    return {stamp for d in deployments for stamp in d.assignment.secrets.values()}


def _messages(difference: Difference, secrets: dict[str, str]) -> Iterator[Assign]:
    parts = list(batched(difference.changed, ASSIGNMENTS_A_MESSAGE, strict=False)) or [()]
    for number, part in enumerate(parts, 1):
        yield Assign(
            changed=[(d.digest, d.assignment) for d in part],
            secrets={stamp: secrets[stamp] for stamp in _stamps(part)},
            removed=difference.removed if number == 1 else [],
            recalled=difference.recalled if number == 1 else {},
            more=number < len(parts),
        )
