"""One schedule's place in the scheduler: its job, its ledger and the tick that it has claimed."""

import uuid
from dataclasses import dataclass

from msgspec.structs import replace

from shiftbell import ledger as ledgers
from shiftbell.handover import taken_over
from shiftbell.ledger import CLAIM_AHEAD, ON_TIME, Ledger, Permit, Rules, Stretch
from shiftbell.observing.stretches import which_ticks, withdrawal_of
from shiftbell.records import Notice, Record
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, Millis, format_time
from shiftbell.triggers import Trigger, cause_of, jitter_offset, trigger_of
from shiftbell_agent.books import ENTRIES, Entry
from shiftbell_agent.job import Job, Source, version_of
from shiftbell_agent.printer import Level
from shiftbell_agent.run import Host, Run

LONGEST_TURN = DAY  # how much longer than its window a tick may wait for its turn in a catch-up
_EVERY_TICK = Permit()
_NOTHING: dict[str, str] = {}  # shared, as thousands of empty dictionaries add up


@dataclass(frozen=True, slots=True)
class Excuse:
    """Why ticks up to some time could not start when they were due."""

    reason: str
    until: Millis


@dataclass(frozen=True, slots=True)
class Upcoming:
    """A claimed tick that has not started."""

    run: Run
    tick: Millis
    due: Millis
    claimed_early: bool
    ledger_before: Ledger


