"""Agents as leading sees them: one row each, which every hub reads and one hub keeps."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, Protocol

import msgspec
from sqlalchemy import bindparam, delete, select, update

from shiftbell.lead.term import AgentId
from shiftbell.lead.watch import CONNECTED, PRESENT, Presence
from shiftbell_hub.deploy.matching import Candidate
from shiftbell_hub.presence import live_hubs
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents
from shiftbell_hub.tables.terms import contact_labels, contacts

IN_ONE_QUERY = 500
FIRST_PAGE = 4  # of candidates; most searches end within it

type Abilities = tuple[dict[str, str], frozenset[str]]
_decode_abilities = msgspec.msgpack.Decoder(Abilities).decode


class Arrival(Candidate, Protocol):
    @property
    def identity(self) -> str: ...
    @property
    def env(self) -> str: ...


@dataclass
class Contact:
    identity: AgentId
    env: str
    name: str
    abilities: bytes
    hub_id: str
    presence: Presence
    epoch: int

    @cached_property
    def _abilities(self) -> Abilities:
        abilities: Abilities = _decode_abilities(self.abilities)
        return abilities

    @property
    def labels(self) -> Mapping[str, str]:
        return self._abilities[0]

    @property
    def features(self) -> frozenset[str]:
        return self._abilities[1]


def topic_of(agent: AgentId) -> str:
    return f"terms:{agent}"


_SOME = select(contacts).where(contacts.c.identity.in_(bindparam("identities", expanding=True)))


def load(tx: Tx, identities: Iterable[AgentId]) -> dict[AgentId, Contact]:
    return {
        row.identity: Contact(*row)
        for some in batched(identities, IN_ONE_QUERY, strict=False)
        for row in tx.execute(_SOME, {"identities": some})
    }


def greet(tx: Tx, hub_id: str, epoch: int, arrivals: Collection[Arrival]) -> None:
    before = load(tx, (agent.identity for agent in arrivals))
    rows = []
    for agent in arrivals:
        abilities = msgspec.msgpack.encode((dict(agent.labels), sorted(agent.features)))
        if agent.identity not in before or before[agent.identity].abilities != abilities:
            tx.execute(delete(contact_labels).where(contact_labels.c.identity == agent.identity))
            labels = {_label(*label) for label in agent.labels.items()}
            tx.upsert(contact_labels, *({"identity": agent.identity, "label": x} for x in labels))
        row = Contact(agent.identity, agent.env, agent.name, abilities, hub_id, "away", epoch)
        rows.append(vars(row))
    tx.upsert(contacts, *rows)


_MARK = update(contacts).where(contacts.c.identity == bindparam("agent"))


def mark(tx: Tx, hub_id: str, presences: Mapping[AgentId, Presence]) -> None:
    """A hub that has the agent takes its row. One that lost it may not speak for another hub."""
    rows = []
    for identity, contact in load(tx, presences).items():
        presence = presences[identity]
        if presence in CONNECTED or contact.hub_id == hub_id:
            rows.append({"agent": identity, "hub_id": hub_id, "presence": presence})
            if presence not in CONNECTED:
                tx.notify(topic_of(identity))  # a hub that does have it puts this right
    if rows:
        tx.execute(_MARK, rows)


def adopt_orphans(tx: Tx, hub_id: str) -> list[AgentId]:
    """Take over the timers of hubs that are gone."""
    orphaned = contacts.c.hub_id.not_in(live_hubs(tx)) & (contacts.c.presence != "absent")
    adopt = update(contacts).where(orphaned).values(hub_id=hub_id, presence="away")
    return list(tx.execute(adopt.returning(contacts.c.identity)).scalars())


_PRESENT = (
    select(contacts)
    .where(contacts.c.env == bindparam("env"), contacts.c.presence == bindparam("presence"))
    .where(contacts.c.name > bindparam("after"))
    .order_by(contacts.c.name)
    .limit(bindparam("limit"))
)
_LABELLED = (
    select(contacts)
    .join(contact_labels, contact_labels.c.identity == contacts.c.identity)
    .where(contact_labels.c.label == bindparam("label"))
)


def present(tx: Tx, env: str, label: tuple[str, str] | None) -> Iterator[Contact]:
    """Steady agents before new ones, each by name. It reads only as far as it is asked to."""
    if label is not None:
        found = [Contact(*row) for row in tx.execute(_LABELLED, {"label": _label(*label)})]
        found = [contact for contact in found if contact.env == env and contact.presence in PRESENT]
        yield from sorted(found, key=lambda c: (PRESENT.index(c.presence), c.name))
        return
    for presence in PRESENT:
        page: dict[str, Any] = {"env": env, "presence": presence, "after": "", "limit": FIRST_PAGE}
        while rows := list(tx.execute(_PRESENT, page)):
            yield from (Contact(*row) for row in rows)
            page |= {"after": rows[-1].name, "limit": IN_ONE_QUERY}


def unconfirmed(tx: Tx, env: str, epoch: int, limit: int) -> list[str]:
    """The names of agents that have not reported since the hub was restored."""
    if not epoch:
        return []
    query = (
        select(agents.c.name)
        .outerjoin(contacts, contacts.c.identity == agents.c.identity)
        .where(agents.c.env == env, ~agents.c.removed, contacts.c.epoch.is_distinct_from(epoch))
    )
    return list(tx.execute(query.order_by(agents.c.name).limit(limit)).scalars())


def _label(key: str, value: str) -> str:
    return f"{key}={value}"
