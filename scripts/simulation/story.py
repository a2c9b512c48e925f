"""One seed: a storm of faults, a recovery, and then one row of the fault table, to the letter."""

from shiftbell.times import SECOND
from simulation.agent import Agent
from simulation.faults import LONGEST_CASCADE, Faults
from simulation.hub import Hub
from simulation.world import HUB, SCHEDULE, TIMINGS, Deployment, NoProgressError, World, words

STORM_SECONDS = 60
RECOVERY_SECONDS = 45
ROW_SECONDS = 8
FOR_GOOD = 2**62


def play(seed, trace=None):
    """Raises `DoubleRunError` or `NoProgressError`. A trace is a list, which gains the lines."""
    world = World(seed, trace)
    random = world.random
    world.hub = Hub(world, None)
    world.agents = {name: Agent(world, name) for name in "abc"[: random.choice((1, 2, 2, 2, 3, 3))]}
    faults = Faults(world)
    world.hub.deployment = faults.deployment()
    _boot_all(world)
    rate = random.choice((0.2, 0.4, 0.7))
    for _ in range(STORM_SECONDS):
        world.advance()
        if random.random() < rate:
            faults.strike()
    _pass(world, LONGEST_CASCADE)
    policy = random.choice((None, None, None, None, "keepLeading", "standDown"))
    _recover(world, Deployment(policy=policy))
    row = random.choice(_rows_for(world))
    world.log("", "---", row.__name__.replace("_", " "))
    row(world, world.agents[world.hub.row.term.leader])
    return world


def _boot_all(world):
    for node in (world.hub, *world.agents.values()):
        node.boot()


def _recover(world, deployment):
    world.log("", "--- all is mended")
    world.blocks.clear()
    world.noise = 0
    for node in (world.hub, *world.agents.values()):
        node.skew, node.doomed = 0, False
    for agent in world.agents.values():
        agent.refuse(False)
    calm = 0
    for _ in range(RECOVERY_SECONDS):
        _boot_all(world)
        if world.hub.awake and world.hub.deployment != deployment:
            world.hub.deploy(deployment)
        world.advance()
        calm = calm + 1 if _is_well(world, deployment) else 0
        if calm >= 2:
            world.forget_the_future()
            for agent in world.agents.values():
                agent.notice_the_time()
            return
    raise NoProgressError(words("It did not recover from", world.hub.row))


def _is_well(world, deployment):
    hub, agents = world.hub, world.agents.values()
    row = hub.row
    if not (hub.awake and hub.deployment == deployment and row.epoch == hub.epoch):
        return False
    for agent in agents:
        linked = agent.link and not agent.link.broken and hub.presence(agent.name) == "steady"
        if not (agent.awake and linked and agent.job == deployment and not agent.member.leaving):
            return False
    paired = row.armed and row.term.standby and (row.hears_leader or row.term.stand_down)
    if len(agents) > 1 and deployment.policy != "keepLeading" and not paired:
        return False
    # A clock that ran ahead has left ticks behind that are not due again.
    ledgers = [ledger for agent in agents if (ledger := agent.ledger(SCHEDULE))]
    marks = [ledger.cursor for ledger in ledgers]
    marks += [last for ledger in ledgers for _, last in ledger.claimed]
    marks += [last for _, last in row.term.taken.ahead]
    if any(world.time < mark < world.time + 60 * SECOND for mark in marks):
        return False
    if row.spent and row.spent.after > world.time + TIMINGS.lead:
        return False
    return row.handover == "none" and world.ran.get(world.time, "") == row.term.leader


def _rows_for(world):
    term = world.hub.row.term
    if term.stand_down:
        rows = [stands_down_without_the_hub]
    elif term.standby:
        rows = [hub_is_down, hub_is_frozen, leader_loses_its_uplink, two_are_down]
    else:
        rows = [lone_agent_reboots_without_the_hub, others_wait_for_an_offline_leader]
    if term.standby:
        rows += [leader_dies, leader_is_cut_off, leader_hears_nobody]
        rows += [standby_dies, pair_cannot_reach_each_other]
    if len(world.agents) > 1:
        rows += [leader_shuts_down, another_is_promoted]
    return rows


def _pass(world, seconds=ROW_SECONDS):
    """The ticks that came due, each with the agent that ran it."""
    start = world.time
    for _ in range(seconds):
        world.advance()
    return [world.ran.get(tick) for tick in range(start + SECOND, world.time + 1, SECOND)]


def _require(holds, ran):
    if not holds:
        raise NoProgressError(f"The table's row does not hold. The ticks ran on {ran}.")


def _all_run_on(world, leader):
    ran = _pass(world)
    _require(set(ran) == {leader.name}, ran)


def _cut(world, one, *others):
    for other in others:
        world.blocks[one, other] = world.blocks[other, one] = FOR_GOOD, False


def _standby(world):
    return world.agents[world.hub.row.term.standby]


def _standby_takes_over(world, leader):
    standby = _standby(world).name
    ran = _pass(world, (TIMINGS.silence + 3 * TIMINGS.round) // SECOND)
    _require(ran[-1] == standby and ran.count(None) * SECOND <= TIMINGS.lead, ran)


def hub_is_down(world, leader):
    world.hub.crash()
    _all_run_on(world, leader)


def hub_is_frozen(world, leader):
    world.hub.stalled_until = world.time + 5 * SECOND
    _all_run_on(world, leader)


def leader_loses_its_uplink(world, leader):
    _cut(world, leader.name, HUB)
    _all_run_on(world, leader)


def pair_cannot_reach_each_other(world, leader):
    _cut(world, leader.name, _standby(world).name)
    _all_run_on(world, leader)


def standby_dies(world, leader):
    _standby(world).crash()
    _all_run_on(world, leader)


def leader_dies(world, leader):
    leader.crash()
    _standby_takes_over(world, leader)


def leader_is_cut_off(world, leader):
    _cut(world, leader.name, HUB, *world.agents)
    _standby_takes_over(world, leader)


def leader_hears_nobody(world, leader):
    for other in (HUB, *world.agents):
        world.blocks[other, leader.name] = FOR_GOOD, False
    standby = _standby(world).name
    ran = _pass(world, (TIMINGS.silence + 4 * TIMINGS.round) // SECOND)
    _require(ran[-1] == standby, ran)


def two_are_down(world, leader):
    _standby(world).crash()
    stands_down_without_the_hub(world, leader)


def stands_down_without_the_hub(world, leader):
    world.hub.crash()
    ran = _pass(world, 5)
    _require(not any(ran[TIMINGS.lead // SECOND :]), ran)


def lone_agent_reboots_without_the_hub(world, leader):
    world.hub.crash()
    leader.crash()
    leader.boot()
    _all_run_on(world, leader)


def others_wait_for_an_offline_leader(world, leader):
    _cut(world, leader.name, HUB)
    _all_run_on(world, leader)


def leader_shuts_down(world, leader):
    leader.shut_down()
    ran = _pass(world, 4)
    _require(all(ran) and leader.name not in ran, ran)


def another_is_promoted(world, leader):
    heir = world.random.choice([name for name in world.agents if name != leader.name])
    world.hub.promote(heir)
    ran = _pass(world, 4)
    _require(all(ran) and ran[-1] == heir, ran)
