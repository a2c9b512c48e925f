"""The records and events that are worth an alert."""

from collections.abc import Sequence
from functools import cache

from shiftbell.observing.words import when
from shiftbell.records import FAILURES, Record
from shiftbell.times import MINUTE, Millis
from shiftbell.wording import counted
from shiftbell_hub.alerts.desk import Desk
from shiftbell_hub.alerts.subjects import BACKLOG_QUIET, Backlog, Message
from shiftbell_hub.deploy import deployments
from shiftbell_hub.history.adding import AddedEvent, on_event, on_records
from shiftbell_hub.links.agents import agent_named
from shiftbell_hub.pages.paths import fleet_page, run_page, schedule_page
from shiftbell_hub.store.transaction import Tx

OLD_NEWS_AFTER = 10 * MINUTE


@on_records
def alert_on_records(tx: Tx, env: str, agent: str, records: Sequence[Record]) -> None:
    desk = Desk(tx, env)
    if not desk.receivers:
        return

    @cache
    def subject_name(schedule: str) -> str:
        """Where every agent runs a schedule, one's success must not end another's failure."""
        deployment = deployments.find(tx, env, schedule)
        shared = deployment and deployment.schedule.singleton
        return schedule if shared else f"{schedule} {agent}"

    old_before = _old_before(desk, agent, records[0])
    for record in records:
        name = subject_name(record.schedule)
        if old_before is not None and record.ended_at < old_before:
            _add_to_backlog(desk, agent, name, record)
        elif record.outcome == "missed":
            title = f"{record.schedule} missed {counted(record.ticks, 'tick')} in {env}"
            desk.tell("missed", record.schedule, _about(record, env, agent, title))
        elif _changes(desk, name, record):
            news = "has recovered" if record.outcome == "succeeded" else "is failing"
            title = f"{record.schedule} {news} in {env}"
            desk.turn("failing", name, _about(record, env, agent, title))
    desk.save()


def _changes(desk: Desk, name: str, record: Record) -> bool:
    if desk.subject("failing", name).raised:
        return record.outcome == "succeeded"
    return record.outcome in FAILURES


def _old_before(desk: Desk, name: str, first: Record) -> Millis | None:
    """If these records are part of a backlog, when that ended by the agent's clock."""
    agent = agent_named(desk.tx, desk.env, name)
    if agent is None or agent.connected_at is None:
        return None
    age = desk.tx.now + agent.skew - first.ended_at
    if age < OLD_NEWS_AFTER and not desk.subject("backlog", name).backlog:
        return None
    return max(agent.connected_at, desk.tx.now - OLD_NEWS_AFTER) + agent.skew


def _add_to_backlog(desk: Desk, agent: str, name: str, record: Record) -> None:
    summary, failing = desk.subject("backlog", agent), desk.subject("failing", name)
    changed = _changes(desk, name, record)
    if changed or record.outcome in FAILURES or record.outcome == "missed":
        failing.raised ^= changed
        backlog = summary.backlog = summary.backlog or Backlog(record.ended_at, record.ended_at)
        backlog.schedules[record.schedule] = failing.raised
        if record.outcome == "missed":
            backlog.missed += record.ticks
        elif record.outcome in FAILURES:
            backlog.failures += 1
            backlog.last_failure = _about(record, desk.env, agent, "")
    if summary.backlog:
        summary.backlog.last = record.ended_at
        summary.release_at = desk.tx.now + BACKLOG_QUIET


def _about(record: Record, env: str, agent: str, title: str) -> Message:
    where = f"{record.schedule} in {env} on {agent or 'no agent'}"
    text = f"{where} at {when(record.ended_at)}: {record.message}"
    return Message(title, text, record.outcome == "succeeded", run_page(record.run_id))


@on_event
def alert_on_event(tx: Tx, env: str, event: AddedEvent) -> None:
    body = event.body or {}
    text = f"{when(event.time)} in {env}: {event.message}"
    if body.get("kind") == "leader-changed" and body["previous"] and event.schedule:
        title = f"{event.agent} now leads {event.schedule} in {env}"
        message = Message(title, text, path=schedule_page(env, event.schedule))
        desk = Desk(tx, env)
        desk.tell("leader", event.schedule, message)
        desk.save()
    elif body.get("kind") in ("dropped", "damaged", "rejected") and event.agent:
        message = Message(f"{event.agent} lost data in {env}", text, path=fleet_page(env))
        desk = Desk(tx, env)
        desk.tell("dropped", event.agent, message)
        desk.save()
