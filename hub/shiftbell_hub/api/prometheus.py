"""`/metrics`. It reads the store, so every hub gives the same figures and restarts reset none."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from shiftbell.api.observing import Metrics, ScheduleMetrics, ScheduleStatus, Status
from shiftbell.observing.summary import Summary
from shiftbell.times import SECOND, Millis
from shiftbell_hub.api.alerting import alerts_in
from shiftbell_hub.endpoints import mounts, perform
from shiftbell_hub.history.totals import load_summaries
from shiftbell_hub.http import authenticate
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.agents import agents_in
from shiftbell_hub.store.transaction import Tx

FAMILIES = {
    "runs_total": "Runs, and ticks that did not run, by outcome.",
    "unknown_ticks": "Ticks whose fate waits on a silent agent.",
    "schedule_state": "1, for the state that `status` shows.",
    "run_duration_seconds": "Quantiles of how long runs took, over the last day.",
    "last_run_lateness_seconds": "How long after its tick the last run started.",
    "last_success_timestamp_seconds": "When the last successful run ended.",
    "agent_connected": "Whether the agent is connected to a hub.",
    "agent_last_contact_timestamp_seconds": "When a hub last heard the agent.",
    "agent_backlog": "Records that the agent has yet to send.",
    "agent_clock_skew_seconds": "The agent's clock minus the hub's.",
    "agent_disk_used_bytes": "What the agent's store takes.",
    "agent_disk_budget_bytes": "What the agent's store may take.",
    "alerts_delivered_total": "Alerts that a receiver took.",
    "alert_failed_attempts_total": "Attempts that a receiver did not take.",
    "alerts_waiting": "Alerts that are stored, but not delivered.",
}


@dataclass
class Figures:
    families: dict[str, Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families.values()

    def add(self, name: str, value: float | None, **labels: str) -> None:
        if value is not None:
            self.families[name].add_sample(f"shiftbell_{name}", labels, value)


def _family(name: str, meaning: str) -> Metric:
    stem = name.removesuffix("_total")
    return Metric(f"shiftbell_{stem}", meaning, "gauge" if stem == name else "counter")


def _seconds(span: Millis | None) -> float | None:
    return None if span is None else span / SECOND


@mounts
def mount_metrics(hub: Hub, app: web.Application) -> None:
    app.router.add_get("/metrics", partial(_scrape, hub))


async def _scrape(hub: Hub, request: web.Request) -> web.Response:
    caller = await authenticate(hub, request)
    schedules = (await perform(hub, caller, Status())).schedules
    durations = await perform(hub, caller, Metrics())
    body = await hub.db.read(_render, caller.env, schedules, durations)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _render(
    tx: Tx, only: str | None, schedules: list[ScheduleStatus], durations: list[ScheduleMetrics]
) -> bytes:
    figures = Figures({name: _family(name, meaning) for name, meaning in FAMILIES.items()})
    summaries = {env: load_summaries(tx, env) for env in {each.env or "" for each in schedules}}
    measured = {(each.env, each.schedule): each for each in durations}
    # Only present schedules and agents are listed, so that no label grows without bound.
    for status in schedules:
        env, name = status.env or "", status.schedule
        summary = summaries[env].get(name) or Summary()
        _add_schedule(figures, status, summary, measured.get((env, name)))
    for agent in agents_in(tx, only):
        add = partial(figures.add, env=agent.env, agent=agent.name)
        add("agent_connected", agent.connected)
        add("agent_last_contact_timestamp_seconds", _seconds(agent.last_contact))
        add("agent_backlog", agent.backlog)
        add("agent_clock_skew_seconds", _seconds(agent.skew))
        add("agent_disk_used_bytes", agent.disk_used)
        add("agent_disk_budget_bytes", agent.disk_budget)
    for alert in alerts_in(tx, only).values():
        figures.add("alerts_delivered_total", alert.delivered, alert=alert.name)
        figures.add("alert_failed_attempts_total", alert.failed_attempts, alert=alert.name)
        figures.add("alerts_waiting", alert.waiting, alert=alert.name)
    return generate_latest(figures)


def _add_schedule(
    figures: Figures, status: ScheduleStatus, summary: Summary, day: ScheduleMetrics | None
) -> None:
    add = partial(figures.add, env=status.env or "", schedule=status.schedule)
    add("schedule_state", 1, state=status.state)
    # Present from the start, or increase() would not see the first failure.
    counts = {"succeeded": 0, "failed": 0, "missed": 0, **summary.outcomes}
    add("unknown_ticks", counts.pop("unknown", 0))
    for outcome, count in counts.items():
        add("runs_total", count, outcome=outcome)
    add("last_success_timestamp_seconds", _seconds(summary.last_success))
    if (run := summary.last_run) and run.started_at and run.scheduled_at:
        add("last_run_lateness_seconds", _seconds(run.started_at - run.scheduled_at))
    if day:
        for quantile, span in (("0.5", day.p50_ms), ("0.9", day.p90_ms), ("0.99", day.p99_ms)):
            add("run_duration_seconds", _seconds(span), quantile=quantile)