class Lane:
    """Ledger times are those of ticks. A tick is due `offset` later, which is its jitter."""

    __slots__ = (
        *("_catching_up_since", "_excuse", "_host", "_opens_at", "_runs"),
        *("entry", "job", "offset", "permit", "trigger", "upcoming", "wake"),
    )

    def __init__(self, host: Host, entry: Entry) -> None:
        self.entry = entry
        self.job: Job | None = None  # none when it was taken away, or has not arrived yet
        self.trigger: Trigger | None = None
        self.permit: Permit | None = None
        self.upcoming: Upcoming | None = None
        self.wake: Millis | None = None
        self.offset: Millis = 0
        self._host = host
        self._opens_at: Millis | None = None
        self._runs = 0
        self._catching_up_since: Millis | None = None
        self._excuse: Excuse | None = None

    def take(
        self, job: Job, source: Source, permit: Permit | None, now: Millis, excuse: Excuse
    ) -> None:
        """Hold this job from now on. What was due before is settled on the old terms."""
        schedule, old = job.schedule, self.entry
        new = entry_for(job, source, old.since if old.until is None else now)
        # Once no permit is needed, the ticks that other leaders had must not look like a backlog.
        retimed = _timing(new) != _timing(old) or (old.needs_permit and not new.needs_permit)
        if retimed or (new.paused_until or 0) > max(now, old.paused_until or 0):
            self.settle(now, excuse)
        elif old.paused_until != new.paused_until:
            self.settle_pause(now, excuse)
        if self.job is None or self.job.schedule != schedule:
            self._opens_at = now + schedule.delay if schedule.delay else None
            self._runs = 0
        self.job = job
        self.trigger = trigger_of(schedule) if job.fires else None
        self.offset = jitter_offset(schedule, self._host.name)
        self.permit = permit if job.needs_permit else _EVERY_TICK
        ledger = self.entry.ledger
        begins = job.fires and (retimed or old.until is not None)
        if begins and job.handed:
            was_worker = old.until is None and not old.fires
            ledger = taken_over(ledger, job.handed, now - self.offset, was_worker=was_worker)
        elif ledger is None and job.fires and not job.needs_permit:
            ledger = Ledger(now - self.offset)
        elif ledger and begins:
            # No tick is owed for the time before a schedule, or its present timing, was here.
            ledger = replace(ledger, cursor=max(ledger.cursor, now - self.offset))
        self._save(replace(new, ledger=ledger, until=now if self._has_run_enough() else None))

    def allow(self, permit: Permit | None, now: Millis, excuse: Excuse) -> None:
        if permit is None:
            self.settle_pause(now, excuse)
        elif self.permit is None and permit.after is not None:
            self._excuse = Excuse("the lead was passing to this agent", now)
        self.permit = permit

    def suspend(self, problem: str) -> None:
        """The job cannot run as it stands. Its ticks are accounted for once it can, or it goes."""
        self.job = self.trigger = self.permit = None
        self._excuse = Excuse(problem.removesuffix("."), ledgers.FOREVER)

    def close(self, now: Millis, excuse: Excuse) -> None:
        self.settle(now, excuse)
        self.job = self.trigger = self.permit = self._excuse = None
        self._save(replace(self.entry, until=now))

    def plan(self, now: Millis, excuse: Excuse, *, busy: bool) -> Millis | None:
        """Record what is past running. Returns the tick to claim, or else sets `wake`."""
        self.wake = None
        if not (self.job and self.trigger and self.permit) or self._has_run_enough():
            return None
        if (hold := self._held_until()) is not None and now < hold:
            self.wake = hold
            return None
        tick_now = now - self.offset
        if self._opens_at is not None:
            self._end_delay(self._opens_at - self.offset, now, excuse)
        ledger = self._ledger_at(tick_now, self.permit, tick_now + CLAIM_AHEAD)
        decision = ledgers.decide(ledger, self.trigger, self._rules(self.permit), tick_now)
        self._account(decision.ledger, decision.passed, now, excuse)
        if decision.tick is None:
            self.wake = None if decision.wake is None else decision.wake + self.offset
            self._catching_up_since = None
            self._note_lack_of_permit(self.permit)
            return None
        if self._is_catching_up(decision.tick, tick_now) and busy:
            return None  # the end of that run plans again
        return decision.tick

    def claim(self, tick: Millis, run: Run, now: Millis) -> Upcoming:
        assert self.entry.ledger
        due = tick + self.offset
        self.upcoming = Upcoming(run, tick, due, now < due, self.entry.ledger)
        self._save(replace(self.entry, ledger=ledgers.claim(self.entry.ledger, tick)))
        return self.upcoming

    def started(self) -> None:
        self.upcoming = None
        self._runs += 1
        if self._catching_up_since is None:
            self._excuse = None
        if self._has_run_enough():
            self._save(replace(self.entry, until=self._host.clock.now()))

    def give_back(self) -> None:
        assert self.upcoming
        self._save(replace(self.entry, ledger=self.upcoming.ledger_before))
        self.upcoming = None

    def next_tick(self, now: Millis) -> Millis | None:
        if not (self.job and self.trigger) or self._has_run_enough():
            return None
        if self.upcoming:
            return self.upcoming.tick
        now -= self.offset
        ledger = Ledger(now)
        if self.permit:
            ledger = ledgers.follow_clock(self.entry.ledger or self._first_ledger(self.permit), now)
        if (paused_until := self.job.paused_until) is not None:
            if paused_until >= ledgers.FOREVER:
                return None
            ledger = replace(ledger, cursor=max(ledger.cursor, paused_until - 1))
        return ledgers.next_tick(ledger, self.trigger, self.permit or _EVERY_TICK)

    def settle(self, through: Millis, excuse: Excuse) -> None:
        """Record the open ticks through this time, by the entry's timing rather than the job's."""
        entry = self.entry
        permit = self.permit if entry.needs_permit else _EVERY_TICK
        trigger = _trigger_held(entry)
        if entry.ledger and trigger and permit:
            now = self._host.clock.now()
            offset = jitter_offset(entry.outline, self._host.name)
            ledger = self._ledger_at(now - offset, permit, through - offset)
            rules = Rules(paused_until=entry.paused_until, permit=permit)
            self._account(*ledgers.settle(ledger, trigger, rules, through - offset), now, excuse)

    def give_up(self, after: Millis | None, through: Millis, reason: str) -> None:
        if not (trigger := _trigger_held(self.entry)):
            return
        permit, now = Permit(after), self._host.clock.now()
        ledger = self._ledger_at(now, permit, through)
        rules = Rules(paused_until=self.entry.paused_until, permit=permit)
        excuse = Excuse(reason.removesuffix("."), ledgers.FOREVER)
        self._account(*ledgers.settle(ledger, trigger, rules, through), now, excuse)

    def settle_pause(self, now: Millis, excuse: Excuse) -> None:
        if self.entry.paused_until is not None:
            self.settle(min(now, self.entry.paused_until - 1), excuse)

    def _end_delay(self, first_allowed: Millis, now: Millis, excuse: Excuse) -> None:
        """Ticks within the delay were never due. Those from before the job arrived were."""
        assert self.job
        self._opens_at = None
        self.settle(first_allowed + self.offset - self.job.schedule.delay, excuse)
        if ledger := self.entry.ledger:
            ledger = replace(ledger, cursor=max(ledger.cursor, first_allowed - 1))
            self._account(ledger, [], now, excuse)

    def _ledger_at(self, now: Millis, permit: Permit, through: Millis) -> Ledger:
        """A ledger in which no open tick through this time has a record. Pass it to `_account`."""
        ledger = ledgers.follow_clock(self.entry.ledger or self._first_ledger(permit), now)
        ledger, reopened = ledgers.reopen(ledger, permit, through)
        outline = self.entry.outline
        for first, last in reopened:
            message = (
                f"The clock was set back, so the ticks of {outline.name} from {format_time(first)} "
                f"to {format_time(last)} no longer count as missed or skipped."
            )
            withdrawal = withdrawal_of(outline, first - 1, last)
            self._host.books.store.add(Notice("clock", self._host.clock.now(), message, withdrawal))
            self._host.printer.say(message, "info", outline.name)
        return ledger

    def _first_ledger(self, permit: Permit) -> Ledger:
        return Ledger(self.entry.since - self.offset if permit.after is None else permit.after)

    def _has_run_enough(self) -> bool:
        limit = self.job.schedule.repeat_count if self.job else None
        return limit is not None and self._runs >= limit

    def _held_until(self) -> Millis | None:
        assert self.job and self.permit
        waits_for_others = self.job.schedule.overlap in ("queue", "replace")
        holds = self._opens_at, self.permit.busy_until if waits_for_others else None
        return max((hold for hold in holds if hold is not None), default=None)

    def _rules(self, permit: Permit) -> Rules:
        assert self.job
        schedule = self.job.schedule
        window = schedule.catch_up_window
        if self._catching_up_since is not None:
            window += min(self._host.clock.monotonic() - self._catching_up_since, LONGEST_TURN)
        return Rules(schedule.catch_up, window, self.job.paused_until, permit)

    def _is_catching_up(self, tick: Millis, now: Millis) -> bool:
        """Under `catchUp: all`, ticks take turns from the first backlog until none is overdue."""
        assert self.job and self.trigger
        if self.job.schedule.catch_up != "all" or tick > now:
            self._catching_up_since = None
        elif self._catching_up_since is None and (
            now - tick > ON_TIME or self.trigger.count(tick, now)
        ):
            self._catching_up_since = self._host.clock.monotonic()
        return self._catching_up_since is not None

    def _note_lack_of_permit(self, permit: Permit) -> None:
        """Should the permit come too late for some ticks, that is why they were missed."""
        assert self.entry.ledger and self.trigger
        if permit.through is not None:
            tick = ledgers.next_tick(self.entry.ledger, self.trigger, permit)
            if tick is not None and tick > permit.through:
                self._excuse = Excuse(_lacking(permit), ledgers.FOREVER)

    def _account(self, ledger: Ledger, passed: list[Stretch], now: Millis, excuse: Excuse) -> None:
        if not passed and ledger == self.entry.ledger:
            return
        self._save(replace(self.entry, ledger=ledger))
        for stretch in passed:
            record = self._record_of(stretch, now, excuse)
            self._host.books.store.add(record)
            level: Level = "info" if stretch.why == "paused" else "warning"
            self._host.printer.say(record.message, level, record.schedule, record.run_id)

    def _record_of(self, stretch: Stretch, now: Millis, excuse: Excuse) -> Record:
        if stretch.why == "paused":
            reason = "the schedule was paused"
        elif stretch.why == "unpermitted":
            reason = _lacking(self.permit or _EVERY_TICK)
        else:
            due = stretch.first + self.offset
            reasons = (each.reason for each in (excuse, self._excuse) if each and due <= each.until)
            reason = next(reasons, "the agent was held up")
        which = which_ticks(stretch.first, stretch.last, stretch.count)
        outline = self.entry.outline
        return Record(
            str(uuid.uuid7()),
            outline.name,
            version_of(outline),
            cause_of(outline),
            "skipped" if stretch.why == "paused" else "missed",
            f"{'Skipped' if stretch.why == 'paused' else 'Missed'} {which}: {reason}.",
            now,
            stretch.first,
            ticks=stretch.count,
            last_tick=stretch.last if stretch.count > 1 else None,
            clock_synced=ledgers.is_clock_set(now),
        )

    def _save(self, entry: Entry) -> None:
        if entry != self.entry:
            self.entry = entry
            self._host.books.put(ENTRIES, entry.outline.name, entry)
            self._host.books.commit()


def entry_for(job: Job, source: Source, since: Millis) -> Entry:
    schedule = job.schedule
    outline = Schedule(
        name=schedule.name,
        version=schedule.version,
        description=schedule.description,
        labels=schedule.labels,
        cron=schedule.cron,
        every=schedule.every,
        timezone=schedule.timezone,
        jitter=schedule.jitter,
        after=schedule.after,
        env=_NOTHING,
        variable_defaults=_NOTHING,
        requirements=_NOTHING,
    )
    return Entry(outline, source, since, None, None, job.paused_until, job.needs_permit, job.fires)


def _trigger_held(entry: Entry) -> Trigger | None:
    return trigger_of(entry.outline) if entry.fires and entry.until is None else None


def _timing(entry: Entry) -> tuple[object, ...]:
    outline = entry.outline
    return outline.cron, outline.every, outline.timezone, entry.fires


def _lacking(permit: Permit) -> str:
    return permit.reason.removesuffix(".") or "this agent had no permit"
