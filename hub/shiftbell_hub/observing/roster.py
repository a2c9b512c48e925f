"""Who has each schedule of an environment right now, as `status` and `why` both need to know."""

from collections import defaultdict
from functools import cached_property

from shiftbell.api.leading import Placement
from shiftbell.wire.features import FEATURES, missing_features
from shiftbell_hub.deploy.deployments import Deployment, catalog, deployed
from shiftbell_hub.deploy.matching import matches, why_unmatched
from shiftbell_hub.lead.placements import agents_concerned, placements
from shiftbell_hub.links.agents import Agent, Holding, Running, agents_in, holdings_in, runs_in
from shiftbell_hub.queue import books, work
from shiftbell_hub.queue.ticking import has_queued_ticks
from shiftbell_hub.store.transaction import Tx

type _Needs = tuple[object, ...]  # equal for schedules that match the same agents


class Roster:
    """For all schedules, or only the named one. Use it only within its transaction."""

    def __init__(self, tx: Tx, env: str, name: str | None) -> None:
        self.tx, self.env, self._name = tx, env, name
        self.agents = {agent.name: agent for agent in agents_concerned(tx, env, name)}
        self.deployments = {each.name: each for each in deployed(tx, env, name)}
        self._rarest = catalog(tx, env).rarest
        self.holdings: dict[str, dict[str, Holding]] = defaultdict(dict)  # by schedule and agent
        for holding in holdings_in(tx, env, name):
            self.holdings[holding.schedule][holding.agent] = holding
        self.running: dict[str, list[Running]] = defaultdict(list)
        for run in runs_in(tx, env, name):
            self.running[run.schedule].append(run)
        feature_sets = {agent.features for agent in self.agents.values()}
        self._old_features = [features for features in feature_sets if not features >= FEATURES]
        self._matching: dict[_Needs, list[Agent]] = {}
        self._unmatched: dict[_Needs, str | None] = {}

    @cached_property
    def placements(self) -> dict[str, Placement]:
        agents = list(self.agents.values())
        found = placements(self.tx, self.env, self._name, with_copies=False, agents=agents)
        return {placement.schedule: placement for placement in found}

    @cached_property
    def queues(self) -> dict[str, work.Summary]:
        return work.summaries(self.tx, self.env)

    def held_back_by(self, name: str) -> list[str]:
        deployment = self.deployments.get(name)
        if not (deployment and has_queued_ticks(deployment)):
            return []  # its book may be one that an earlier deployment left
        return books.awaited_names(self.tx, self.env, self._books.get(name))

    @cached_property
    def _books(self) -> dict[str, books.Book]:
        return books.in_env(self.tx, self.env)

    def matching(self, deployment: Deployment) -> list[Agent]:
        """Of a present deployment. Those with the same needs share one list: never change it."""
        needs = self._needs(deployment)
        if (found := self._matching.get(needs)) is None:
            label, schedule = self._rarest[deployment.name], deployment.schedule
            candidates = self._labelled.get(label, ()) if label else self.agents.values()
            found = self._matching[needs] = [a for a in candidates if matches(schedule, a)]
        return found

    def why_unmatched(self, deployment: Deployment) -> str | None:
        needs = self._needs(deployment)
        if needs not in self._unmatched:
            agents = agents_in(self.tx, self.env) if self._name else self.agents.values()
            self._unmatched[needs] = why_unmatched(deployment.schedule, agents)
        return self._unmatched[needs]

    def holders(self, name: str) -> list[tuple[Agent, Holding]]:
        held = sorted(self.holdings.get(name, {}).items())
        return [(self.agents[agent], holding) for agent, holding in held if agent in self.agents]

    @cached_property
    def _labelled(self) -> dict[tuple[str, str], list[Agent]]:
        by_label = defaultdict(list)
        for agent in self.agents.values():
            for label in agent.labels.items():
                by_label[label].append(agent)
        return by_label

    def _needs(self, deployment: Deployment) -> _Needs:
        schedule = deployment.schedule
        if not self._old_features:
            return tuple(schedule.requirements.items())
        too_old = [bool(missing_features(schedule, features)) for features in self._old_features]
        return *schedule.requirements.items(), *too_old
