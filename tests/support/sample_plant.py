"""A night at a made-up plant, stored as its agents would have reported it."""

import json
import random
import uuid
from contextlib import contextmanager

from msgspec.structs import replace

from shiftbell.api.deploying import VariableSpec
from shiftbell.lead.standing import Standing
from shiftbell.lead.term import Taken, Term
from shiftbell.records import Chunk, Piece, Record, pack
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, HOUR, MINUTE, SECOND
from shiftbell.triggers import resolve_times, trigger_of
from shiftbell.version import VERSION
from shiftbell.wire.features import FEATURES
from shiftbell_hub.history import adding
from shiftbell_hub.lead import standings
from shiftbell_hub.links.admission import add_agent_event
from shiftbell_hub.tables.agents import agents, holdings

ENV = "production"
CLOSE_CRON = "0 0/5 * * * ?"
AGENTS = {
    "erp-1": {"role": "erp", "site": "north"},
    "erp-2": {"role": "erp", "site": "north"},
    "oven-3": {"role": "oven", "site": "north"},
    "press-1": {"role": "press", "site": "north"},
    "silo-gate": {"role": "silo", "site": "quarry"},
    "truck-07": {"role": "truck", "site": "road"},
}
# Each one's cron, the agent that runs it, and how long it usually takes.
SCHEDULES = {
    "finance/close-orders": ("{{close-cron}}", "erp-1", 4200),
    "finance/export-invoices": ("*/30 * * * *", "erp-1", 21_000),
    "finance/nightly-backup": ("0 2 * * *", "erp-1", 340_000),
    "logistics/upload-positions": ("*/5 * * * *", "truck-07", 900),
    "ovens/log-temperatures": ("* * * * *", "oven-3", 180),
    "ovens/sync-recipes": ("*/15 * * * *", "oven-3", 2600),
    "press/count-parts": ("*/2 * * * *", "press-1", 350),
    "press/vibration-report": ("*/10 * * * *", "press-1", 190_000),
    "quarry/read-silo-levels": ("*/5 * * * *", "silo-gate", 1300),
    "quarry/weighbridge-totals": ("0 * * * *", "silo-gate", 5100),
}
NO_RECIPES = "The command exited with 7: curl: (7) Failed to connect to recipes.plant.example"


