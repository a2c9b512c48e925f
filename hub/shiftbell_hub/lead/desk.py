"""One environment's terms, open for change within one transaction."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import tee

from shiftbell.lead.placing import Policy, settle
from shiftbell.lead.standing import Standing
from shiftbell.lead.term import AgentId
from shiftbell.lead.watch import Presence
from shiftbell_hub.deploy.deployments import Catalog, Deployment, catalog
from shiftbell_hub.deploy.matching import matches
from shiftbell_hub.lead import contacts, standings, successions
from shiftbell_hub.lead.contacts import Contact
from shiftbell_hub.store.transaction import Tx

_UNLED = Standing()


class Desk:
    def __init__(self, tx: Tx, env: str, epoch: int) -> None:
        self.tx = tx
        self.env = env
        self.epoch = epoch
        self.unsettled: set[str] = set()
        self._stored: dict[str, Standing | None] = {}
        self._changed: dict[str, Standing] = {}
        self._contacts: dict[AgentId, Contact | None] = {}
        self._present: dict[tuple[str, str] | None, Iterator[Contact]] = {}

    @cached_property
    def catalog(self) -> Catalog:
        return catalog(self.tx, self.env)

    @cached_property
    def all_confirmed(self) -> bool:
        return not contacts.unconfirmed(self.tx, self.env, self.epoch, limit=1)

    def fetch(self, names: Iterable[str]) -> None:
        missing = {name for name in names if name not in self._stored}
        self._stored |= dict.fromkeys(missing) | standings.named(self.tx, self.env, missing)

    def offer(self, name: str, row: Standing) -> None:
        """Take a row that was just read anyway."""
        self._stored.setdefault(name, row)

    def __getitem__(self, name: str) -> Standing:
        return self._changed.get(name) or self._stored[name] or _UNLED

    def __setitem__(self, name: str, row: Standing) -> None:
        before = self[name]
        if row is before:
            return
        self._changed[name] = row
        if row.led_since != before.led_since and row.term.leader:
            deployment = self.catalog.by_name.get(name)
            names = self.name_of(row.term.leader), self.name_of(row.succession.previous)
            successions.record(self.tx, self.env, name, deployment, before, row, *names)

    def contact(self, agent: AgentId) -> Contact | None:
        if agent not in self._contacts:
            self._fetch_contacts({agent})
        return self._contacts[agent]

    def name_of(self, agent: AgentId | None) -> str:
        """Empty for nobody."""
        contact = self.contact(agent) if agent else None
        return contact.name if contact else agent or ""

    def present(self, label: tuple[str, str] | None) -> Iterator[Contact]:
        """Schedules with the same requirement share one search."""
        search = self._present.get(label) or contacts.present(self.tx, self.env, label)
        self._present[label], copy = tee(search)
        for contact in copy:
            self._contacts[contact.identity] = contact
            yield contact

    def close(self) -> None:
        """Make the moves that are due, save, and wake the hubs of the agents that must know."""
        self.fetch(self.unsettled)
        self._fetch_contacts({agent for name in self.unsettled for agent in self[name].members})
        for name in sorted(self.unsettled):
            scene = _Scene(self, name)
            if not scene.deployed and self[name].term.number and not self[name].dormant:
                successions.end_losses(self.tx, self.env, name)
            if scene.deployed or self[name].term.number:
                self[name] = settle(self[name], scene)
                self._changed.setdefault(name, self[name])
        changed = {name: row for name, row in self._changed.items() if row != self._stored[name]}
        standings.save(self.tx, self.env, changed)
        for name, row in changed.items():
            before = self._stored[name] or _UNLED
            for agent in before.members | row.members:
                if before.posting(name, agent, self.epoch) != row.posting(name, agent, self.epoch):
                    self.tx.notify(contacts.topic_of(agent))

    def _fetch_contacts(self, agents: set[AgentId]) -> None:
        missing = agents - self._contacts.keys()
        found = contacts.load(self.tx, missing)
        self._contacts |= dict.fromkeys(missing)
        self._contacts |= {agent: c for agent, c in found.items() if c.env == self.env}


class _Scene:
    def __init__(self, desk: Desk, name: str) -> None:
        deployment = desk.catalog.by_name.get(name)
        self._desk = desk
        self._name = name
        self._deployment: Deployment | None = None
        self.policy: Policy = None
        if deployment and deployment.needs_term:
            self._deployment, self.policy = deployment, deployment.schedule.when_hub_unreachable
        handed = deployment.assignment.handed if deployment else None
        self.owed_after = handed.cursor if handed else None
        self.epoch = desk.epoch
        self.deployed = self._deployment is not None

    def presence(self, agent: AgentId) -> Presence:
        contact = self._desk.contact(agent)
        return contact.presence if contact else "absent"

    def matches(self, agent: AgentId) -> bool:
        contact = self._desk.contact(agent)
        return bool(contact and self._deployment and matches(self._deployment.schedule, contact))

    def candidates(self) -> Iterator[AgentId]:
        if self._deployment:
            present = self._desk.present(self._desk.catalog.rarest[self._name])
            yield from (contact.identity for contact in present if self.matches(contact.identity))

    def all_confirmed(self) -> bool:
        return self._desk.all_confirmed
