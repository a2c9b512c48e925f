"""One schedule: when and where it runs in each environment, its values, runs and versions."""

import shlex
from difflib import unified_diff
from typing import Literal, NamedTuple

import msgspec

from shiftbell.api.access import ListEnvironments
from shiftbell.api.deploying import ListVariables, ListVersions, Variable, Version
from shiftbell.api.leading import GetPlacements
from shiftbell.api.observing import Events, Metrics, RunRecord, ScheduleStatus, Status
from shiftbell.dispatching import is_queued
from shiftbell.documents import to_yaml
from shiftbell.errors import InvalidError, NotFoundError
from shiftbell.schedule import Schedule
from shiftbell.triggers import describe, resolve_times
from shiftbell.variables import names_in
from shiftbell.wording import quoted
from shiftbell_hub.deploy import deployments, versions
from shiftbell_hub.deploy.deployments import Deployment
from shiftbell_hub.deploy.variables import project_of
from shiftbell_hub.links.agents import holdings_in
from shiftbell_hub.pages.visit import View, Visit
from shiftbell_hub.store.transaction import Tx

RUNS_PLOTTED = 100
RUNS_LISTED = 10
COPIES_LISTED = 12
VERSIONS_LISTED = 20
MOST_LINES_COMPARED = 2000


class Value(NamedTuple):
    text: str | None
    origin: Literal["environment", "everywhere", "override", "default", "secret", "missing"]


class Presence(NamedTuple):
    """The schedule in one environment."""

    env: str
    schedule: Schedule | None  # the one at work there, or else the one applied last
    deployment: Deployment | None
    status: ScheduleStatus | None
    values: dict[str, Value]
    words: str

    @property
    def at_work(self) -> bool:
        return bool(self.status and self.status.version is not None) or self.is_hosts_own

    @property
    def is_hosts_own(self) -> bool:
        return bool(self.status and self.status.source == "host")


async def schedule(visit: Visit) -> View:
    env, name = visit.env, visit.request.match_info["name"]
    placements = await visit.ask(GetPlacements(env, name))
    statuses = {each.env: each for each in (await visit.ask(Status(name))).schedules}
    variables = await visit.ask(ListVariables(project=project_of(name)))
    envs = [each.name for each in await visit.ask(ListEnvironments())]
    presences = {
        each: _presence(each, shown, deployment, statuses.get(each), variables)
        for each, shown, deployment in await visit.hub.db.read(_definitions, envs, name)
    }
    here = presences[env]
    events = await visit.collect(Events(env, "schedule", name, last=RUNS_PLOTTED, with_body=True))
    runs = [msgspec.convert(event.body, RunRecord) for event in events if event.run_id]
    runs.sort(key=lambda run: run.ended_at, reverse=True)
    known = await visit.ask(ListVersions(name, VERSIONS_LISTED + 1))
    facts = {
        "name": name,
        "here": here,
        "presences": presences.values(),
        "paused": bool(here.deployment and here.deployment.paused(visit.hub.clock.now())),
        "queued": bool(here.schedule and is_queued(here.schedule)),
        "command": here.schedule and shlex.join([here.schedule.command, *here.schedule.args]),
        "placement": placements[0] if placements else None,
        "copies_listed": COPIES_LISTED,
        "variables": sorted({each for presence in presences.values() for each in presence.values}),
        "metrics": (await visit.ask(Metrics(name, env)))[0] if runs else None,
        "runs": runs,
        "runs_listed": RUNS_LISTED,
        "versions": known[:VERSIONS_LISTED],
        "comparison": _compare(known, visit.text("version")),
        "document": to_yaml(here.schedule) if here.schedule else "",
    }
    return View("schedule", name, env, facts)


def _definitions(
    tx: Tx, envs: list[str], name: str
) -> list[tuple[str, Schedule | None, Deployment | None]]:
    latest = versions.latest(tx, name)
    found: list[tuple[str, Schedule | None, Deployment | None]] = []
    for env in envs:
        if deployment := deployments.find(tx, env, name):
            found.append((env, deployment.schedule, deployment))
        else:
            own = holdings_in(tx, env, name, own_only=True)
            found.append((env, own[0].own if own else latest, None))
    return found


def _presence(
    env: str,
    shown: Schedule | None,
    deployment: Deployment | None,
    status: ScheduleStatus | None,
    variables: list[Variable],
) -> Presence:
    if shown is None or (status and status.source == "host"):  # a host fills in its own values
        return Presence(env, shown, None, status, {}, status.trigger if status else "")
    values = _values(env, shown, deployment.stored.overrides if deployment else {}, variables)
    if deployment:
        return Presence(env, shown, deployment, status, values, deployment.words)
    plain = {name: value.text for name, value in values.items() if value.text is not None}
    try:
        words = describe(shown, resolve_times(shown, plain))
    except InvalidError as error:  # a value is checked only against what is deployed
        words = str(error)
    return Presence(env, shown, None, status, values, words)


def _values(
    env: str, shown: Schedule, overrides: dict[str, str], variables: list[Variable]
) -> dict[str, Value]:
    stored = {(variable.name.partition("/")[2], variable.env): variable for variable in variables}

    def value(name: str) -> Value:
        if name in overrides:
            return Value(overrides[name], "override")
        if variable := stored.get((name, env)) or stored.get((name, None)):
            if variable.secret:
                return Value(None, "secret")
            return Value(variable.value, "environment" if variable.env else "everywhere")
        if name in shown.variable_defaults:
            return Value(shown.variable_defaults[name], "default")
        return Value(None, "missing")

    return {name: value(name) for name in names_in(shown)}


class Comparison(NamedTuple):
    version: str
    earlier: str | None
    lines: list[str]  # of a unified diff


def _compare(known: list[Version], wanted: str) -> Comparison | None:
    """A version against the one before it. `known` is newest first."""
    numbers = [each.version for each in known]
    if wanted and wanted not in numbers:
        raise NotFoundError(f"{quoted(wanted)} is not among this schedule's newest versions.")
    if not known:
        return None
    chosen, *older = known[numbers.index(wanted) if wanted else 0 :]
    if not older:
        return Comparison(chosen.version, None, [])
    before, after = (
        to_yaml(each.schedule).splitlines()[:MOST_LINES_COMPARED] for each in (older[0], chosen)
    )
    lines = list(unified_diff(before, after, lineterm=""))[3:]
    return Comparison(chosen.version, older[0].version, lines)
