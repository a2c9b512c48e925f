"""Status, metrics, `why` and the list of schedules."""

from shiftbell.api.observing import (
    Explanation,
    KnownSchedule,
    ListSchedules,
    Metrics,
    ScheduleMetrics,
    Status,
    StatusReport,
    Why,
)
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, to_millis
from shiftbell.triggers import describe
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.deploy import versions
from shiftbell_hub.deploy.deployments import deployed
from shiftbell_hub.endpoints import serves
from shiftbell_hub.environments import environments_in
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.agents import holdings_in
from shiftbell_hub.observing import metrics, status, why
from shiftbell_hub.observing.scope import environments_with
from shiftbell_hub.store.transaction import Tx


@serves(Status)
async def get_status(hub: Hub, caller: Caller, request: Status) -> StatusReport:
    return await hub.db.read(status.report, request.env, request.schedule)


@serves(Why)
async def explain(hub: Hub, caller: Caller, request: Why) -> list[Explanation]:
    return await hub.db.read(why.explanations, request)


@serves(Metrics)
async def get_metrics(hub: Hub, caller: Caller, request: Metrics) -> list[ScheduleMetrics]:
    return await hub.db.read(_measure, request)


@serves(ListSchedules)
async def list_schedules(hub: Hub, caller: Caller, request: ListSchedules) -> list[KnownSchedule]:
    return await hub.db.read(_known_schedules, request.env)


def _measure(tx: Tx, request: Metrics) -> list[ScheduleMetrics]:
    name = request.schedule
    envs = environments_with(tx, request.env, name) if name else environments_in(tx, request.env)
    since = to_millis(request.since) if request.since else tx.now - DAY
    return [row for env in envs for row in metrics.measure(tx, env, name, since)]


def _known_schedules(tx: Tx, only: str | None) -> list[KnownSchedule]:
    applied = {schedule.name: schedule for schedule in versions.all_latest(tx)}

    def row(schedule: Schedule, env: str | None, words: str, own: bool = False) -> KnownSchedule:
        latest = None if own else applied.get(schedule.name)
        return KnownSchedule(
            schedule=schedule.name,
            env=env,
            source="host" if own else "hub",
            version=schedule.version if env else None,
            latest_version=latest.version if latest else None,
            trigger=words,
            description=schedule.description,
            labels=schedule.labels,
        )

    rows = []
    for env in environments_in(tx, only):
        rows += [row(each.schedule, env, each.words) for each in deployed(tx, env)]
        hosts = {held.schedule: held.own for held in holdings_in(tx, env, own_only=True)}
        rows += [row(own, env, describe(own, own), own=True) for own in hosts.values() if own]
    idle = applied.keys() - {each.schedule for each in rows if each.source == "hub"}
    rows += [row(applied[name], None, describe(applied[name])) for name in idle]
    return sorted(rows, key=lambda each: (each.schedule, each.env or ""))
