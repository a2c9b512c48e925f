"""Where each deployed schedule runs, and why failover is not armed when it is not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shiftbell.api.leading import Copy, CopyState, FleetRole, Placement
from shiftbell.lead.standing import Standing
from shiftbell.lead.term import AgentId
from shiftbell.wording import listed
from shiftbell_hub.deploy.deployments import Deployment, catalog, deployed
from shiftbell_hub.deploy.matching import matches
from shiftbell_hub.lead import contacts, standings
from shiftbell_hub.links.agents import (
    Agent,
    Holding,
    agent_with,
    agents_around,
    agents_in,
    holdings_in,
)
from shiftbell_hub.store.transaction import Tx

MOST_NAMES_SHOWN = 5
_ORDER: dict[FleetRole, int] = {"leader": 0, "standby": 1, "spare": 2, "active": 2}
_UNLED = Standing()


class _Obstacle(NamedTuple):
    words: str
    needs_attention: bool = False


def agents_concerned(tx: Tx, env: str, name: str | None) -> list[Agent]:
    """The few of a large fleet that may have a part in the schedule. With no name, all."""
    if name is None or (label := catalog(tx, env).rarest.get(name)) is None:
        return agents_in(tx, env)
    row = standings.named(tx, env, [name]).get(name, _UNLED)
    return agents_around(tx, env, name, label, row.members)


def placements(
    tx: Tx,
    env: str,
    name: str | None = None,
    with_copies: bool = True,
    agents: Sequence[Agent] | None = None,
) -> list[Placement]:
    """Without copies, the cost grows with schedules plus agents, and not with their product."""
    if not (deployments := deployed(tx, env, name)):
        return []
    rows = standings.in_env(tx, env) if name is None else standings.named(tx, env, [name])
    survey = _Survey(tx, env, agents_concerned(tx, env, name) if agents is None else agents)
    holdings = (
        {(h.identity, h.schedule): h for h in holdings_in(tx, env, name)} if with_copies else {}
    )
    found = []
    for deployment in deployments:
        row = rows.get(deployment.name, _UNLED)
        found.append(placement := survey.place(deployment, row))
        if with_copies:
            copies = survey.copies(deployment, row, placement.failover_armed, holdings)
            placement.copies = sorted(copies, key=lambda copy: (_ORDER[copy.role], copy.agent))
    return found


class _Survey:
    def __init__(self, tx: Tx, env: str, agents: Sequence[Agent]) -> None:
        self._tx = tx
        self._env = env
        self._rarest = catalog(tx, env).rarest
        self._agents = {agent.identity: agent for agent in agents}
        self._by_label: dict[tuple[str, str] | None, list[Agent]] = defaultdict(list)
        for agent in sorted(self._agents.values(), key=lambda agent: not agent.connected):
            for label in (None, *agent.labels.items()):
                self._by_label[label].append(agent)
        self._epoch = standings.current_epoch(tx)
        self._unconfirmed = contacts.unconfirmed(tx, env, self._epoch, MOST_NAMES_SHOWN)

    def place(self, deployment: Deployment, row: Standing) -> Placement:
        if not deployment.needs_term:
            return Placement(schedule=deployment.name, env=self._env, one_copy=False)
        term, obstacle = row.term, self._obstacle(deployment, row)
        return Placement(
            schedule=deployment.name,
            env=self._env,
            one_copy=True,
            term=term.number or None,
            leader=term.leader and self._name(term.leader),
            standby=term.standby and self._name(term.standby),
            failover_armed=obstacle is None,
            why_not_armed=obstacle.words if obstacle else None,
            needs_attention=bool(obstacle and obstacle.needs_attention),
        )

    def copies(
        self,
        deployment: Deployment,
        row: Standing,
        armed: bool,
        holdings: dict[tuple[AgentId, str], Holding],
    ) -> Iterator[Copy]:
        roles: dict[AgentId | None, FleetRole] = {
            row.term.leader: "leader",
            row.term.standby: "standby",
        }
        for agent in self._matching(deployment):
            role = roles.get(agent.identity, "spare") if deployment.needs_term else "active"
            holding = holdings.get((agent.identity, deployment.name))
            yield Copy(
                schedule=deployment.name,
                env=self._env,
                agent=agent.name,
                role=role,
                version=holding.version if holding else None,
                state=self._state(deployment, agent, role, holding),
                failover_armed=armed,
                problem=(holding.problem if holding else None) or deployment.problem,
            )

    def _matching(self, deployment: Deployment) -> Iterator[Agent]:
        """Those that are connected come first."""
        likely = self._by_label[self._rarest[deployment.name]]
        return (agent for agent in likely if matches(deployment.schedule, agent))

    def _state(
        self, deployment: Deployment, agent: Agent, role: FleetRole, holding: Holding | None
    ) -> CopyState:
        if not agent.connected:
            return "offline"
        if deployment.problem or (holding and holding.problem):
            return "error"
        if holding is None or holding.version != deployment.version:
            return "updating"
        if deployment.paused(self._tx.now):
            return "paused"
        return "running" if role in ("leader", "active") else "waiting"

    def _name(self, identity: AgentId) -> str:
        agent = self._agents.get(identity) or agent_with(self._tx, identity)
        return agent.name if agent else identity

    def _connected(self, identity: AgentId) -> bool:
        return identity in self._agents and self._agents[identity].connected

    def _obstacle(self, deployment: Deployment, row: Standing) -> _Obstacle | None:
        leader, standby = row.term.leader, row.term.standby
        waits = row.epoch != self._epoch and self._unconfirmed
        if row.armed and leader and standby and not waits:
            return self._of_pair(row, leader, standby)
        unfit = row.refusers | {leader}
        other = next((a for a in self._matching(deployment) if a.identity not in unfit), None)
        newcomer = other.name if other and other.connected else None
        if waits:
            return _Obstacle(
                "The hub was restored, and moves nothing until it has heard from "
                f"{listed(self._unconfirmed)}. Forget any that is gone for good, or run "
                f"{self._force(deployment, newcomer)}.",
                True,
            )
        if leader is None:
            if newcomer:
                return _Obstacle("A leader is being chosen.")
            return _Obstacle("There is no leader, as no matching agent is connected.", bool(other))
        replaced = leader not in self._agents
        if not row.armed and not self._connected(leader) and (newcomer or replaced):
            whom = f"{'the earlier agent called ' if replaced else ''}{self._name(leader)}"
            return _Obstacle(
                f"{newcomer or 'Any newcomer'} waits for {whom}, which is out of touch and never "
                f"released the lead. If it is gone for good, run "
                f"{self._force(deployment, newcomer)}.",
                True,
            )
        if deployment.schedule.when_hub_unreachable == "keepLeading":
            return _Obstacle("It has `whenHubUnreachable: keepLeading`, so it never pairs.")
        if standby and row.address is None and row.term.standby_grants:
            return _Obstacle(f"{self._name(standby)} has not yet opened its port as the standby.")
        if standby:
            return _Obstacle(f"{self._name(leader)} has not yet accepted its standby.")
        if other is None and (refusers := sorted(map(self._name, row.refusers))):
            return _Obstacle(f"It is refused on {listed(refusers[:MOST_NAMES_SHOWN])}.")
        if other is None:
            return _Obstacle("There is no second agent that matches. Add one for failover.")
        if newcomer is None:
            return _Obstacle("No second agent that matches is connected.")
        return _Obstacle("A standby is chosen once two agents have stayed connected for a while.")

    def _force(self, deployment: Deployment, agent: str | None) -> str:
        options = f"--env {self._env} --agent {agent or 'NAME'} --force"
        return f"`shiftbell promote {deployment.name} {options}`"

    def _of_pair(self, row: Standing, leader: AgentId, standby: AgentId) -> _Obstacle | None:
        if not self._connected(standby):
            return _Obstacle(f"The standby, {self._name(standby)}, is out of touch.")
        if row.term.stand_down or row.hears_leader:
            return None
        first, second = self._name(leader), self._name(standby)
        if row.hears_leader is None:
            return _Obstacle(f"{first} has not yet reached its standby, {second}.")
        return _Obstacle(
            f"{first} and {second} cannot reach each other, so ticks depend on the hub. "
            f"Let {first} connect to {row.address}, or start {second} with --peer-listen.",
            True,
        )
