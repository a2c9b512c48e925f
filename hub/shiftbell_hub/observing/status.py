"""Gathers what the hub knows of each schedule and agent, for `status` to judge."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from shiftbell.api.observing import AgentStatus, Concern, Copy, ScheduleStatus, StatusReport
from shiftbell.dispatching import has_ticks, is_queued
from shiftbell.observing.status import (
    Assessor,
    Facts,
    Finding,
    failing_elsewhere,
    of_unusable,
    severity_rank,
    worst_first,
)
from shiftbell.observing.summary import Summary
from shiftbell.observing.words import some, when
from shiftbell.times import SECOND, Millis, to_datetime
from shiftbell.triggers import describe
from shiftbell.units import format_duration, format_size
from shiftbell.wording import counted
from shiftbell_hub.deploy.deployments import Deployment
from shiftbell_hub.environments import environments_in
from shiftbell_hub.history.totals import read_summaries
from shiftbell_hub.links.agents import Agent
from shiftbell_hub.observing.roster import Roster
from shiftbell_hub.observing.scope import environments_with
from shiftbell_hub.store.transaction import Tx

SKEW_THAT_MATTERS = 2 * SECOND
COPIES_IN_OVERVIEW = 4

_NO_RECORDS = Summary()


def report(tx: Tx, env: str | None, name: str | None) -> StatusReport:
    schedules: list[ScheduleStatus] = []
    agents: list[AgentStatus] = []
    assessor = Assessor(tx.now)
    for each in environments_with(tx, env, name) if name else environments_in(tx, env):
        survey = _Survey(Roster(tx, each, name), assessor, name)
        schedules += survey.schedules()
        agents += survey.agents()
    if name and not schedules:
        schedules.append(assessor.assess(_undeployed(name, env, _NO_RECORDS)))
    schedules.sort(key=worst_first)
    agents.sort(key=lambda agent: (severity_rank(agent.concerns), agent.agent))
    return StatusReport(to_datetime(tx.now), schedules, agents)


class _Survey:
    """One environment: all of its schedules, or only the named one."""

    def __init__(self, roster: Roster, assessor: Assessor, name: str | None) -> None:
        self._roster, self._assessor, self._name = roster, assessor, name
        self._env = roster.env
        self._involved: set[str] = set()
        self._most_copies = None if name else COPIES_IN_OVERVIEW
        self._summaries = read_summaries(roster.tx, self._env, name)
        self._troubled = {
            name
            for name, held in roster.holdings.items()
            for holding in held.values()
            if holding.problem
        }
        self._contact = {n: to_datetime(a.last_contact) for n, a in roster.agents.items()}

    def schedules(self) -> list[ScheduleStatus]:
        roster = self._roster
        rows = [
            self._assessor.assess(self._deployed(deployment))
            for deployment in roster.deployments.values()
        ]
        for name in roster.holdings.keys() - roster.deployments.keys():
            if facts := self._held(name):
                rows.append(self._assessor.assess(facts))
        if self._name and not rows:
            summary = self._summaries.get(self._name, _NO_RECORDS)
            rows.append(self._assessor.assess(_undeployed(self._name, self._env, summary)))
        return rows

    def agents(self) -> list[AgentStatus]:
        """With one schedule, only the agents that `schedules` found to have a copy."""
        broken_files = defaultdict(list)
        for name in self._troubled - self._roster.deployments.keys():
            for holding in self._roster.holdings[name].values():
                if holding.problem and not (holding.own or holding.version):
                    broken_files[holding.agent].append(of_unusable(name, holding.problem))
        return [
            AgentStatus(
                agent=name,
                env=self._env,
                connected=agent.connected,
                last_contact=self._contact[name],
                backlog=agent.backlog,
                concerns=[*broken_files.get(name, ()), *_of_agent(agent)],
            )
            for name, agent in self._roster.agents.items()
            if self._name is None or name in self._involved
        ]

    def _deployed(self, deployment: Deployment) -> Facts:
        roster, name = self._roster, deployment.name
        placement = roster.placements[name]
        matching, queued = roster.matching(deployment), is_queued(deployment.schedule)
        leader = roster.agents.get(placement.leader or "")
        # The agents whose own clocks start its runs.
        firing = [leader] if leader else [] if queued or placement.one_copy else matching
        summary = self._summaries.get(name, _NO_RECORDS)
        findings: list[Finding] = []
        if deployment.problem:
            findings.append(("blocked", "error", deployment.problem))
        else:
            if name in self._troubled:
                any_will_do = queued or not has_ticks(deployment.schedule)
                findings += self._of_problems(name, firing or matching, any_will_do)
            if absent := [agent for agent in firing if not agent.connected]:
                findings += self._of_silence(firing)
                findings += self._of_versions(deployment, absent)
        if not matching and (unmatched := roster.why_unmatched(deployment)):
            findings.append(("unplaced", "error", unmatched))
        elif placement.why_not_armed and (placement.needs_attention or self._name):
            findings.append(
                ("waiting", "warning", placement.why_not_armed)
                if placement.needs_attention
                else ("ok", "note", placement.why_not_armed)
            )
        if queued:
            findings += self._of_queue(name)
        elif not deployment.needs_term:
            findings += failing_elsewhere(summary, [agent.name for agent in firing])

        copies = [self._copy(name, leader, "leader")] if leader else []
        if standby := roster.agents.get(placement.standby or ""):
            copies.append(self._copy(name, standby, "standby"))
        role = "spare" if placement.one_copy else "active"
        for agent in matching:
            if len(copies) == self._most_copies:
                break
            if agent is not leader and agent is not standby:
                copies.append(self._copy(name, agent, role))
        return Facts(
            name=name,
            env=self._env,
            source="hub",
            version=deployment.version,
            schedule=deployment.resolved,
            words=deployment.words,
            summary=summary,
            paused_until=deployment.paused_until,
            copies=copies,
            matching_agents=len(matching),
            failover_armed=placement.failover_armed,
            running=[run.run_id for run in roster.running.get(name, ())],
            expected_since=self._expected_since(name, firing, deployment.stored.changed_at),
            findings=findings,
        )

    def _held(self, name: str) -> Facts | None:
        """A host's own schedule, or one that an agent has not yet been told to drop."""
        holders = self._roster.holders(name)
        if not self._name:  # what is left are documents that never loaded, shown by agent
            holders = [(agent, held) for agent, held in holders if held.own or held.version]
        if not holders:
            return None
        agents = [agent for agent, _ in holders]
        names = [agent.name for agent in agents]
        own = next((held.own for _, held in holders if held.own), None)
        summary = self._summaries.get(name, _NO_RECORDS)
        findings = [*self._of_problems(name, agents), *self._of_silence(agents)]
        findings += failing_elsewhere(summary, names)
        if own is None and holders[0][1].version:
            message = f"It is no longer deployed, but still runs on {some(names)} until told."
            findings.append(("waiting", "warning", message))
        return Facts(
            name=name,
            env=self._env,
            source="host" if own else "hub",
            version=holders[0][1].version,
            schedule=own,
            words=describe(own, own) if own else "",
            summary=summary,
            copies=[self._copy(name, agent, "active") for agent in agents[: self._most_copies]],
            matching_agents=len(agents),
            running=[run.run_id for run in self._roster.running.get(name, ())],
            expected_since=self._expected_since(name, agents),
            findings=findings,
        )

    def _copy(self, name: str, agent: Agent, role: str) -> Copy:
        holding = self._roster.holdings[name].get(agent.name)
        self._involved.add(agent.name)
        return Copy(
            agent=agent.name,
            role=role,
            version=holding.version if holding else None,
            connected=agent.connected,
            last_contact=self._contact[agent.name],
            backlog=agent.backlog,
        )

    def _expected_since(
        self, name: str, firing: Sequence[Agent], changed_at: Millis = 0
    ) -> Millis | None:
        """Nothing is overdue on an agent that is out of touch, or has records yet to send."""
        held = self._roster.holdings[name]
        for agent in firing:
            holding = held.get(agent.name)
            if holding and agent.connected and not (agent.backlog or holding.problem):
                return max(changed_at, holding.changed_at, agent.connected_at or 0) + abs(
                    agent.skew
                )
        return None

    def _of_problems(
        self, name: str, needed: Sequence[Agent], any_will_do: bool = False
    ) -> Iterator[Finding]:
        """An agent's problem blocks a schedule only if its runs depend on that agent."""
        agents_by_problem = defaultdict(list)
        able = {agent.name for agent in needed}
        for agent, holding in self._roster.holdings[name].items():
            if holding.problem:
                agents_by_problem[holding.problem].append(agent)
                able.discard(agent)
        goes_on = bool(able) and (any_will_do or len(able) == len(needed))
        for problem, agents in agents_by_problem.items():
            message = f"On {some(sorted(agents))}: {problem}"
            yield ("ok", "warning", message) if goes_on else ("blocked", "error", message)

    def _of_silence(self, firing: Sequence[Agent]) -> Iterator[Finding]:
        if not any(agent.connected for agent in firing):
            who = some([agent.name for agent in firing])
            message = f"No word from {who}. Runs go on without the hub, and are reported later."
            yield "out-of-touch", "note", message

    def _of_versions(self, deployment: Deployment, absent: Sequence[Agent]) -> Iterator[Finding]:
        """A connected agent has a change within a second, so only absent ones are worth a word."""
        held = self._roster.holdings[deployment.name]
        behind = defaultdict(list)
        for agent in absent:
            holding = held.get(agent.name)
            behind[holding.version if holding else None].append(agent.name)
        behind.pop(deployment.version, None)
        for version, agents in behind.items():
            meanwhile = f"{version} stays at work there" if version else "nothing runs there"
            message = f"{deployment.version} has not reached {some(agents)}; {meanwhile}."
            yield "waiting", "warning", message

    def _of_queue(self, name: str) -> Iterator[Finding]:
        if firing := self._roster.held_back_by(name):
            yield "waiting", "warning", f"No tick is queued while {some(firing)} may fire it too."
        if (queue := self._roster.queues.get(name)) and queue.waiting:
            message = f"{counted(queue.waiting, 'run')} waiting in the queue. {queue.reason}"
            yield ("waiting", "warning", message) if queue.stuck else ("ok", "note", message)


def _undeployed(name: str, env: str | None, summary: Summary) -> Facts:
    advice = f"It is not deployed. `shiftbell deploy {name} --env {env or 'ENV'}` puts it to work."
    return Facts(
        name=name,
        env=env,
        source="hub",
        version=None,
        schedule=None,
        words="",
        summary=summary,
        findings=[("unplaced", "note", advice)],
    )


def _of_agent(agent: Agent) -> Iterator[Concern]:
    if agent.problem:
        yield Concern("error", agent.problem)
    if not agent.connected:
        yield Concern("warning", f"Out of touch since {when(agent.last_contact)}.")
    if abs(agent.skew) >= SKEW_THAT_MATTERS:
        skew = format_duration(round(abs(agent.skew) / SECOND) * SECOND)
        side, effect = ("ahead of", "early") if agent.skew > 0 else ("behind", "late")
        yield Concern(
            "warning", f"Its clock is {skew} {side} the hub's, so its ticks are {effect}."
        )
    if agent.backlog and agent.disk_used >= 0.8 * agent.disk_budget > 0:
        used, budget = format_size(agent.disk_used), format_size(agent.disk_budget)
        yield Concern("warning", f"Its store holds {used} of {budget}, with records still unsent.")
