"""With `dispatch: queue` each tick becomes one item, or a record that says why not."""

import uuid
from typing import Any

from msgspec.structs import replace

from shiftbell.dispatching import has_ticks, is_queued, names_in_trigger
from shiftbell.ledger import (
    CLAIM_AHEAD,
    ON_TIME,
    Ledger,
    Rules,
    Stretch,
    claim,
    decide,
    follow_clock,
    reopen,
    settle,
)
from shiftbell.observing.stretches import withdrawal_of
from shiftbell.records import Outcome, Record
from shiftbell.times import Millis
from shiftbell.triggers import Trigger, cause_of, jitter_offset, trigger_of
from shiftbell_hub.deploy.deployments import Deployment, catalog
from shiftbell_hub.history.adding import add_records
from shiftbell_hub.history.overlaps import withdraw
from shiftbell_hub.queue import books, work
from shiftbell_hub.queue.books import Book
from shiftbell_hub.store.transaction import Tx

MOST_TICKS_AT_ONCE = 2 * work.MOST_WAITING

_NO_HUB = "No hub was running in time to queue it."
_MOVING = "The schedule was moving from its agents to the queue."
_FORGOTTEN = "An agent that may have run this was forgotten before it reported."


def has_queued_ticks(deployment: Deployment) -> bool:
    return deployment.schedule.dispatch == "queue" and has_ticks(deployment.schedule)


class Ticker:
    """One schedule's ledger on the hub. It follows the same rules as an agent's."""

    def __init__(self, tx: Tx, deployment: Deployment, trigger: Trigger, book: Book) -> None:
        schedule = deployment.schedule
        self._tx = tx
        self._deployment = deployment
        self._trigger = trigger
        self._book = book
        self._ledger = book.ledger
        self._cause = cause_of(schedule)
        self._rules = Rules(schedule.catch_up, schedule.catch_up_window, deployment.paused_until)
        # An agent claims a tick ahead of time and then waits. An item starts at once.
        self._lag = CLAIM_AHEAD + jitter_offset(schedule, "")
        self._records: list[Record] = []

    def due_at(self) -> Millis | None:
        if self._book.moving_since is not None:
            return None if self._is_held_back() else self._tx.now
        decision = decide(self._ledger, self._trigger, self._rules, self._tx.now - self._lag)
        if decision.tick is not None or decision.ledger != self._ledger:
            return self._tx.now
        return None if decision.wake is None else decision.wake + self._lag

    def advance(self) -> None:
        too_late = _NO_HUB
        if (since := self._book.moving_since) is not None:
            if self._is_held_back():
                return
            self._take_over(since)
            too_late = _MOVING
        self._reopen(self._tx.now - self._lag)
        ticks: list[Millis] = []
        while len(ticks) < MOST_TICKS_AT_ONCE:
            decision = decide(self._ledger, self._trigger, self._rules, self._tx.now - self._lag)
            self._ledger = decision.ledger
            self._note_passed(decision.passed, too_late)
            if decision.tick is None:
                break
            self._ledger = claim(self._ledger, decision.tick)
            ticks.append(decision.tick)
        self._enqueue(ticks)
        self._save()

    def catch_up(self) -> None:
        """Also record the ticks of a pause, while the ledger's rules still know of it."""
        self.advance()
        if self._deployment.paused(self._tx.now) and self._book.moving_since is None:
            self._note_passed(self._settle(self._tx.now), _NO_HUB)
            self._save()

    def write_off(self, through: Millis, message: str) -> None:
        for stretch in self._settle(through):
            self._note(stretch.first, stretch.last, stretch.count, "unknown", message)
        self._save()

    def _is_held_back(self) -> bool:
        return bool(books.awaited_names(self._tx, self._deployment.env, self._book))

    def _take_over(self, since: Millis) -> None:
        if self._book.awaited:
            self.write_off(self._tx.now, _FORGOTTEN)
        self._note_passed(self._settle(since), _MOVING)
        self._book = Book(self._ledger)

    def _reopen(self, now: Millis) -> None:
        """After the hub's clock was set back, ticks that it had called missed are due again."""
        ledger = follow_clock(self._ledger, now)
        self._ledger, reopened = reopen(ledger, self._rules.permit, now + CLAIM_AHEAD)
        deployment = self._deployment
        schedule = deployment.resolved or deployment.schedule
        for first, last in reopened:
            withdraw(self._tx, deployment.env, "", withdrawal_of(schedule, first - 1, last))

    def _settle(self, through: Millis) -> list[Stretch]:
        self._ledger, passed = settle(self._ledger, self._trigger, self._rules, through)
        return passed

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

    def _note_passed(self, passed: list[Stretch], too_late: str) -> None:
        for stretch in passed:
            span = stretch.first, stretch.last, stretch.count
            if stretch.why == "paused":
                self._note(*span, "skipped", "The schedule was paused.")
            else:
                self._note(*span, "missed", too_late)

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
        env, name = self._deployment.env, self._deployment.name
        books.store(self._tx, env, name, replace(self._book, ledger=self._ledger))
        if self._records:
            records, self._records = self._records, []
            add_records(self._tx, env, "", records)


