"""All that has happened since the last write, and the one transaction that deals with it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shiftbell.lead import standing as rules
from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import Timings
from shiftbell.lead.watch import PRESENT, Presence
from shiftbell.times import Millis
from shiftbell.wire.lead import Grants, Report, Ticks
from shiftbell_hub.deploy.deployments import Catalog
from shiftbell_hub.environments import environment_names
from shiftbell_hub.lead import contacts, standings
from shiftbell_hub.lead.desk import Desk
from shiftbell_hub.links.gateway import AgentLink
from shiftbell_hub.store.transaction import Tx


class Letter(NamedTuple):
    link: AgentLink
    report: Report
    busy: dict[str, Millis | None]  # runs in flight that have begun or ended


@dataclass
class Agenda:
    letters: list[Letter] = field(default_factory=list)
    asks: dict[AgentId, Letter] = field(default_factory=dict)  # a newer one covers an older
    presences: dict[AgentId, Presence] = field(default_factory=dict)
    redeployed: set[str] = field(default_factory=set)  # environments
    regrouped: set[str] = field(default_factory=set)  # environments whose agents came or went
    hubs_changed: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def put_back(self, older: Agenda) -> None:
        self.letters[:0] = older.letters
        self.asks = older.asks | self.asks
        self.presences = older.presences | self.presences
        self.redeployed |= older.redeployed
        self.regrouped |= older.regrouped
        self.hubs_changed |= older.hubs_changed


class Minutes(NamedTuple):
    """What the hub does once the transaction has committed."""

    answers: list[tuple[AgentLink, Grants]]
    adopted: list[AgentId]
    catalogs: dict[str, Catalog]


class _Desks(dict[str, Desk]):
    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.epoch = standings.current_epoch(tx)

    def __missing__(self, env: str) -> Desk:
        desk = self[env] = Desk(self.tx, env, self.epoch)
        return desk


def work_through(
    tx: Tx, agenda: Agenda, hub_id: str, catalogs: dict[str, Catalog], timings: Timings
) -> Minutes:
    """`catalogs` are the deployments that this hub has already acted on."""
    desks = _Desks(tx)
    arrivals = {link.identity: link for link, report, _ in agenda.letters if report.hello}
    contacts.greet(tx, hub_id, desks.epoch, arrivals.values())
    contacts.mark(tx, hub_id, agenda.presences)
    adopted = contacts.adopt_orphans(tx, hub_id) if agenda.hubs_changed else []
    _unsettle_around(desks, agenda.presences)

    # A hub that died may have deployed something and not placed it.
    envs = environment_names(tx) if agenda.hubs_changed else agenda.redeployed
    seen = {env: _unsettle_redeployed(desks[env], catalogs.get(env)) for env in envs}
    answers = _read(desks, [*agenda.letters, *agenda.asks.values()], timings)
    if desks.epoch:
        for env in agenda.regrouped | {link.env for link in arrivals.values()}:
            if standings.in_doubt(tx, env, desks.epoch, limit=1) and desks[env].all_confirmed:
                desks[env].unsettled.update(standings.in_doubt(tx, env, desks.epoch))
    for desk in desks.values():
        desk.close()
    return Minutes(answers, adopted, seen)


def _unsettle_around(desks: _Desks, presences: dict[AgentId, Presence]) -> None:
    """The terms in which these agents have a part, or could now have one."""
    for env, name, row in standings.of_agents(desks.tx, presences):
        desks[env].offer(name, row)
        desks[env].unsettled.add(name)
    present = (agent for agent, presence in presences.items() if presence in PRESENT)
    alike = {(c.env, c.abilities): c for c in contacts.load(desks.tx, present).values()}
    for contact in alike.values():
        desk = desks[contact.env]
        desk.unsettled.update(d.name for d in desk.catalog.matching(contact) if d.needs_term)


def _unsettle_redeployed(desk: Desk, seen: Catalog | None) -> Catalog:
    now = desk.catalog.by_name
    if seen is None:
        for name, row in standings.in_env(desk.tx, desk.env).items():
            desk.offer(name, row)
            desk.unsettled.add(name)
    before = seen.by_name if seen else {}
    desk.unsettled.update(before.keys() - now.keys())
    desk.unsettled.update(
        n for n, d in now.items() if n not in before or before[n].stamp != d.stamp
    )
    return desk.catalog


def _read(desks: _Desks, letters: list[Letter], timings: Timings) -> list[tuple[AgentLink, Grants]]:
    mentioned: dict[str, set[str]] = {}
    for link, report, busy in letters:
        names = mentioned.setdefault(link.env, set())
        names.update(busy, report.ask.wants if report.ask else ())
        names.update(statement.schedule for statement in report.statements)
    for env, names in mentioned.items():
        desks[env].fetch(names)

    answers = []
    now, epoch = desks.tx.now, desks.epoch
    for link, report, busy in letters:
        desk, agent = desks[link.env], link.identity
        for statement in report.statements:
            name = statement.schedule
            desk[name] = rules.hear(desk[name], agent, statement, epoch, now, timings.horizon)
            desk.unsettled.add(name)
        if (ask := report.ask) is None:
            continue
        for name, until in busy.items():
            desk[name] = rules.note_busy(desk[name], agent, until, ask.at, now)
        granted: Ticks = {}
        for name, want in ask.wants.items():
            if row := rules.grant(desk[name], agent, want, epoch, now + timings.horizon):
                desk[name], granted[name] = row, want
        answers.append((link, Grants(granted)))
    return answers