class SamplePlant:
    """The hub's clock is a `ManualClock`, which is left where it was."""

    def __init__(self, hub, client):
        self._hub, self._client = hub, client
        self._random = random.Random(6)
        self.now = hub.clock.now()
        self.retried_run = None

    async def build(self):
        with self._at(DAY):
            await self._deploy()
        await self._hub.db.write(self._add_agents)
        for name in SCHEDULES:
            await self._add_records(name)
        await self._tell_the_story()
        await self._hub.db.write(_seat_leaders)
        await self._client.read_records("warehouse-sync", "finance/close-orders", ENV)
        return self

    @contextmanager
    def _at(self, ago):
        self._hub.clock.step(-ago)
        yield
        self._hub.clock.step(ago)

    def _schedule(self, name):
        cron, agent, _ = SCHEDULES[name]
        return Schedule(
            name=name,
            cron=cron,
            command=f"/opt/plant/bin/{name.partition('/')[2]}",
            requirements={"role": AGENTS[agent]["role"]},
            singleton=agent.startswith("erp"),
        )

    async def _deploy(self):
        closing = replace(
            self._schedule("finance/close-orders"),
            description="Closes shipped orders in the ERP.",
            args=("--url", "{{erp-url}}"),
            env={"ERP_PASSWORD": "{{erp-password}}"},
        )
        values = [
            VariableSpec("finance/close-cron", CLOSE_CRON, ENV),
            VariableSpec("finance/erp-url", "https://erp.plant.example"),
        ]
        await self._client.set_variable("finance/erp-password", "not-a-real-one", ENV, True)
        others = [self._schedule(name) for name in SCHEDULES if name != closing.name]
        await self._client.apply([closing, *others], values, deploy_to=ENV)
        await self._client.apply([replace(closing, timeout=2 * MINUTE, retries=2)], deploy_to=ENV)

    def _add_agents(self, tx):
        for name, labels in AGENTS.items():
            away = name == "truck-07"
            row = {
                "identity": name,
                "name": name,
                "env": ENV,
                "labels": json.dumps(labels),
                "version": VERSION,
                "features": " ".join(FEATURES),
                "hub_id": None if away else self._hub.id,
                "connected_at": self.now,
                "last_contact": self.now - (52 * MINUTE if away else 2 * SECOND),
                "skew": self._random.randrange(-40, 40),
                "disk_used": self._random.randrange(2**24, 2**28),
                "disk_budget": 2**29,
            }
            tx.upsert(agents, row)
            for schedule, (_, runner, _) in SCHEDULES.items():
                if AGENTS[runner]["role"] == labels["role"]:
                    held = {"identity": name, "schedule": schedule, "changed_at": 0}
                    tx.upsert(holdings, held | {"version": _version_of(schedule)})

    async def _add_records(self, name):
        _, runner, usual = SCHEDULES[name]
        trigger = trigger_of(resolve_times(self._schedule(name), {"close-cron": CLOSE_CRON}))
        by_agent, tick = {}, self.now - DAY
        while (tick := trigger.next_after(tick)) < self.now:
            ago, end = self.now - tick, tick + int(usual * self._random.lognormvariate(0, 0.25))
            agent = "erp-2" if runner == "erp-1" and ago < 200 * MINUTE else runner
            run_id = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
            ending = "succeeded", "The command exited with 0.", min(end, self.now)
            record = Record(run_id, name, _version_of(name), "cron", *ending, tick, tick, 0, 1)
            made = by_agent.setdefault(agent, [])
            if record := _what_happened(record, runner, ago, made):
                made.append(record)
        for agent, records in by_agent.items():
            await self._hub.db.write(adding.add_records, ENV, agent, records)
        if name == "ovens/sync-recipes":
            self.retried_run = by_agent[runner][-1]
            await self._hub.db.write(adding.add_chunks, ENV, runner, [_output(self.retried_run)])

    async def _tell_the_story(self):
        async def returns(agent, left, back):
            with self._at(back):
                told = agent, "connected", f"{agent} connected."
                await self._hub.db.write(add_agent_event, ENV, *told, away_since=self.now - left)

        change = {"kind": "leader-changed", "leader": "erp-2", "previous": "erp-1"}
        with self._at(200 * MINUTE):
            for name in [name for name in SCHEDULES if name.startswith("finance/")]:
                message = f"erp-2 leads {name}, since erp-1 went silent."
                told = "deployment", message, name, "erp-2", change
                await self._hub.db.write(adding.add_event, ENV, *told)
        await returns("truck-07", 310 * MINUTE, 265 * MINUTE)
        await returns("press-1", 292 * MINUTE, 248 * MINUTE)
        await returns("erp-1", 201 * MINUTE, 170 * MINUTE)
        await returns("silo-gate", 235 * MINUTE, 95 * MINUTE)


def _seat_leaders(tx):
    paired = Standing(term=Term(3, "erp-2", "erp-1"), spent=Taken(tx.now), hears_leader=True)
    standings.save(tx, ENV, {name: paired for name in SCHEDULES if name.startswith("finance/")})


def _version_of(name):
    return "0.1.1" if name == "finance/close-orders" else "0.1.0"


def _what_happened(record, runner, ago, made):
    """The record as the story has it, or None if there is none of its own."""
    unrun = {"started_at": None, "exit_code": None, "attempts": 0}
    if runner == "truck-07" and ago < 52 * MINUTE:
        return None
    if runner == "press-1" and 248 * MINUTE < ago < 292 * MINUTE:
        if made[-1].outcome == "missed":
            made[-1] = replace(made[-1], ticks=made[-1].ticks + 1, last_tick=record.scheduled_at)
            return None
        return replace(record, outcome="missed", message="The agent was not running.", **unrun)
    if record.schedule == "ovens/sync-recipes" and ago < 45 * MINUTE:
        return replace(record, outcome="failed", message=NO_RECIPES, exit_code=7, attempts=2)
    if record.schedule == "finance/close-orders" and 2 * HOUR < ago <= 2 * HOUR + 5 * MINUTE:
        return replace(record, outcome="failed", message="The command exited with 1.", exit_code=1)
    if record.schedule == "press/vibration-report" and 70 * MINUTE < ago < 90 * MINUTE:
        return replace(record, outcome="skipped", message="The last run was still going.", **unrun)
    return record


def _output(record):
    attempt = [
        ("stdout", "Reading the oven's recipe list"),
        ("stdout", "14 recipes on the oven, newest from 2027-01-02"),
        ("stderr", "curl: (7) Failed to connect to recipes.plant.example"),
        ("system", record.message),
    ]
    lines = [*attempt, ("system", "Attempt 2 of 2 follows in 1s."), *attempt]
    pieces = [Piece(record.started_at, stream, f"{line}\n".encode()) for stream, line in lines]
    times = record.started_at, record.ended_at
    return Chunk(record.run_id, record.schedule, *times, 0, len(lines), pack(pieces))
