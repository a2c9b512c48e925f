"""The one scheduling loop: claim each tick a little early, and start it on time."""

import asyncio
import heapq
from collections.abc import Callable
from contextlib import suppress

from shiftbell.ledger import ON_TIME
from shiftbell.records import Notice
from shiftbell.times import SECOND, Millis, format_time
from shiftbell.triggers import cause_of
from shiftbell.units import format_duration
from shiftbell_agent import policies
from shiftbell_agent.clocks import StepDetector
from shiftbell_agent.lane import Excuse, Lane
from shiftbell_agent.run import Host
from shiftbell_agent.runner import Runner

LONGEST_NAP = 3600 * SECOND


class Timetable:
    def __init__(
        self, host: Host, runner: Runner, head_start: Millis, on_turn: Callable[[], None]
    ) -> None:
        self.lanes: dict[str, Lane] = {}
        self.excuse = Excuse("the agent was not running", host.clock.now())
        self.wake_at: Millis | None = None
        """When the loop will next look up. None while it has something to do."""
        self._host = host
        self._runner = runner
        self._head_start = head_start
        self._on_turn = on_turn
        self._steps = StepDetector(host.clock)
        self._wakes: list[tuple[Millis, str]] = []  # a heap; stale items are passed over
        self._to_plan: dict[str, Lane] = {}
        self._claimed: dict[str, Lane] = {}
        self._awaited_commit: asyncio.Future[bool] | None = None
        self._nap: asyncio.Timeout | None = None

    async def run(self) -> None:
        clock = self._host.clock
        while True:
            self._follow_clock()
            if self._start_what_is_due(clock.now()):
                await asyncio.sleep(0)  # let the new runs settle in before any planning
            self._plan(clock.now())
            self._on_turn()
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._nap:
                    self.wake_at = self._next_wake(clock.now())
                    await clock.sleep_until(self.wake_at)
            self._nap = self.wake_at = None

    def nudge(self, *_: object) -> None:
        """Have the loop take another turn now."""
        if nap := self._nap:
            self._nap = self.wake_at = None
            nap.reschedule(0)

    def replan(self, name: str) -> None:
        if name not in self._claimed:
            self._to_plan[name] = self.lanes[name]
            self.nudge()

    def give_back(self, name: str) -> None:
        """Undo a claim whose command has not started, so that the tick is decided afresh."""
        if lane := self._claimed.pop(name, None):
            assert lane.upcoming
            self._runner.withdraw(lane.upcoming.run)
            lane.give_back()
            self._host.on_change()
            self.replan(name)

    def give_back_all(self) -> None:
        for name in list(self._claimed):
            self.give_back(name)

    def _follow_clock(self) -> None:
        if not (step := self._steps.step()):
            return
        now = self._host.clock.now()
        span = format_duration(round(abs(step), -3))
        if step > 0:
            self.excuse = Excuse("the clock stepped forward, or the host was suspended", now)
            message = f"The clock stepped forward by {span}, or the host was suspended."
        else:
            self.excuse = Excuse(self.excuse.reason, min(self.excuse.until, now))
            message = f"The clock stepped back by {span}. No tick will run again."
        message += f" It now reads {format_time(now - now % SECOND)}."
        self._host.printer.warn(message)
        self._host.books.store.add(Notice("clock", now, message))
        self._host.books.commit()
        self.give_back_all()
        self._to_plan = self.lanes.copy()

    def _start_what_is_due(self, now: Millis) -> bool:
        started = False
        for name, lane in list(self._claimed.items()):
            upcoming = lane.upcoming
            assert upcoming and lane.job
            run = upcoming.run
            if not run.claimed.done():
                continue
            went_stale = upcoming.claimed_early and now - upcoming.due > ON_TIME
            if went_stale or not run.claimed.result():
                self.give_back(name)
            elif upcoming.due - self._head_start <= now:
                busy_until = lane.permit.busy_until if lane.permit else None
                if (
                    busy_until
                    and max(now, upcoming.due) < busy_until
                    and lane.job.schedule.overlap != "allow"
                ):
                    run.halt(policies.busy_elsewhere(busy_until))
                run.not_before = upcoming.due if now < upcoming.due else None
                self._runner.start(run, is_tick=True)
                lane.started()
                self._to_plan[name] = self._claimed.pop(name)
                started = True
        return started

    def _plan(self, now: Millis) -> None:
        if self._is_held:
            return
        while self._wakes and self._wakes[0][0] <= now:
            wake, name = heapq.heappop(self._wakes)
            if (lane := self.lanes[name]).wake == wake:
                lane.wake = None
                self._to_plan[name] = lane
        to_plan, self._to_plan = self._to_plan, {}
        for name, lane in to_plan.items():
            if not lane.upcoming:
                self._plan_lane(name, lane, now)

    def _plan_lane(self, name: str, lane: Lane, now: Millis) -> None:
        old_wake = lane.wake
        tick = lane.plan(now, self.excuse, busy=self._runner.is_busy(name))
        if tick is not None:
            assert lane.job
            run = self._runner.claim(lane.job, lane.entry.source, cause_of(lane.job.schedule), tick)
            lane.claim(tick, run, now)
            self._claimed[name] = lane
            if run.claimed is not self._awaited_commit:
                self._awaited_commit = run.claimed
                run.claimed.add_done_callback(self.nudge)
        elif lane.wake is not None and lane.wake != old_wake:
            heapq.heappush(self._wakes, (lane.wake, name))

    @property
    def _is_held(self) -> bool:
        """Nothing is claimed while claims cannot be stored. The ticks wait under catch-up."""
        return self._host.stopping or self._host.books.trouble is not None

    def _next_wake(self, now: Millis) -> Millis:
        times = [now + LONGEST_NAP]
        if self._wakes and not self._is_held:
            times.append(self._wakes[0][0])
        for lane in self._claimed.values():
            if lane.upcoming and (claimed := lane.upcoming.run.claimed).done():
                times.append(lane.upcoming.due - self._head_start if claimed.result() else now)
        return min(times)
