"""Hears agents and watches the clock. Whatever needs the store is written in batches."""

import asyncio
import os

from shiftbell.errors import UnavailableError
from shiftbell.lead.term import AgentId
from shiftbell.lead.timings import timings_from
from shiftbell.lead.watch import Watch
from shiftbell.times import Millis
from shiftbell.wire.lead import Grants, Holds, Report
from shiftbell_hub.deploy.deployments import Catalog
from shiftbell_hub.hub import Hub
from shiftbell_hub.lead.agenda import Agenda, Letter, work_through
from shiftbell_hub.lead.courier import Courier
from shiftbell_hub.links.gateway import AgentLink
from shiftbell_hub.presence import HUBS_CHANGED
from shiftbell_hub.store.bus import RESYNC

_NOTHING = Grants()


class Director:
    def __init__(self, hub: Hub) -> None:
        self.timings = timings_from(os.environ)
        self._hub = hub
        self._watch = Watch(self.timings, hub.clock.monotonic())
        self.courier = Courier(hub, self._watch)
        self._links: dict[AgentId, AgentLink] = {}
        self._busy: dict[AgentId, dict[str, Millis]] = {}
        self._agenda = Agenda(hubs_changed=True)
        self._catalogs: dict[str, Catalog] = {}
        self._woken = asyncio.Event()
        self._writing_since: Millis | None = None
        for topic in ("deployments:", "agents:", HUBS_CHANGED, RESYNC):
            hub.bus.on(topic, self._note_topic)

    def hear(self, link: AgentLink, report: Report) -> None:
        agent, uptime = link.identity, self._hub.clock.monotonic()
        if report.hello:
            self._links[agent] = link
        elif self._links.get(agent) is not link:
            return
        self._watch.hear(agent, report, uptime)
        letter = Letter(link, report, self._busy_news(agent, report))
        queued = True
        if report.hello or report.statements or letter.busy:
            self._agenda.letters.append(letter)
        elif report.ask and report.ask.wants:
            self._agenda.asks[agent] = letter
        else:
            queued = False
        # A slow store must not make the leader think that the hub cannot hear it.
        stuck = uptime - (self._writing_since or uptime) > self.timings.round
        if report.ask and (stuck or not queued):
            link.send(_NOTHING)
        if queued or self._watch.has_changes:
            self._woken.set()

    def lose(self, link: AgentLink) -> None:
        if self._links.get(link.identity) is link:
            del self._links[link.identity]
            self._busy.pop(link.identity, None)
            self.courier.remove(link)
            self._watch.lose(link.identity, self._hub.clock.monotonic())
            self._woken.set()

    async def keep_time(self) -> None:
        while True:
            await self._hub.clock.sleep(self.timings.round)
            self._agenda.presences |= self._watch.changes(self._hub.clock.monotonic())
            if self._agenda:
                self._woken.set()

    async def keep_writing(self) -> None:
        while True:
            self._agenda.presences |= self._watch.changes(self._hub.clock.monotonic())
            if self._agenda:
                await self._write()
            else:
                self._woken.clear()
                await self._woken.wait()

    async def _write(self) -> None:
        hub = self._hub
        agenda, self._agenda = self._agenda, Agenda()
        self._writing_since = self._writing_since or hub.clock.monotonic()
        try:
            minutes = await hub.db.write(work_through, agenda, hub.id, self._catalogs, self.timings)
        except Exception as error:
            if not isinstance(error, UnavailableError):
                # One bad message must not block the rest for ever. Agents say it all again.
                for letter in agenda.letters:
                    letter.link.end(UnavailableError("The hub failed; its log says why."))
                agenda.letters.clear()
                agenda.asks.clear()
            self._agenda.put_back(agenda)
            raise
        self._writing_since = None
        self._catalogs |= minutes.catalogs
        for link, grants in minutes.answers:
            link.send(grants)
        for agent in minutes.adopted:
            self._watch.adopt(agent, hub.clock.monotonic())
        for link, report, _ in agenda.letters:
            if report.hello and self._links.get(link.identity) is link:
                held = (s.schedule for s in report.statements if isinstance(s, Holds))
                self.courier.add(link, held)

    def _busy_news(self, agent: AgentId, report: Report) -> dict[str, Millis | None]:
        """What has changed about its runs in flight. On a new link, anything may have."""
        if report.ask is None:
            return {}
        busy, before = report.ask.busy, self._busy.get(agent, {})
        if report.hello:
            before = {statement.schedule: -1 for statement in report.statements}
        elif busy == before:
            return {}
        self._busy[agent] = busy
        return {
            name: busy.get(name) for name in before | busy if busy.get(name) != before.get(name)
        }

    def _note_topic(self, topic: str) -> None:
        kind, _, env = topic.partition(":")
        if kind == "agents":
            self._agenda.regrouped.add(env)  # seldom matters, so it waits for the next round
            return
        if kind == "deployments":
            self._agenda.redeployed.add(env)
        else:
            self._agenda.hubs_changed = True
        self._woken.set()
