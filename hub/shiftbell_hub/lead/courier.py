"""Tells this hub's agents about their terms. Whichever hub changed them, it reads the store."""

import asyncio
import hmac
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from shiftbell.lead.standing import Standing
from shiftbell.lead.term import AgentId
from shiftbell.lead.watch import CONNECTED, Watch
from shiftbell.wire.lead import Posting, Postings
from shiftbell_hub.access.keys import Keys
from shiftbell_hub.hub import Hub
from shiftbell_hub.lead import contacts, standings
from shiftbell_hub.links.gateway import AgentLink
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx


@dataclass(eq=False, slots=True)
class Addressee:
    link: AgentLink
    sent: dict[str, Posting | None] = field(default_factory=dict)  # None: it holds an older term


class _Wanted(NamedTuple):
    env: str
    schedules: list[str]


class Courier:
    def __init__(self, hub: Hub, watch: Watch) -> None:
        self._hub = hub
        self._watch = watch
        self._addressees: dict[AgentId, Addressee] = {}
        self._due: set[AgentId] = set()
        self._woken = asyncio.Event()
        hub.bus.on(contacts.topic_of(""), lambda topic: self._wake(topic.partition(":")[2]))

    def add(self, link: AgentLink, held: Iterable[str]) -> None:
        self._addressees[link.identity] = Addressee(link, dict.fromkeys(held))
        self._wake(link.identity)

    def remove(self, link: AgentLink) -> None:
        if (addressee := self._addressees.get(link.identity)) and addressee.link is link:
            del self._addressees[link.identity]

    async def run(self) -> None:
        secret = await self._hub.db.write(_pair_secret, self._hub.keys)
        while True:
            await self._woken.wait()
            self._woken.clear()
            due = {agent: self._addressees[agent] for agent in self._due & self._addressees.keys()}
            self._due = set()
            wanted = {agent: _Wanted(to.link.env, list(to.sent)) for agent, to in due.items()}
            try:
                epoch, rows, misjudged = await self._hub.db.read(_read, wanted, self._hub.id)
            except BaseException:
                self._due.update(due)
                self._woken.set()
                raise
            for agent, addressee in due.items():
                self._send(addressee, rows[agent], epoch, secret)
            for agent in misjudged:
                self._watch.repeat(agent, self._hub.clock.monotonic())

    def _wake(self, agent: AgentId) -> None:
        if agent in self._addressees:
            self._due.add(agent)
            self._woken.set()

    def _send(self, to: Addressee, rows: dict[str, Standing], epoch: int, secret: bytes) -> None:
        agent, news, sent = to.link.identity, [], dict[str, Posting | None]()
        for name, row in rows.items():
            posting = row.posting(name, agent, epoch)
            # An heir is always asked again: it may have been dropped and chosen anew in between.
            if posting != to.sent.get(name) or posting.heir:
                news.append(_with_key(posting, agent, secret))
            if agent in row.members:
                sent[name] = posting
        to.sent = sent
        if news:
            to.link.send(Postings(self._hub.clock.now(), news))
            self._watch.expect(agent, self._hub.clock.monotonic())


def _with_key(posting: Posting, agent: AgentId, secret: bytes) -> Posting:
    term = posting.term
    if not term.standby_grants or agent not in (term.leader, term.standby):
        return posting
    return replace(
        posting, key=hmac.digest(secret, f"{term.leader} {term.standby}".encode(), "sha256")
    )


def _pair_secret(tx: Tx, keys: Keys) -> bytes:
    if (sealed := get_setting(tx, "pair_secret")) is None:
        put_setting(tx, "pair_secret", sealed := keys.seal(secrets.token_hex(32)))
    return keys.unseal(sealed).encode()


def _read(
    tx: Tx, wanted: dict[AgentId, _Wanted], hub_id: str
) -> tuple[int, dict[AgentId, dict[str, Standing]], list[AgentId]]:
    """Each agent's terms, and the agents that another hub wrongly takes to be gone."""
    rows: dict[AgentId, dict[str, Standing]] = {agent: {} for agent in wanted}
    for env, name, row in standings.of_agents(tx, wanted):
        for agent in row.members:
            if agent in wanted and wanted[agent].env == env:
                rows[agent][name] = row
    left: dict[str, dict[str, list[AgentId]]] = defaultdict(lambda: defaultdict(list))
    for agent, (env, names) in wanted.items():
        for name in names:
            if name not in rows[agent]:
                left[env][name].append(agent)
    for env, former_members in left.items():
        for name, row in standings.named(tx, env, former_members).items():
            for agent in former_members[name]:
                rows[agent][name] = row
    misjudged = [
        agent
        for agent, contact in contacts.load(tx, wanted).items()
        if contact.hub_id != hub_id and contact.presence not in CONNECTED
    ]
    return standings.current_epoch(tx), rows, misjudged
