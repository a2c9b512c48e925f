"""How a hub sees its agents come, go and fall silent. Times are the hub's own uptime.

A message costs one assignment, and a round looks only at the agents whose time is up.
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Literal

from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import Timings
from shiftbell.times import Millis
from shiftbell.wire.lead import Report

type Presence = Literal[
    "steady",  # connected for long enough to be paired
    "new",
    "leaving",
    "away",  # not connected, but not for long
    "expected",  # silent, but so was its hub
    "silent",
    "absent",
]

PRESENT: tuple[Presence, ...] = ("steady", "new")
CONNECTED: tuple[Presence, ...] = (*PRESENT, "leaving")
MAX_FLAPS = 4


@dataclass(slots=True)
class _Watched:
    connected: bool
    steady_at: Millis = 0
    flaps: int = 0
    leaving: bool = False
    quiet_since: Millis | None = None  # none while it owes no word
    excused_at: Millis | None = None  # when its hub came back, if it has not been heard since
    presence: Presence | None = None
    look_at: Millis | None = None


class Watch:
    def __init__(self, timings: Timings, uptime: Millis) -> None:
        self._timings = timings
        self._agents: dict[AgentId, _Watched] = {}
        self._timers: list[tuple[Millis, AgentId]] = []
        self._changes: dict[AgentId, Presence] = {}
        self._looked_at = uptime

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def hear(self, agent: AgentId, report: Report, uptime: Millis) -> None:
        watched = self._arrive(agent, uptime) if report.hello else self._agents.get(agent)
        if watched is None or not watched.connected:
            return
        watched.leaving |= report.leaving
        if not report.beating:
            watched.quiet_since = None
        elif watched.quiet_since is None or not (report.ask and report.ask.deaf):
            watched.quiet_since = uptime
        # What waited in a socket while the hub stood still is no sign of life.
        if watched.excused_at is not None and uptime - watched.excused_at > self._timings.stall:
            watched.excused_at = None
        self._look(agent, watched, uptime)

    def expect(self, agent: AgentId, uptime: Millis) -> None:
        """The agent has been asked something."""
        if (watched := self._agents.get(agent)) and watched.quiet_since is None:
            watched.quiet_since = uptime
            self._look(agent, watched, uptime)

    def lose(self, agent: AgentId, uptime: Millis) -> None:
        if watched := self._agents.get(agent):
            watched.connected = False
            if watched.quiet_since is None:
                watched.quiet_since = uptime
            self._look(agent, watched, uptime)

    def adopt(self, agent: AgentId, uptime: Millis) -> None:
        """Rule 10: its hub has gone, so its silence starts now."""
        if not ((watched := self._agents.get(agent)) and watched.connected):
            self._agents[agent] = watched = _Watched(False, quiet_since=uptime, excused_at=uptime)
        self.repeat(agent, uptime)

    def repeat(self, agent: AgentId, uptime: Millis) -> None:
        """Report this agent's presence again, changed or not."""
        if watched := self._agents.get(agent):
            watched.presence = None
            self._look(agent, watched, uptime)

    def changes(self, uptime: Millis) -> dict[AgentId, Presence]:
        """What is new since the last call. Call it at least once a round."""
        self._notice_stall(uptime)
        while self._timers and self._timers[0][0] <= uptime:
            look_at, agent = heappop(self._timers)
            if (watched := self._agents.get(agent)) and watched.look_at == look_at:
                watched.look_at = None
                self._look(agent, watched, uptime)
        changes, self._changes = self._changes, {}
        return changes

    def _notice_stall(self, uptime: Millis) -> None:
        if uptime - self._looked_at > self._timings.stall:
            for watched in self._agents.values():
                if watched.presence not in ("silent", "absent"):
                    watched.excused_at = uptime
                    if watched.quiet_since is not None:
                        watched.quiet_since = uptime
        self._looked_at = uptime

    def _arrive(self, agent: AgentId, uptime: Millis) -> _Watched:
        before = self._agents.get(agent)
        flaps = 0
        if before and not before.leaving and before.excused_at is None:
            lasted = uptime - before.steady_at > self._timings.regroup
            flaps = 1 if lasted else min(before.flaps + 1, MAX_FLAPS)
        steady_at = uptime + (self._timings.steady << flaps)
        watched = self._agents[agent] = _Watched(True, steady_at, flaps)
        return watched

    def _look(self, agent: AgentId, watched: _Watched, uptime: Millis) -> None:
        self._notice_stall(uptime)
        presence, look_at = self._judge(watched, uptime)
        if presence != watched.presence:
            watched.presence = self._changes[agent] = presence
        if look_at is not None and (watched.look_at is None or look_at < watched.look_at):
            watched.look_at = look_at
            heappush(self._timers, (look_at, agent))
        if presence == "absent" and not watched.connected:
            del self._agents[agent]

    def _judge(self, watched: _Watched, uptime: Millis) -> tuple[Presence, Millis | None]:
        """Its presence, and when that changes if nothing happens."""
        timings, silent_at = self._timings, None
        if watched.quiet_since is not None:
            excused = watched.excused_at is not None
            silent_at = watched.quiet_since + timings.silence
            absent_at = watched.quiet_since + (timings.regroup if excused else timings.absence)
            if uptime >= absent_at:
                return "absent", None
            if uptime >= silent_at:
                return "expected" if excused else "silent", absent_at
        if not watched.connected:
            return "away", silent_at
        if watched.leaving:
            return "leaving", silent_at
        if uptime < watched.steady_at:
            return "new", min(watched.steady_at, silent_at or watched.steady_at)
        return "steady", silent_at
