"""With `dispatch: queue` each tick becomes one item, or a record that says why not."""

import uuid
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, delete, select

from shiftbell.dispatching import is_queued, names_in_trigger
from shiftbell.ledger import (
    CLAIM_AHEAD,
    ON_TIME,
    Ledger,
    Rules,
    Stretch,
    claim,
    decide,
    settle,
)
from shiftbell.records import Cause, Outcome, Record
from shiftbell.times import SECOND, Millis
from shiftbell.triggers import Trigger, jitter_offset, trigger_of
from shiftbell_hub import versions, work
from shiftbell_hub.agents import holdings_in
from shiftbell_hub.deployments import Deployment, catalog
from shiftbell_hub.history import add_records
from shiftbell_hub.tables.work import queue_ledgers
from shiftbell_hub.transaction import Tx

MOST_TICKS_AT_ONCE = 2 * work.MOST_WAITING

_decode = msgspec.msgpack.Decoder(Ledger).decode


def has_queued_ticks(deployment: Deployment) -> bool:
    schedule = deployment.schedule
    return schedule.dispatch == "queue" and (schedule.cron, schedule.every) != (None, None)


class Ticker:
    """One schedule's ledger on the hub. It follows the same rules as an agent's."""

    def __init__(self, tx: Tx, deployment: Deployment, trigger: Trigger, ledger: Ledger) -> None:
        schedule = deployment.schedule
        self._tx = tx
        self._deployment = deployment
        self._trigger = trigger
        self._ledger = ledger
        self._cause: Cause = "every" if schedule.cron is None else "cron"
        self._rules = Rules(schedule.catch_up, schedule.catch_up_window, deployment.paused_until)
        # An agent claims a tick ahead of time and then waits. An item starts at once.
        self._lag = CLAIM_AHEAD + jitter_offset(schedule, "")
        self._records: list[Record] = []

    def due_at(self) -> Millis | None:
        decision = decide(self._ledger, self._trigger, self._rules, self._tx.now - self._lag)
        if decision.tick is not None or decision.ledger != self._ledger:
            return self._tx.now
        return None if decision.wake is None else decision.wake + self._lag

    def advance(self) -> None:
        ticks: list[Millis] = []
        while len(ticks) < MOST_TICKS_AT_ONCE:
            decision = decide(self._ledger, self._trigger, self._rules, self._tx.now - self._lag)
            self._ledger = decision.ledger
            self._note_passed(decision.passed)
            if decision.tick is None:
                break
            self._ledger = claim(self._ledger, decision.tick)
            ticks.append(decision.tick)
        self._enqueue(ticks)
        self._save()

    def end_pause(self) -> None:
        """Record the ticks of a pause now, while the ledger's rules still know of it."""
        if self._deployment.paused(self._tx.now):
            self._ledger, passed = settle(self._ledger, self._trigger, self._rules, self._tx.now)
            self._note_passed(passed)
            self._save()

    def write_off(self, through: Millis, message: str) -> None:
        self._ledger, passed = settle(self._ledger, self._trigger, self._rules, through)
        for stretch in passed:
            self._note(stretch.first, stretch.last, stretch.count, "unknown", message)
        self._save()

    def _enqueue(self, ticks: list[Millis]) -> None:
        if not ticks:
            return
        tx, deployment = self._tx, self._deployment
        ahead = [
            e for e in work.entries(tx, deployment.env, deployment.name) if e.state != "unknown"
        ]
        overlap = deployment.schedule.overlap
        if self._rules.catch_up == "all" and overlap != "allow" and self._behind(ticks, ahead):
            overlap = "queue"
        if overlap == "replace":
            self._replace(ahead)
            self._skip(ticks[:-1], "A later tick replaced it.")
            queued = ticks[-1:]
        elif overlap == "skip":
            queued = [] if ahead else ticks[:1]
            running = any(entry.state == "running" for entry in ahead)
            what = "run was still going" if running else "tick was still waiting for a worker"
            self._skip(ticks[len(queued) :], f"The previous {what}.")
        else:
            room = work.MOST_WAITING - sum(entry.state == "waiting" for entry in ahead)
            queued = ticks[: max(room, 0)]
            self._skip(ticks[len(queued) :], f"{work.MOST_WAITING:,} ticks were already waiting.")
        rows: list[dict[str, Any]] = [
            work.row(deployment, self._cause, tx.now, scheduled_at=tick) for tick in queued
        ]
        work.add(tx, rows)

    def _behind(self, ticks: list[Millis], ahead: list[work.Entry]) -> bool:
        """Whether overdue ticks are being caught up, so that each must wait its turn."""
        delays = [e.queued_at - e.scheduled_at for e in ahead if e.scheduled_at is not None]
        return len(ticks) > 1 or max([self._tx.now - ticks[0], *delays]) > self._lag + ON_TIME

    def _replace(self, ahead: list[work.Entry]) -> None:
        work.drop_waiting(self._tx, self._deployment, "A later tick replaced it.")
        for entry in ahead:
            if entry.state == "running" and entry.worker:
                work.ask_to_cancel(self._tx, entry.env, entry.run_id, entry.worker)

    def _skip(self, ticks: list[Millis], message: str) -> None:
        if ticks:
            self._note(ticks[0], ticks[-1], len(ticks), "skipped", message)

    def _note_passed(self, passed: list[Stretch]) -> None:
        for stretch in passed:
            span = stretch.first, stretch.last, stretch.count
            if stretch.why == "paused":
                self._note(*span, "skipped", "The schedule was paused.")
            else:
                self._note(*span, "missed", "No hub was running in time to queue it.")

    def _note(
        self, first: Millis, last: Millis, count: int, outcome: Outcome, message: str
    ) -> None:
        self._records.append(
            Record(
                run_id=str(uuid.uuid7()),
                schedule=self._deployment.name,
                version=self._deployment.version,
                trigger=self._cause,
                outcome=outcome,
                message=message,
                ended_at=self._tx.now,
                scheduled_at=first,
                ticks=count,
                last_tick=last if count > 1 else None,
            )
        )

    def _save(self) -> None:
        _store(self._tx, self._deployment, self._ledger)
        if self._records:
            records, self._records = self._records, []
            add_records(self._tx, self._deployment.env, "", records)


