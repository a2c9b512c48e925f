"""One group commit, from making room to the sync. It runs on the database's thread."""

import sqlite3
from dataclasses import dataclass, field

from shiftbell.records import Notice
from shiftbell.times import MINUTE, SECOND, Millis
from shiftbell_agent.store import outbox
from shiftbell_agent.store.budget import Budget, keep_loss, loss_of, used_bytes
from shiftbell_agent.store.outbox import Lane, Row
from shiftbell_agent.store.schema import is_full_disk, put_state, transaction

LOSS_NOTICE_INTERVAL = 10 * MINUTE
FULL_DISK_RECHECK = 10 * SECOND


@dataclass(slots=True)
class Staged:
    state: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    confirmed: dict[Lane, int] = field(default_factory=dict)
    records: list[Row] = field(default_factory=list)
    logs: list[Row] = field(default_factory=list)
    log_bytes: int = 0
    dropped_lines: int = 0
    report_loss: bool = False

    def __bool__(self) -> bool:
        changes = self.state or self.confirmed or self.records or self.logs
        return bool(changes or self.dropped_lines or self.report_loss)

    def drop_logs(self) -> None:
        self.dropped_lines += sum(lines for _, _, lines, _ in self.logs)
        self.logs, self.log_bytes = [], 0

    def extend(self, later: Staged) -> None:
        self.state |= later.state
        self.confirmed |= later.confirmed
        self.records += later.records
        self.logs += later.logs
        self.log_bytes += later.log_bytes
        self.dropped_lines += later.dropped_lines
        self.report_loss |= later.report_loss


class Committer:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.used = 0
        self.has_unreported_loss = False
        self._next_loss_notice: Millis | None = None
        self._next_recheck: Millis = 0
        self._reported_full = False

    def prepare(self, db: sqlite3.Connection) -> None:
        self.budget.check_disk(db)
        self.used = used_bytes(db)
        self.has_unreported_loss = loss_of(db).first_time is not None

    def commit(
        self, db: sqlite3.Connection, staged: Staged, now: Millis, monotonic: Millis
    ) -> list[Notice]:
        """Gives the notices that it added of its own accord."""
        if self.budget.disk_is_full and monotonic >= self._next_recheck:
            self._next_recheck = monotonic + FULL_DISK_RECHECK
            self.budget.check_disk(db)
        try:
            return self._write(db, staged, now, monotonic)
        except sqlite3.Error as error:
            if not is_full_disk(error):
                raise
        self._next_recheck = monotonic + FULL_DISK_RECHECK
        staged.drop_logs()
        self.budget.meet_full_disk(db)
        return self._write(db, staged, now, monotonic)

    def _write(
        self, db: sqlite3.Connection, staged: Staged, now: Millis, monotonic: Millis
    ) -> list[Notice]:
        if self.used + staged.log_bytes > self.budget.limit:
            self._make_room(db, staged)
        notices = self._disk_notices(now)
        has_loss = self.has_unreported_loss or staged.dropped_lines > 0
        may_report = self._next_loss_notice is None or monotonic >= self._next_loss_notice
        reports_loss = has_loss and (may_report or staged.report_loss)

        with transaction(db):
            for (kind, key), value in staged.state.items():
                put_state(db, kind, key, value)
            for lane, seq in staged.confirmed.items():
                outbox.confirm(db, lane, seq)
            if staged.dropped_lines or reports_loss:
                loss = loss_of(db)
                if staged.dropped_lines:
                    loss.add("logs", staged.dropped_lines, now)
                if reports_loss:
                    notices.append(loss.notice(now))
                keep_loss(db, None if reports_loss else loss)
            outbox.append(db, "records", [*staged.records, *map(outbox.row_of, notices)])
            outbox.append(db, "logs", staged.logs)
            self.used = used_bytes(db)

        self._reported_full = self.budget.disk_is_full
        self.has_unreported_loss = has_loss and not reports_loss
        if reports_loss:
            self._next_loss_notice = monotonic + LOSS_NOTICE_INTERVAL
        return notices

    def _make_room(self, db: sqlite3.Connection, staged: Staged) -> None:
        with transaction(db):  # first, so that what the hub has is not counted as lost
            for lane, seq in staged.confirmed.items():
                outbox.confirm(db, lane, seq)
        self.has_unreported_loss |= self.budget.make_room(db, staged.log_bytes)
        # One step of output may always be tried, so that live runs can still be followed.
        if staged.log_bytes > self.budget.step // 2 and (
            used_bytes(db) + staged.log_bytes > self.budget.limit
        ):
            staged.drop_logs()

    def _disk_notices(self, now: Millis) -> list[Notice]:
        if self.budget.disk_is_full == self._reported_full:
            return []
        if self.budget.disk_is_full:
            return [Notice("disk", now, "The disk is full. Output gives way to records.")]
        return [Notice("disk", now, "The disk has room again.")]
