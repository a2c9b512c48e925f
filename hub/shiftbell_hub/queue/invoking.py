"""Running a schedule now, and cancelling a run."""

import random

from sqlalchemy import insert, select, update

from shiftbell.api.working import Cancelled, Invoke, Invoked
from shiftbell.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from shiftbell.schedule import Schedule
from shiftbell.times import format_time
from shiftbell.wording import listed, quoted
from shiftbell_hub.deploy import deployments
from shiftbell_hub.deploy.deployments import Deployment
from shiftbell_hub.deploy.matching import matches, why_unmatched
from shiftbell_hub.history import records
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.lead.placements import placements
from shiftbell_hub.links.agents import Agent, agent_with, agents_in, holdings_in, runs_in
from shiftbell_hub.queue import work
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.work import invocations
from shiftbell_hub.tables.work import work as items

_NOTHING_RUNS = "Nothing ran, and nothing will run later."


def invoke(tx: Tx, actor: str, request: Invoke) -> None:
    """Queue the run for one agent, unless this request has been seen before."""
    run_id, env, name = str(request.run_id), request.env, request.schedule
    earlier = tx.execute(select(invocations).where(invocations.c.run_id == run_id)).first()
    if earlier and (earlier.env, earlier.schedule) == (env, name):
        return
    queued = work.entries_where(tx, items.c.run_id == run_id)
    if earlier or queued or records.of_run(tx, run_id) or runs_in(tx, run_id=run_id):
        raise ConflictError(f"The run ID {run_id} has been used before.")
    deployment = deployments.require(tx, env, name)
    if deployment.resolved is None:
        raise ConflictError(f"{name} cannot run in {env}. {deployment.problem}")
    _check_endpoint(deployment.resolved, request.endpoint)
    agent = _choose(tx, deployment, request.agent)
    target = {"worker": agent.identity, "worker_name": agent.name, "endpoint": request.endpoint}
    work.add(tx, [work.row(deployment, "invoke", tx.now, run_id, wait=request.wait, **target)])
    tx.execute(
        insert(invocations), {"run_id": run_id, "env": env, "schedule": name, "time": tx.now}
    )
    message = f"{actor} invoked {name} on {agent.name}."
    add_event(tx, env, "audit", message, name, agent.name, {"by": actor, "run_id": run_id})


def answer(tx: Tx, run_id: str) -> Invoked | None:
    """None while the agent has yet to take it."""
    row = tx.execute(select(invocations).where(invocations.c.run_id == run_id)).one()
    if row.refusal:
        raise UnavailableError(row.refusal)
    return Invoked(run_id, row.schedule, row.env, row.agent) if row.agent else None


def withdraw(tx: Tx, run_id: str, why: str | None = None) -> None:
    """Unless it has been taken. It leaves no record: an agent out of touch is not a failed job."""
    for entry in work.entries_where(tx, items.c.run_id == run_id, items.c.state == "waiting"):
        work.forget(tx, entry.env, [run_id])
        refusal = f"{why or f'The agent {entry.worker_name} did not answer.'} {_NOTHING_RUNS}"
        tx.execute(
            update(invocations).where(invocations.c.run_id == run_id).values(refusal=refusal)
        )
        tx.notify(work.INVOKED)


def _check_endpoint(schedule: Schedule, endpoint: str | None) -> None:
    task = schedule.task
    routes = task.spec.get("direct", {}) if task and task.kind == "route" else {}
    known = [f"direct:{name}" for name in dict.fromkeys(["schedule", *routes])]
    if endpoint is not None and endpoint.replace("://", ":", 1) not in known:
        raise InvalidError(
            f"{schedule.name} has no endpoint {quoted(endpoint)}. It has {listed(known)}."
        )


def _choose(tx: Tx, deployment: Deployment, wanted: str | None) -> Agent:
    name, env = deployment.name, deployment.env
    agents = agents_in(tx, env)
    if wanted is not None:
        agents = [agent for agent in agents if agent.name == wanted]
        if not agents:
            raise NotFoundError(f"{env} has no agent {quoted(wanted)}. See `shiftbell get agents`.")
        if not matches(deployment.schedule, agents[0]):
            raise InvalidError(f"{wanted} lacks a label or a feature that {name} needs.")
    elif reason := why_unmatched(deployment.schedule, agents):
        raise UnavailableError(f"{reason} {_NOTHING_RUNS}")
    agents = [agent for agent in agents if matches(deployment.schedule, agent)]
    hint = ""
    if wanted is None and deployment.needs_term:
        leaders = {placement.leader for placement in placements(tx, env, name)}
        if leading := [agent for agent in agents if agent.name in leaders]:
            if others := [agent.name for agent in agents if agent.connected]:
                hint = f" To run it elsewhere, add --agent {others[0]}."
            agents = leading
    if connected := [agent for agent in agents if agent.connected]:
        unable = {held.identity for held in holdings_in(tx, env, name) if held.problem}
        return random.choice([a for a in connected if a.identity not in unable] or connected)
    last = max(agents, key=lambda agent: agent.last_contact)
    raise UnavailableError(
        f"No agent for {name} can be reached: {last.name} has been out of touch since "
        f"{format_time(last.last_contact)}. {_NOTHING_RUNS}{hint}"
    )


def cancel(tx: Tx, actor: str, only_env: str | None, run_id: str) -> Cancelled:
    queued = work.entries_where(tx, items.c.run_id == run_id)
    entry = next((entry for entry in queued if only_env in (None, entry.env)), None)
    if entry and entry.state == "waiting":
        if entry.cause == "invoke":
            withdraw(tx, run_id, f"{actor} cancelled the run.")
        else:
            work.close(tx, [entry], "cancelled", "The run was cancelled before it started.")
        message = f"Took {run_id} of {entry.schedule} out of the queue in {entry.env}."
        done = Cancelled(run_id, entry.schedule, entry.env, None, message)
    elif entry and entry.worker:
        done = _ask(tx, run_id, entry.schedule, entry.env, entry.worker)
    elif (ended := records.of_run(tx, run_id, only_env)) and ended.record.outcome != "unknown":
        raise ConflictError(f"That run has already ended: {ended.record.message}")
    elif running := runs_in(tx, only_env, run_id=run_id):
        done = _ask(tx, run_id, running[0].schedule, running[0].env, running[0].identity)
    else:
        raise NotFoundError(f"The hub knows of no run {quoted(run_id)} that is in flight.")
    message = f"{actor} cancelled the run {run_id} of {done.schedule}."
    body = {"by": actor, "run_id": run_id}
    add_event(tx, done.env, "audit", message, done.schedule, done.agent, body)
    return done


def _ask(tx: Tx, run_id: str, schedule: str, env: str, identity: str) -> Cancelled:
    work.ask_to_cancel(tx, env, run_id, identity)
    agent = agent_with(tx, identity)
    assert agent
    message = f"Told {agent.name} to end {run_id} of {schedule} in {env}."
    if not agent.connected:
        message = f"{agent.name} is out of touch. It will end {run_id} in {env} when it returns."
    return Cancelled(run_id, schedule, env, agent.name, message)
