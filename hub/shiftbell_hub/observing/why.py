"""Gathers what the hub knows about one tick, for `why` to explain."""

from collections.abc import Sequence

from sqlalchemy import select

from shiftbell.api.observing import Explanation, Why
from shiftbell.dispatching import is_queued
from shiftbell.ledger import LONGEST_UNRECORDED
from shiftbell.observing.why import Evidence, Made, Underway, explain, spans
from shiftbell.observing.words import when
from shiftbell.times import Millis, to_millis
from shiftbell.wording import counted
from shiftbell_hub.deploy.deployments import Deployment, changes
from shiftbell_hub.history import records
from shiftbell_hub.links.agents import Agent, agent_named
from shiftbell_hub.observing.roster import Roster
from shiftbell_hub.observing.scope import environments_with
from shiftbell_hub.queue import work
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import summaries

MOST_RECORDS = 10_000  # of one tick


def explanations(tx: Tx, request: Why) -> list[Explanation]:
    name, at = request.schedule, to_millis(request.at)
    found = [
        explain(name, env, at, tx.now, _Inquiry(Roster(tx, env, name), request).evidence)
        for env in environments_with(tx, request.env, name)
    ]
    where = f" in {request.env}" if request.env else ""
    never = Evidence(absence=f"it has never been deployed{where}.")
    return found or [explain(name, request.env, at, tx.now, lambda _: never)]


class _Inquiry:
    def __init__(self, roster: Roster, request: Why) -> None:
        self._roster, self._tx, self._env = roster, roster.tx, roster.env
        self._name, self._agent = request.schedule, request.agent

    def evidence(self, at: Millis) -> Evidence:
        near = records.between(self._tx, self._env, self._name, at, at, MOST_RECORDS)
        evidence = Evidence(
            records=[
                Made(each.agent, each.record)
                for each in near
                if spans(each.record, at) and self._agent in (None, each.agent)
            ],
            underway=[run for run in self._underway(at) if self._agent in (None, run.agent)],
            elsewhere=[e.agent for e in near if e.agent and spans(e.record, at)],
            forgotten=at <= self._forgotten_through(),
        )
        latest = changes(self._tx, self._env, self._name, limit=1, through=at)
        holders = self._roster.holders(self._name)
        if latest and latest[0].deployment:
            self._add_deployment(evidence, latest[0].deployment, at)
        elif own := [(agent, held.own) for agent, held in holders if held.own]:
            asked_about = [schedule for agent, schedule in own if agent.name == self._agent]
            evidence.schedule, evidence.every_agent = (asked_about or [own[0][1]])[0], True
            self._add_agents(evidence, [agent for agent, _ in own], at)
        elif latest:
            undeployed = f"{latest[0].actor} had undeployed it at {when(latest[0].time)}"
            evidence.absence = f"{undeployed}."
        else:
            evidence.absence = f"it was not deployed in {self._env} then."
        return evidence

    def _add_deployment(self, evidence: Evidence, then: Deployment, at: Millis) -> None:
        evidence.schedule, evidence.problem = then.resolved, then.problem
        evidence.paused = then.paused(at)
        evidence.unplaced = self._roster.why_unmatched(then)
        if is_queued(then.schedule):
            for name in self._roster.held_back_by(self._name):
                evidence.silent[name] = "has yet to hand this schedule over to the queue"
        else:
            evidence.every_agent = not then.needs_term
            # Any agent that holds it may have led then, whoever leads now.
            holders = [agent for agent, _ in self._roster.holders(self._name)]
            placement = self._roster.placements.get(self._name)
            pair = (placement.leader, placement.standby) if placement and then.needs_term else ()
            paired = [agent for agent in holders if agent.name in pair]
            absent = [agent for agent in holders if not agent.connected and agent not in paired]
            self._add_agents(evidence, paired + absent if paired else holders, at)
            if not holders and not evidence.unplaced:
                evidence.unplaced = "No agent has received the schedule yet."

    def _add_agents(self, evidence: Evidence, agents: Sequence[Agent], at: Millis) -> None:
        heard = []
        for agent in agents:
            if self._agent not in (None, agent.name):
                continue
            if agent.connected and agent.backlog:
                waiting = counted(agent.backlog, "record")
                evidence.silent[agent.name] = f"is still sending its backlog of {waiting}"
            elif not agent.connected and (
                agent.backlog or agent.last_contact < at + LONGEST_UNRECORDED
            ):
                since = when(agent.last_contact)
                evidence.silent[agent.name] = f"has been out of touch since {since}"
            else:
                heard.append(agent.name)
        evidence.heard = heard

    def _underway(self, at: Millis) -> list[Underway]:
        queued = {
            item.run_id: Underway(item.run_id, item.agent, None, item.reason)
            for item in work.items(self._tx, self._env, self._name)
            if item.scheduled_at and to_millis(item.scheduled_at) == at and item.state != "unknown"
        }
        running = {
            run.run_id: Underway(run.run_id, run.agent, run.started_at, self._caveat(run.agent))
            for run in self._roster.running.get(self._name, ())
            if run.scheduled_at == at and not records.of_run(self._tx, run.run_id, self._env)
        }
        return list((queued | running).values())

    def _caveat(self, name: str) -> str:
        agent = agent_named(self._tx, self._env, name)
        if agent is None or agent.connected:
            return ""
        return f"That is as of {when(agent.last_contact)}, when {name} was last in touch."

    def _forgotten_through(self) -> Millis:
        own = (summaries.c.env == self._env) & (summaries.c.schedule == self._name)
        return self._tx.scalar(select(summaries.c.forgotten_through).where(own)) or -1
