"""Moving the lead because an operator says so."""

from typing import Literal

from msgspec.structs import replace

from shiftbell.api.leading import Promote
from shiftbell.errors import ConflictError, NotFoundError
from shiftbell.lead import standing as rules
from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import Timings
from shiftbell.lead.watch import CONNECTED, PRESENT
from shiftbell.wording import quoted
from shiftbell_hub.deploy.deployments import require
from shiftbell_hub.deploy.matching import matches
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.lead import standings
from shiftbell_hub.lead.desk import Desk
from shiftbell_hub.links.agents import agent_named
from shiftbell_hub.store.transaction import Tx

type Progress = Literal["leads", "waits", "dropped"]


def promote(tx: Tx, request: Promote, actor: str, timings: Timings) -> tuple[AgentId, bool]:
    """Returns the agent's identity, and whether anything had to change."""
    name, env = request.schedule, request.env
    desk = Desk(tx, env, standings.current_epoch(tx))
    heir = _eligible(desk, request)
    desk.fetch([name])
    row = desk[name]
    if heir in row.refusers:
        raise ConflictError(f"{request.agent} refuses to run {name}. `shiftbell status` says why.")
    in_doubt = row.epoch != desk.epoch
    # Forcing the leader itself frees it from claims that a wrong clock has left in its way.
    if row.term.leader == heir and not request.force:
        desk[name] = replace(row, promoted=None)
    elif request.force:
        desk[name] = rules.force(row, heir, desk.epoch, tx.now, timings.horizon)
    elif in_doubt:
        raise ConflictError(
            "The hub was restored, and some agents have not yet confirmed their terms. "
            "Wait for them, or add --force; a tick may then run twice."
        )
    else:
        _require_leader_in_touch(desk, row)
        desk[name] = replace(row, promoted=heir)
    changed = request.force or row.term.leader != heir
    if changed:
        message = (
            f"{actor} promoted {request.agent} for {name}{' by force' if request.force else ''}."
        )
        add_event(tx, env, "audit", message, name, request.agent, {"actor": actor})
    desk.unsettled.add(name)
    desk.close()
    return heir, changed


def progress(tx: Tx, env: str, name: str, heir: AgentId) -> Progress:
    row = standings.named(tx, env, [name])[name]
    if row.term.leader == heir:
        return "leads"
    return "waits" if row.promoted == heir else "dropped"


def _require_leader_in_touch(desk: Desk, row: rules.Standing) -> None:
    def in_touch(agent: AgentId | None) -> bool:
        contact = desk.contact(agent) if agent else None
        return contact is not None and contact.presence in CONNECTED

    leader, standby = row.term.leader, row.term.standby
    if leader is None or in_touch(leader):
        return
    advice = "If it is gone for good, add --force; a tick may then run twice."
    if row.armed and in_touch(standby):
        advice = (
            f"Its standby, {desk.name_of(standby)}, takes over within seconds if it is gone. "
            "Promote after that, or add --force; a tick may then run twice."
        )
    raise ConflictError(
        f"The leader, {desk.name_of(leader)}, is out of touch and may still be running ticks. "
        + advice
    )


def _eligible(desk: Desk, request: Promote) -> AgentId:
    name, env = request.schedule, request.env
    deployment = require(desk.tx, env, name)
    if not deployment.needs_term:
        raise ConflictError(
            f"{name} has no leader. Only a singleton whose ticks the agents fire has one."
        )
    agent = agent_named(desk.tx, env, request.agent)
    if agent is None:
        raise NotFoundError(
            f"There is no agent {quoted(request.agent)} in {env}. "
            f"`shiftbell get agents --env {env}` lists them."
        )
    if not matches(deployment.schedule, agent):
        raise ConflictError(f"{agent.name} does not meet the requirements of {name}.")
    contact = desk.contact(agent.identity)
    if not (contact and contact.presence in PRESENT):
        raise ConflictError(f"{agent.name} is out of touch, so it cannot take the lead.")
    return agent.identity
