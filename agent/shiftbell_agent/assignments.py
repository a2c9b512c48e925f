"""The schedules that the hub has given this agent. They are kept, so it needs no hub to fire."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from shiftbell.dispatching import is_queued, needs_term, resolve_assignment
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.wire.assignments import Assign, Assignment, Held, Relinquished
from shiftbell_agent.job import Job
from shiftbell_agent.link import Link
from shiftbell_agent.masking import mask
from shiftbell_agent.secret_files import SecretFiles
from shiftbell_agent.store import StoreError

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent

KIND = "assignments"
RETRY_SECONDS = 1
WAITS_FOR_HUB = "It has startOffline: false, and waits for the hub."

_decode = msgspec.msgpack.Decoder(tuple[str, Assignment]).decode


class Assignments:
    def __init__(self, agent: Agent, link: Link) -> None:
        self.jobs: dict[str, Job] = {}
        self.schedules: dict[str, Schedule] = {}  # those of `jobs`
        self.problems: dict[str, str] = {}  # why the others have no job
        self._agent = agent
        self._link = link
        self._files = SecretFiles(agent.options.state_dir / "secrets")
        self._held: dict[str, tuple[str, Assignment]] = {}
        self._secrets: dict[str, str] = {}
        self._parts: list[Assign] = []
        self._heard_hub = False
        self._recalled: dict[str, Millis] = {}
        self._has_recalls = asyncio.Event()
        self._listeners: list[Callable[[], object]] = []
        link.on_connect(self._say_held)
        link.on(Assign, self._receive)

    def on_change(self, callback: Callable[[], object]) -> None:
        """Call back once the scheduler has the new jobs."""
        self._listeners.append(callback)

    async def start(self) -> None:
        for name, stored in (await self._agent.store.load(KIND)).items():
            # What cannot be read is left out of `Held`, and so is sent again.
            with suppress(msgspec.DecodeError):
                self._held[name] = _decode(stored)
        self._secrets = self._files.load()
        self._publish(set(self._held))

    async def run(self) -> None:
        while True:
            await self._has_recalls.wait()
            self._has_recalls.clear()
            await self._relinquish()

    async def drain(self) -> None:
        """Each change was stored when it came."""

    def _say_held(self) -> None:
        self._parts.clear()
        self._recalled = {}
        digests = {
            name: digest if self._secrets.keys() >= set(assignment.secrets.values()) else ""
            for name, (digest, assignment) in self._held.items()
        }
        self._link.send(Held(digests))

    async def _receive(self, message: Assign) -> None:
        self._parts.append(message)
        if message.more:
            return
        parts, self._parts = self._parts, []
        changes: dict[str, tuple[str, Assignment] | None] = {}
        secrets: dict[str, str] = {}
        for part in parts:
            changes |= dict.fromkeys(part.removed)
            changes |= {entry[1].schedule.name: entry for entry in part.changed}
            secrets |= part.secrets
        await self._keep(changes, secrets)
        waited = set() if self._heard_hub else set(self.problems)
        self._heard_hub = True
        if changes or waited:
            self._publish(changes.keys() | waited)
        # Each message names all that the hub still waits for.
        self._recalled = parts[0].recalled
        if self._recalled:
            self._has_recalls.set()

    async def _relinquish(self) -> None:
        """Only once the change is stored, or a restart would bring the old version back."""
        recalled = self._recalled
        try:
            await self._agent.store.commit()
        except StoreError:
            await asyncio.sleep(RETRY_SECONDS)
            self._has_recalls.set()
            return
        if recalled and recalled is self._recalled:
            ledger = self._agent.scheduler.ledger
            self._link.send(Relinquished({n: (since, ledger(n)) for n, since in recalled.items()}))

    async def _keep(
        self, changes: dict[str, tuple[str, Assignment] | None], secrets: dict[str, str]
    ) -> None:
        """New secrets first and old ones last, so that a power cut finds each that is named."""
        if not changes:
            return
        store = self._agent.store
        new = dict(secrets.items() - self._secrets.items())
        try:
            await asyncio.to_thread(self._files.add, new)
        except OSError as error:
            self._agent.printer.error(
                f"Cannot store secrets: {error.strerror}. After a restart they need the hub."
            )
        for name, entry in changes.items():
            store.put(KIND, name, entry and msgspec.msgpack.encode(entry))
            if entry:
                self._held[name] = entry
            else:
                self._held.pop(name, None)
        named = {stamp for _, held in self._held.values() for stamp in held.secrets.values()}
        self._secrets = {k: v for k, v in (self._secrets | new).items() if k in named}
        # The store reports its own trouble, and keeps trying. The change applies meanwhile.
        with suppress(StoreError, OSError):
            await store.commit()
            self._files.keep_only(named)

    def _publish(self, names: set[str]) -> None:
        for name in names:
            self.jobs.pop(name, None)
            self.problems.pop(name, None)
            if name in self._held:
                self._resolve(name, self._held[name][1])
        self.schedules = {name: job.schedule for name, job in self.jobs.items()}
        self._agent.scheduler.set_jobs("hub", self.jobs.values(), self.problems)
        for listener in self._listeners:
            listener()

    def _resolve(self, name: str, assignment: Assignment) -> None:
        if not (self._heard_hub or assignment.schedule.start_offline):
            self.problems[name] = WAITS_FOR_HUB
            return
        stamps = assignment.secrets.values()
        secrets = tuple(self._secrets[stamp] for stamp in stamps if stamp in self._secrets)
        try:
            schedule = resolve_assignment(assignment, self._secrets)
        except InvalidError as error:
            self.problems[name] = mask(str(error), secrets)
            return
        self.jobs[name] = Job(
            schedule,
            secrets,
            assignment.paused_until,
            needs_permit=needs_term(schedule),
            fires=not is_queued(schedule),
            handed=assignment.handed,
        )
