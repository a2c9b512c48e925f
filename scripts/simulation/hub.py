"""The hub: the product's rules and watch, around one row and a few contacts."""

from typing import NamedTuple

from msgspec.structs import replace

from shiftbell.lead import placing, standing
from shiftbell.lead.watch import CONNECTED, PRESENT, Watch
from shiftbell.wire.lead import Grants, Postings
from simulation.world import HUB, SCHEDULE, TIMINGS, Node


class Contact(NamedTuple):
    site: str | None = None
    presence: str = "absent"
    epoch: int = 0


_STRANGER = Contact()


class Hub(Node):
    """It is its own `Scene`."""

    def __init__(self, world, deployment):
        super().__init__(world, HUB)
        self.deployment = deployment
        self.epoch = 0
        self.owed_after = None
        self.disk = standing.Standing(), {}
        self._links = {}

    # Its life

    def boot(self):
        if self.up:
            return
        self.world.log(HUB, "boots")
        self.up, self.doomed = True, False
        self.row, self._contacts = self.disk[0], dict(self.disk[1])
        self._watch = Watch(TIMINGS, self.world.time)
        self._sent = {}
        for agent, contact in self._contacts.items():
            if contact.presence != "absent":
                self._watch.adopt(agent, self.world.time)
        self._settle()

    def crash(self):
        self.world.log(HUB, "is down")
        self.up = False
        for agent in self.world.agents.values():
            if agent.link:
                agent.link.fail()
        self._links = {}

    def restore(self, backup):
        self.world.log(HUB, "is restored to", backup[0].term)
        self.crash()
        self.disk, self.epoch = backup, self.world.time

    def commit(self):
        if not self.doomed or self.world.random.random() < 0.5:
            self.disk = self.row, dict(self._contacts)
        if self.doomed:
            self.crash()
        return self.up

    def round(self):
        if changes := self._watch.changes(self.world.time):
            self._settle(changes)

    # What reaches it

    def deploy(self, deployment):
        self.world.log(HUB, "deploys", deployment)
        self.deployment = deployment
        for link in self._links.values():
            self._assign(link)
        self._settle()

    def promote(self, agent):
        leader = self.row.term.leader
        if leader != agent and self.row.epoch == self.epoch and self.presence(leader) in CONNECTED:
            self.world.log(HUB, "promotes", agent)
            self.row = replace(self.row, promoted=agent)
            self._settle()

    def receive(self, link, report):
        agent, now, epoch = link.agent.name, self.now, self.epoch
        if link.epoch != epoch:
            return
        if report.hello and link is link.agent.link:
            self._links[agent] = link
            self._contacts[agent] = Contact(link.site, "away", epoch)
            self._sent[agent] = None
            self._assign(link)
        if (link := self._links.get(agent)) is None:
            return
        self._watch.hear(agent, report, self.world.time)
        for statement in report.statements:
            self.row = standing.hear(self.row, agent, statement, epoch, now, TIMINGS.horizon)
        granted = {}
        if ask := report.ask:
            self.row = standing.note_busy(self.row, agent, ask.busy.get(SCHEDULE), ask.at, now)
            want = ask.wants.get(SCHEDULE)
            if want and (
                row := standing.grant(self.row, agent, want, epoch, now + TIMINGS.horizon)
            ):
                self.row, granted = row, ask.wants
        if report.statements or self._watch.has_changes:
            self._settle()
        elif granted:
            self.commit()
        if ask and self.up:
            link.send(self, link.agent, Grants(granted))

    def lose(self, link):
        if self._links.get(link.agent.name) is link:
            del self._links[link.agent.name]
            self._watch.lose(link.agent.name, self.world.time)

    def _assign(self, link):
        link.send(self, link.agent, self.deployment if self.matches(link.agent.name) else None)

    def _settle(self, changes=None):
        for agent, presence in (changes or self._watch.changes(self.world.time)).items():
            self._contacts[agent] = self._contacts.get(agent, _STRANGER)._replace(presence=presence)
            self.world.log(HUB, "sees", agent, "as", presence)
        before, self.row = self.disk[0], placing.settle(self.row, self)
        if not self.commit():
            return
        if self.row.term != before.term:
            self.world.log(HUB, "has", self.row.term)
            new_leader = self.row.led_since != before.led_since
            self.world.takeovers += new_leader and self.row.succession.cause == "silent"
        members = self.row.members
        for agent, link in self._links.items():
            if agent in members or agent in self._sent:
                self._post(link, agent, agent in members)

    def _post(self, link, agent, is_member):
        posting = self.row.posting(SCHEDULE, agent, self.epoch)
        if posting != self._sent.get(agent):
            link.send(self, link.agent, Postings(self.now, [posting]))
            self._watch.expect(agent, self.world.time)
        self._sent[agent] = posting
        if not is_member:
            del self._sent[agent]

    # The scene

    @property
    def deployed(self):
        return self.deployment is not None

    @property
    def policy(self):
        return self.deployment and self.deployment.policy

    def presence(self, agent):
        return self._contacts.get(agent, _STRANGER).presence

    def matches(self, agent):
        site = self._contacts.get(agent, _STRANGER).site
        return bool(site and self.deployment) and self.deployment.site in (None, site)

    def candidates(self):
        present = [a for a in sorted(self._contacts) if self.presence(a) in PRESENT]
        return sorted(filter(self.matches, present), key=lambda a: self.presence(a) != "steady")

    def all_confirmed(self):
        epochs = (self._contacts.get(agent, _STRANGER).epoch for agent in self.world.agents)
        return all(epoch == self.epoch for epoch in epochs)
