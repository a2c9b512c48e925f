"""What can go wrong. Each fault mends by itself, some seconds later."""

from shiftbell.times import DAY, SECOND
from simulation.world import HUB, Deployment

LONGEST_FAULT = 8
LONGEST_CASCADE = 3
LONGEST_STEP = 9 * SECOND  # past the horizon of grants
YEARS = 71 * 365 * DAY


class Faults:
    def __init__(self, world):
        self._world = world
        self._random = world.random
        self._nodes = [world.hub, *world.agents.values()]
        self._backup = world.hub.disk
        # With two clocks that agree on 2098, only `promote --force` frees a schedule.
        self._time_traveller = self._random.choice(self._nodes)
        everything = [
            *(self.crash, self.crash_at_commit, self.shut_down, self.stall),
            *(self.cut, self.cut_one_way, self.isolate, self.make_noise, self.step_clock),
            *(
                self.redeploy,
                self.promote,
                self.relabel,
                self.refuse,
                self.cascade,
                self.back_up_or_restore,
            ),
        ]
        # Each seed leans on a few kinds, which reaches deeper than an even mix.
        self._kinds = self._random.sample(everything, self._random.randint(2, 6))
        self._kinds += [self.isolate, self.cut, self.crash]

    def strike(self):
        self._random.choice(self._kinds)()

    def _span(self):
        return self._random.randint(1, LONGEST_FAULT)

    def _node(self):
        """More often than not, one that matters."""
        term = self._world.hub.disk[0].term
        name = self._random.choice((term.leader, term.leader, term.standby, None))
        return self._world.agents.get(name) or self._random.choice(self._nodes)

    def _agent(self):
        return self._random.choice(self._nodes[1:])

    def crash(self):
        node = self._random.choice((self._node(), self._node(), self._world.hub))
        if node.up:
            node.crash()
            self._world.later(self._random.choice((1, self._span())), node.boot)

    def crash_at_commit(self):
        node = self._node()
        node.doomed = True
        self._world.later(self._span(), node.boot)

    def shut_down(self):
        if (agent := self._node()).up and agent.name != HUB:
            agent.shut_down()
            self._world.later(self._span(), agent.boot)

    def stall(self):
        node = self._node()
        node.stalled_until = self._world.time + self._span() * SECOND
        self._world.log(node.name, "stalls until", node.stalled_until)

    def _block(self, *directions):
        world = self._world
        block = world.time + self._span() * SECOND, self._random.random() < 0.4
        world.log("net", "blocks", directions, "until", block[0])
        world.blocks |= dict.fromkeys(directions, block)

    def cut(self):
        one, other = self._node().name, self._random.choice((self._node().name, HUB))
        self._block((one, other), (other, one))

    def cut_one_way(self):
        ends = [self._node().name, self._random.choice((self._node().name, HUB))]
        self._random.shuffle(ends)
        self._block(tuple(ends))

    def isolate(self):
        one, others = self._node().name, [node.name for node in self._nodes]
        self._block(*((one, other) for other in others), *((other, one) for other in others))

    def cascade(self):
        """Three faults in quick succession, as when a switch and a power rail fail."""
        for fault in (self.cut, self.isolate, self.crash):
            self._world.later(self._random.randint(1, LONGEST_CASCADE), fault)

    def make_noise(self):
        self._world.noise = self._random.choice((0.1, 0.3))
        self._world.later(self._span(), setattr, self._world, "noise", 0)

    def step_clock(self):
        node = self._node()
        node.skew = self._random.randint(-LONGEST_STEP, LONGEST_STEP)
        if node is self._time_traveller and self._random.random() < 0.5:
            node.skew = YEARS
        self._world.log(node.name, "has its clock set to", node.now)
        self._world.later(2 * self._span(), setattr, node, "skew", 0)

    def redeploy(self):
        if self._world.hub.awake:
            self._world.hub.deploy(None if self._random.random() < 0.2 else self.deployment())

    def deployment(self):
        choice = self._random.choice
        return Deployment(
            period=choice((1, 1, 1, 2, 3)) * SECOND,
            policy=choice((None, None, None, None, "keepLeading", "standDown")),
            catch_up=choice(("all", "all", "latest", "none")),
            site=choice((None, None, "north")),
            run_for=choice((0, 0, 0, 2)) * SECOND,
        )

    def promote(self):
        if self._world.hub.awake:
            self._world.hub.promote(self._agent().name)

    def relabel(self):
        agent = self._agent()
        agent.site = self._random.choice(("north", "south"))
        if agent.link:
            agent.link.fail(patience=1)

    def refuse(self):
        agent = self._agent()
        self._world.log(agent.name, "refuses the command")
        agent.refuse(True)
        self._world.later(self._span(), agent.refuse, False)

    def back_up_or_restore(self):
        hub = self._world.hub
        if self._random.random() < 0.5:
            self._backup = hub.disk
        else:
            hub.restore(self._backup)
            self._world.later(self._random.randint(1, 3), hub.boot)