def still_fired_by(tx: Tx, deployment: Deployment) -> list[str]:
    """Agents that hold a version which they fire themselves. Queued too, a tick would run twice."""
    if not has_queued_ticks(deployment):
        return []
    held = [h for h in holdings_in(tx, deployment.env, deployment.name) if h.version and not h.own]
    firing = {
        version
        for version in {holding.version or "" for holding in held}
        if (schedule := versions.find(tx, deployment.name, version)) and not is_queued(schedule)
    }
    return sorted(holding.agent for holding in held if holding.version in firing)


def survey(tx: Tx, env: str) -> tuple[list[Ticker], list[Deployment]]:
    """The schedules whose ticks are being queued, and those that have yet to start."""
    queued = list(filter(has_queued_ticks, catalog(tx, env).queued))
    query = select(queue_ledgers.c.schedule, queue_ledgers.c.ledger)
    rows = tx.execute(query.where(queue_ledgers.c.env == env)) if queued else ()
    ledgers = {name: _decode(stored) for name, stored in rows}
    tickers = [ticker for d in queued if (ticker := _ticker(tx, d, ledgers.get(d.name)))]
    return tickers, [deployment for deployment in queued if deployment.name not in ledgers]


def next_due(tx: Tx, env: str) -> Millis | None:
    tickers, unstarted = survey(tx, env)
    times = [ticker.due_at() for ticker in tickers]
    times += [tx.now + SECOND if still_fired_by(tx, d) else tx.now for d in unstarted]
    return min((time for time in times if time is not None), default=None)


def advance(tx: Tx, env: str) -> None:
    """Every hub tries. Writers take turns, so the ledger lets only the first queue a tick."""
    tickers, unstarted = survey(tx, env)
    for deployment in unstarted:
        _start(tx, deployment)
    for ticker in tickers:
        if (at := ticker.due_at()) is not None and at <= tx.now:
            ticker.advance()


def follow_change(tx: Tx, old: Deployment | None, new: Deployment | None) -> None:
    """Ticks up to now fall under the old deployment, and later ones under the new."""
    if old and has_queued_ticks(old) and (ticker := _ticker(tx, old, _load(tx, old))):
        ticker.advance()
        ticker.end_pause()
    if new and has_queued_ticks(new):
        if not (old and (ledger := _load(tx, new))):
            _start(tx, new)
        elif _trigger(old) != _trigger(new):
            _store(tx, new, msgspec.structs.replace(ledger, cursor=max(ledger.cursor, tx.now)))
    elif old:
        tx.execute(delete(queue_ledgers).where(_row_of(old)))


def _start(tx: Tx, deployment: Deployment) -> None:
    if not still_fired_by(tx, deployment):
        _store(tx, deployment, Ledger(tx.now))


def _trigger(deployment: Deployment) -> Trigger | None:
    """Ticks go on while some other value is missing, and their items wait for it."""
    if deployment.resolved is None and names_in_trigger(deployment.schedule):
        return None
    return trigger_of(deployment.resolved or deployment.schedule)


def _ticker(tx: Tx, deployment: Deployment, ledger: Ledger | None) -> Ticker | None:
    trigger = _trigger(deployment)
    return Ticker(tx, deployment, trigger, ledger) if trigger and ledger else None


def _row_of(deployment: Deployment) -> ColumnElement[bool]:
    return (queue_ledgers.c.env == deployment.env) & (queue_ledgers.c.schedule == deployment.name)


def _load(tx: Tx, deployment: Deployment) -> Ledger | None:
    stored = tx.scalar(select(queue_ledgers.c.ledger).where(_row_of(deployment)))
    return _decode(stored) if stored else None


def _store(tx: Tx, deployment: Deployment, ledger: Ledger) -> None:
    key = {"env": deployment.env, "schedule": deployment.name}
    tx.upsert(queue_ledgers, key | {"ledger": msgspec.msgpack.encode(ledger)})
