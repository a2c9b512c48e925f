"""Listing and removing agents."""

from shiftbell.api.agents import AgentInfo, ListAgents, RemoveAgent
from shiftbell.errors import ConflictError, NotFoundError
from shiftbell.times import to_datetime
from shiftbell.wording import quoted
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import serves
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.hub import Hub
from shiftbell_hub.links import admission
from shiftbell_hub.links.agents import agent_named, agents_in
from shiftbell_hub.store.transaction import Tx


@serves(ListAgents)
async def list_agents(hub: Hub, caller: Caller, request: ListAgents) -> list[AgentInfo]:
    return [
        AgentInfo(
            agent.name,
            agent.env,
            agent.identity,
            agent.connected,
            agent.version,
            dict(agent.labels),
            to_datetime(agent.last_contact),
            agent.backlog,
            agent.disk_used,
            agent.disk_budget,
            agent.skew,
            agent.problem,
        )
        for agent in await hub.db.read(agents_in, request.env)
    ]


@serves(RemoveAgent)
async def remove_agent(hub: Hub, caller: Caller, request: RemoveAgent) -> None:
    await hub.db.write(_remove, caller, request.env, request.name)


def _remove(tx: Tx, caller: Caller, env: str, name: str) -> None:
    agent = agent_named(tx, env, name)
    if agent is None:
        raise NotFoundError(f"There is no agent {quoted(name)} in {env}.")
    if agent.connected:
        raise ConflictError(f"{name} is connected. Stop it, or revoke its token, first.")
    admission.remove(tx, agent.identity, env, name, f"{name} was removed.")
    add_event(tx, env, "audit", f"{caller.name} removed the agent {name}.", agent=name)
