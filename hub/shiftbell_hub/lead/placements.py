"""Where each deployed schedule runs, and why failover is not armed when it is not."""

from collections.abc import Callable
from typing import NamedTuple

from shiftbell.api.leading import Copy, CopyState, FleetRole, Placement
from shiftbell.lead.standing import Standing
from shiftbell.lead.term import AgentId
from shiftbell.wording import listed
from shiftbell_hub.agents import Agent, Holding, agent_with, agents_in, holdings_in
from shiftbell_hub.deployments import Deployment, catalog, why_unmatched
from shiftbell_hub.lead import contacts, standings
from shiftbell_hub.transaction import Tx

MOST_NAMES_SHOWN = 5
_ORDER: dict[FleetRole, int] = {"leader": 0, "standby": 1, "spare": 2, "active": 2}


class _Obstacle(NamedTuple):
    words: str
    needs_attention: bool = False


def placements(tx: Tx, env: str, name: str | None = None) -> list[Placement]:
    everything = catalog(tx, env)
    if name is not None and name not in everything.by_name:
        return []
    agents = agents_in(tx, env)
    if name is None:
        matching, rows = everything.agents_for(agents), standings.in_env(tx, env)
    else:
        matching = {name: list(filter(everything.by_name[name].fits, agents))}
        rows = standings.named(tx, env, [name])
    survey = _Survey(tx, env, name, agents)
    return [
        survey.place(everything.by_name[schedule], matches, rows.get(schedule) or Standing())
        for schedule, matches in matching.items()
    ]


class _Survey:
    def __init__(self, tx: Tx, env: str, name: str | None, agents: list[Agent]) -> None:
        self._tx = tx
        self._env = env
        self._agents = {agent.identity: agent for agent in agents}
        self._holdings = {(h.identity, h.schedule): h for h in holdings_in(tx, env, name)}
        self._epoch = standings.current_epoch(tx)
        self._unconfirmed = contacts.unconfirmed(tx, env, self._epoch, MOST_NAMES_SHOWN)

    def place(self, deployment: Deployment, matching: list[Agent], row: Standing) -> Placement:
        placement = Placement(
            schedule=deployment.name, env=self._env, one_copy=deployment.needs_term
        )
        roles: dict[AgentId | None, FleetRole] = {}
        if deployment.needs_term:
            term = row.term
            roles = {term.leader: "leader", term.standby: "standby"}
            placement.term = term.number or None
            placement.leader = self._name(term.leader) if term.leader else None
            placement.standby = self._name(term.standby) if term.standby else None
            obstacle = self._obstacle(deployment, matching, row)
            placement.failover_armed = obstacle is None
            if obstacle:
                placement.why_not_armed, placement.needs_attention = obstacle
        for agent in matching:
            role = roles.get(agent.identity, "spare" if deployment.needs_term else "active")
            holding = self._holdings.get((agent.identity, deployment.name))
            problem = holding.problem if holding else None
            copy = Copy(
                schedule=deployment.name,
                env=self._env,
                agent=agent.name,
                role=role,
                version=holding.version if holding else None,
                state=self._state(deployment, agent, role, holding),
                failover_armed=placement.failover_armed,
                problem=problem or deployment.problem,
            )
            placement.copies.append(copy)
        placement.copies.sort(key=lambda copy: _ORDER[copy.role])
        return placement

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

    def _obstacle(
        self, deployment: Deployment, matching: list[Agent], row: Standing
    ) -> _Obstacle | None:
        term = row.term
        others = [agent for agent in matching if agent.identity != term.leader]
        waiting = [agent.name for agent in others if agent.connected]

        def force() -> str:
            agent = next(iter(waiting), "NAME")
            return (
                f"`shiftbell promote {deployment.name} --env {self._env} --agent {agent} --force`"
            )

        if row.epoch != self._epoch and self._unconfirmed:
            return _Obstacle(
                f"The hub was restored, and moves nothing until {listed(self._unconfirmed)} "
                f"have reported. Forget those that are gone, or run {force()}.",
                True,
            )
        if term.leader is None:
            if not matching:
                return _Obstacle(
                    why_unmatched(deployment.schedule, self._agents.values()) or "", True
                )
            if not waiting:
                return _Obstacle(
                    "There is no leader, because no matching agent is connected.", True
                )
            return _Obstacle("A leader is being chosen.")
        if row.armed and term.standby:
            return self._of_pair(row, term.leader, term.standby)
        if not self._connected(term.leader) and not row.armed:
            gone = term.leader not in self._agents
            if waiting or gone:
                return self._of_newcomer(term.leader, waiting, force)
        if deployment.schedule.when_hub_unreachable == "keepLeading":
            return _Obstacle("It has `whenHubUnreachable: keepLeading`, so it never pairs.")
        if term.standby:
            standby = self._name(term.standby)
            if row.address is None and term.standby_grants:
                return _Obstacle(f"{standby} has not yet opened its port as the standby.")
            return _Obstacle(
                f"{self._name(term.leader)} has not yet accepted {standby} as standby."
            )
        if not others:
            return _Obstacle("There is no second agent that matches. Add one for failover.")
        if not waiting:
            return _Obstacle("No second agent that matches is connected.")
        return _Obstacle("A standby is chosen once two agents have stayed connected for a while.")

    def _of_newcomer(
        self, leader: AgentId, waiting: list[str], force: Callable[[], str]
    ) -> _Obstacle:
        name = self._name(leader)
        if leader not in self._agents:
            name = f"the agent that was called {name}"
        return _Obstacle(
            f"{next(iter(waiting), 'Any newcomer')} waits for {name}, which is out of touch and "
            f"never released the lead. If it is gone for good, run {force()}.",
            True,
        )

    def _of_pair(self, row: Standing, leader: AgentId, standby: AgentId) -> _Obstacle | None:
        if not self._connected(standby):
            return _Obstacle(f"The standby, {self._name(standby)}, is out of touch.")
        if row.term.stand_down or row.hears_leader:
            return None
        names = self._name(leader), self._name(standby)
        if row.hears_leader is None:
            return _Obstacle("{} has not yet reached its standby, {}.".format(*names))
        return _Obstacle(
            f"{names[0]} and {names[1]} cannot reach each other, so ticks depend on the hub. "
            f"Let {names[0]} connect to {row.address}, or start {names[1]} with --peer-listen.",
            True,
        )
