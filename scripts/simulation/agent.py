"""An agent: the product's member and ledger, on a disk that keeps only what was committed."""

from shiftbell import ledger as ledgers
from shiftbell.lead import member
from shiftbell.ledger import Ledger, Permit, Rules
from shiftbell.times import SECOND
from simulation.world import SCHEDULE, TIMINGS, Node

CATCH_UP_WINDOW = 10 * SECOND


class Link:
    """One connection to the hub. Each end learns of its end in its own time."""

    def __init__(self, agent, hub):
        self.agent, self.hub = agent, hub
        self.site = agent.site
        self.epoch = hub.epoch
        self.broken = False
        self._sent, self._arrived = {agent: 0, hub: 0}, {agent: 0, hub: 0}

    def send(self, source, target, message):
        self._sent[target] += 1
        number = self._sent[target]
        if not self.agent.world.send(source, target, self._arrive, target, number, message):
            self.fail()

    def _arrive(self, target, number, message):
        """Even a message from an earlier connection is read. It just costs the present one."""
        self._arrived[target] += 1
        present = self.agent.link
        if present and (present is not self or number != self._arrived[target]):
            present.fail()
        target.receive(self, message)

    def fail(self, patience=4):
        """As with TCP, a connection that has lost a message does not last."""
        if not self.broken:
            self.broken = True
            world = self.agent.world
            world.later(world.random.randint(1, patience), self.agent.lose, self)
            world.later(world.random.randint(1, patience), self.hub.lose, self)


class Agent(Node):
    def __init__(self, world, name):
        super().__init__(world, name)
        self.site = "north"
        self.refusing = False
        self.disk = {}
        self.link = None

    # Its life

    def boot(self):
        if self.up:
            return
        self.world.log(self.name, "boots")
        self.up, self.doomed = True, False
        self._staged = {}
        self._promised = False
        self._permit = self._leave_by = None
        self._busy_until = 0
        self._ledger, self.job = self.disk.get("ledger"), self.disk.get("job")
        seats = {SCHEDULE: self.disk["seat"]} if "seat" in self.disk else {}
        self.member = member.Member(self.name, seats, self, TIMINGS, self.world.time)
        self.member.start(self.now)

    def crash(self):
        self.world.log(self.name, "is down")
        self.up = False
        if self.link:
            self.link.fail()
            self.link = None

    def shut_down(self):
        self.world.log(self.name, "is told to stop")
        self.member.leaving = True
        self._leave_by = max(self.world.time, self._busy_until) + TIMINGS.handover
        if self.awake:
            self._step()

    def refuse(self, refusing):
        self.refusing = refusing
        if self.up:
            self.member.rescheduled(self.now)

    def notice_the_time(self):
        """A ledger that was left in 2098 owes nothing before the moment that it is next used."""
        if self._ledger:
            self._ledger = self._staged["ledger"] = ledgers.follow_clock(self._ledger, self.now)

    def commit(self):
        """Returns whether the agent lived to see it done."""
        if not self.doomed or self.world.random.random() < 0.5:
            self.disk |= self._staged
        self._staged.clear()
        self._promised = False
        if self.doomed:
            self.crash()
        return self.up

    def round(self):
        world, hub = self.world, self.world.hub
        reachable = world.is_open(self.name, hub.name) and world.is_open(hub.name, self.name)
        if self.link is None and hub.awake and reachable:
            self.link = Link(self, hub)
            self.member.connected()
        self._step()

    def fire(self):
        """What the scheduler does: claim, commit, and only then start."""
        world = self.world
        if self._leave_by is not None:
            finished = self.is_idle(SCHEDULE) and self.member.handed_over
            if finished or world.time >= self._leave_by:
                self.crash()
            return
        if not (self.job and self._permit):
            return
        if self._ledger is None:
            after = self._permit.after
            self._ledger = Ledger(self.now - 1 if after is None else after)
        rules = Rules(self.job.catch_up, CATCH_UP_WINDOW, None, self._permit)
        while True:
            decision = ledgers.decide(self._ledger, self.job, rules, self.now)
            self._ledger = decision.ledger
            if decision.tick is None:
                return
            self._ledger = self._staged["ledger"] = ledgers.claim(self._ledger, decision.tick)
            if not self.commit():
                return
            world.run_tick(self.name, decision.tick)
            self._busy_until = world.time + self.job.run_for

    # What reaches it

    def receive(self, link, message):
        if self.link is None or link.epoch != self.link.epoch:
            return
        if isinstance(message, member.Grants):
            self.member.granted(member.HUB, message, self.now)
        elif isinstance(message, member.Postings):
            self.member.told(message, self.now, self.world.time)
            self._step()
        elif link is self.link:
            self.job = self._staged["job"] = message
            self.member.rescheduled(self.now)
            if self.commit():
                self._step()

    def lose(self, link):
        if link is self.link:
            self.link = None
            self.member.disconnected()

    def answer(self, leader, ask):
        if leader.name not in self.member.leaders:
            return
        grants = self.member.asked(leader.name, ask, self.now, self.world.time)
        if not self._promised or self.commit():
            self.world.send(self, leader, leader.hear_standby, self.name, grants)
            if self.member.has_news:
                self._step()

    def hear_standby(self, standby, grants):
        self.member.granted(standby, grants, self.now)

    def _step(self):
        self.member.listening(self.name)
        report, asks = self.member.step(self.now, self.world.time)
        if self._promised and not self.commit():
            return
        if report and self.link:
            self.link.send(self, self.world.hub, report)
        for peer, ask in asks.items():
            standby = self.world.agents[peer.address]
            self.world.send(self, standby, standby.answer, self, ask)

    # The member's host

    def ticks(self, _):
        return self.job

    def ledger(self, _):
        return self._ledger

    def is_idle(self, _):
        return self._busy_until <= self.world.time

    def refuses(self, _):
        return self.refusing

    def busy(self):
        return {} if self.is_idle(SCHEDULE) else {SCHEDULE: self._busy_until + self.skew}

    def permit(self, _, permit):
        self._permit = permit

    def give_up(self, _, after, through, why):
        if self.job and self._ledger:
            rules = Rules(permit=Permit(after))
            self._ledger, _ = ledgers.settle(self._ledger, self.job, rules, through)
            self._staged["ledger"] = self._ledger

    def save(self, _, seat, *, promise):
        self._staged["seat"] = seat
        self._promised |= promise