def held_back_by(tx: Tx, deployment: Deployment) -> list[str]:
    """Agents that may still fire an older version. Queued too, a tick would run twice."""
    if not has_queued_ticks(deployment):
        return []
    book = books.load(tx, deployment.env, deployment.name)
    return books.awaited_names(tx, deployment.env, book)


def tickers(tx: Tx, env: str) -> list[Ticker]:
    queued = list(filter(has_queued_ticks, catalog(tx, env).queued))
    by_name = books.in_env(tx, env) if queued else {}
    return [ticker for d in queued if (ticker := _ticker(tx, d, by_name.get(d.name)))]


def next_due(tx: Tx, env: str) -> Millis | None:
    times = (ticker.due_at() for ticker in tickers(tx, env))
    return min((time for time in times if time is not None), default=None)


def advance(tx: Tx, env: str) -> None:
    """Every hub tries. Writers take turns, so the ledger lets only the first queue a tick."""
    for ticker in tickers(tx, env):
        if (at := ticker.due_at()) is not None and at <= tx.now:
            ticker.advance()


def follow_change(tx: Tx, old: Deployment | None, new: Deployment | None) -> Ledger | None:
    """Ticks up to now fall under the old deployment, and later ones under the new.

    Gives the ledger that the new one's agents must go on from, if the queue has had its ticks.
    """
    same_ticks = bool(old and new and _trigger(old) and _trigger(old) == _trigger(new))
    book = None
    if old and has_queued_ticks(old):
        if ticker := _ticker(tx, old, books.load(tx, old.env, old.name)):
            ticker.catch_up()
        book = books.load(tx, old.env, old.name)
        books.remove(tx, old.env, old.name)
    if new and has_queued_ticks(new):
        if book is None:
            book = books.first_book(tx, old, new, same_ticks=same_ticks)
        elif not same_ticks:
            book = replace(book, ledger=_from(book.ledger, tx.now))
        books.store(tx, new.env, new.name, book)
        return None
    if not new or is_queued(new.schedule):
        if old and (left := book or (old.assignment.handed and Book(old.assignment.handed))):
            books.store(tx, old.env, old.name, left)
        return None
    if left := books.load(tx, new.env, new.name):
        books.remove(tx, new.env, new.name)
        return _from(left.ledger, tx.now)
    if not old:
        return None
    if book and same_ticks and book.moving_since is not None:
        return book.ledger
    if book:
        return _from(book.ledger, tx.now - (jitter_offset(old.schedule, "") if same_ticks else 0))
    handed = old.assignment.handed
    unchanged = same_ticks and old.needs_term == new.needs_term
    return _from(handed, tx.now) if handed and not unchanged else handed


def _from(ledger: Ledger, time: Millis) -> Ledger:
    return replace(ledger, cursor=max(ledger.cursor, time))


def _trigger(deployment: Deployment) -> Trigger | None:
    """Ticks go on while some other value is missing, and their items wait for it."""
    if deployment.resolved is None and names_in_trigger(deployment.schedule):
        return None
    return trigger_of(deployment.resolved or deployment.schedule)


def _ticker(tx: Tx, deployment: Deployment, book: Book | None) -> Ticker | None:
    trigger = _trigger(deployment)
    return Ticker(tx, deployment, trigger, book) if trigger and book else None
