"""Drives the rules with the real clock, store, hub link and standby connections."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from shiftbell.lead.member import HUB, Member, Peer
from shiftbell.lead.seat import Seat
from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import timings_from
from shiftbell.times import SECOND
from shiftbell.wire.lead import Ask, Grants, Postings
from shiftbell_agent.leadership.caller import Caller
from shiftbell_agent.leadership.host import SchedulerHost
from shiftbell_agent.leadership.listener import KIND, Listener
from shiftbell_agent.leadership.port import Port

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent
    from shiftbell_agent.assignments import Assignments
    from shiftbell_agent.link import Link

GATHER_RUNS_SECONDS = 0.02  # so that a burst of runs is one event


class Leadership:
    member: Member

    def __init__(self, agent: Agent, link: Link, assignments: Assignments) -> None:
        self._agent = agent
        self._link = link
        self._assignments = assignments
        self._clock = agent.clock
        self._timings = timings_from(os.environ)
        self._port = Port(self._answer)
        self._callers: dict[Peer, tuple[Caller, asyncio.Task[None]]] = {}
        self._stirred = asyncio.Event()
        self._stepped = asyncio.Event()
        self._gathering = False

    async def start(self) -> None:
        agent = self._agent
        last_address = (await agent.store.load(KIND)).get("address")
        self._listener = Listener(
            self._port, agent.options, agent.store, agent.printer, last_address
        )
        await self._join(self._link.env or "")
        self._link.on_connect(self._connected)
        self._link.on_disconnect(self._disconnected)
        self._link.on(Postings, self._told)
        self._link.on(Grants, partial(self._granted, HUB))
        self._assignments.on_change(self._jobs_changed)
        agent.scheduler.on_change(self._runs_changed)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                while True:
                    self._stirred.clear()
                    await self._step()
                    self._stepped.set()
                    await self._rest()
        finally:
            self._port.close()

    async def drain(self) -> None:
        """Rule 8. In real seconds, because it waits for the network."""
        self._stirred.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timings.handover / SECOND):
                while not self.member.handed_over:
                    self._stepped.clear()
                    await self._stepped.wait()

    async def _join(self, env: str) -> None:
        agent = self._agent
        host = SchedulerHost(agent.scheduler, agent.store, env)
        seats = await host.load()
        self._host = host
        self.member = Member(
            agent.store.identity, seats, host, self._timings, self._clock.monotonic()
        )
        self.member.start(self._clock.now())

    async def _step(self) -> None:
        member, host = self.member, self._host
        member.leaving = self._agent.scheduler.stopping
        member.listening(await self._listener.serve(member.leaders, self._link.local_address))
        mail = member.step(self._clock.now(), self._clock.monotonic())
        await host.keep_promises()
        if mail.report and member is self.member:
            self._link.send(mail.report)
        for peer in self._callers.keys() - member.standbys:
            self._callers.pop(peer)[1].cancel()
        for peer, ask in mail.asks.items():
            if peer not in self._callers:
                caller = Caller(member.me, peer, partial(self._granted, peer.identity))
                self._callers[peer] = caller, self._tasks.create_task(caller.run())
            self._callers[peer][0].ask(ask)

    async def _rest(self) -> None:
        uptime = self._clock.monotonic()
        if (wake_at := self.member.wake_at(uptime)) is None:
            await self._stirred.wait()
            return
        alarm = self._tasks.create_task(self._clock.sleep(wake_at - uptime), eager_start=True)
        alarm.add_done_callback(lambda _: None if alarm.cancelled() else self._stirred.set())
        await self._stirred.wait()
        alarm.cancel()

    async def _connected(self) -> None:
        if (env := self._link.env or "") != self._host.env:
            self.member.resign()
            await self._host.keep_promises()
            await self._join(env)
        self.member.connected()
        self._stirred.set()

    def _disconnected(self) -> None:
        self.member.disconnected()
        self._stirred.set()

    def _told(self, message: Postings) -> None:
        seats = self.member.seats
        before = {posting.schedule: seats.get(posting.schedule) for posting in message.postings}
        self.member.told(message, self._clock.now(), self._clock.monotonic())
        for schedule, seat in before.items():
            was, role = self._role(seat), self._role(seats.get(schedule))
            if role != was:
                text = (
                    f"This agent is now the {role}."
                    if role
                    else f"This agent is no longer the {was}."
                )
                self._agent.printer.say(text, "info", schedule)
        self._stirred.set()

    def _role(self, seat: Seat | None) -> str | None:
        roles = {seat.term.leader: "leader", seat.term.standby: "standby"} if seat else {}
        return roles.get(self.member.me)

    def _granted(self, grantor: AgentId, grants: Grants) -> None:
        self.member.granted(grantor, grants, self._clock.now())

    async def _answer(self, leader: AgentId, ask: Ask) -> Grants:
        grants = self.member.asked(leader, ask, self._clock.now(), self._clock.monotonic())
        if self.member.has_news:
            self._stirred.set()
        await self._host.keep_promises()
        return grants

    def _jobs_changed(self) -> None:
        self.member.rescheduled(self._clock.now())
        self._stirred.set()

    def _runs_changed(self) -> None:
        if self._agent.scheduler.stopping:
            self._stirred.set()
        elif self.member.watches_runs and not self._gathering:
            self._gathering = True
            asyncio.get_running_loop().call_later(GATHER_RUNS_SECONDS, self._gathered)

    def _gathered(self) -> None:
        self._gathering = False
        self._stirred.set()
