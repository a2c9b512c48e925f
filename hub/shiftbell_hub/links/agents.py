"""Asking about agents: who there is, who is connected to any hub, and what they last said."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Select, and_, bindparam, select

from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell_hub.presence import live_hubs
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents, holdings, runs_in_flight


class Agent(Struct, frozen=True, gc=False):
    identity: str
    name: str
    env: str
    labels: Mapping[str, str]
    features: frozenset[str]
    connected: bool
    version: str
    removed: bool  # by an operator, or because another identity took its name
    connected_at: Millis | None  # when its latest link opened
    last_contact: Millis
    skew: Millis  # its clock minus the hub's
    backlog: int
    disk_used: int
    disk_budget: int
    problem: str | None  # such as a store that cannot commit, or a protocol that is too old


class Holding(Struct, frozen=True, gc=False):
    """A schedule as one agent last said it has it."""

    identity: str
    agent: str
    env: str
    schedule: str
    version: str | None
    problem: str | None
    own: Schedule | None  # set for the host's own schedules
    changed_at: Millis


class Running(Struct, frozen=True, gc=False):
    """A run that had lasted a second when its agent last spoke."""

    identity: str
    agent: str
    env: str
    schedule: str
    run_id: str
    scheduled_at: Millis | None
    started_at: Millis | None  # none while it waits for a slot
    attempt: int


_AGENTS = select(
    *(agents.c["hub_id" if name == "connected" else name] for name in Agent.__struct_fields__)
)
_PRESENT = _AGENTS.where(~agents.c.removed)
_NAMED = _PRESENT.where(agents.c.env == bindparam("env"), agents.c.name == bindparam("name"))
_WITH = _AGENTS.where(agents.c.identity == bindparam("identity"))
_WHO = (agents.c.identity, agents.c.name, agents.c.env)


def topic_of(env: str) -> str:
    """Published when an agent comes, goes or changes its labels."""
    return f"agents:{env}"


def reports_topic_of(env: str) -> str:
    """Published when an agent's problem, schedules or runs in flight change."""
    return f"reports:{env}"


def agents_in(tx: Tx, env: str | None = None) -> list[Agent]:
    """By environment and name, without those that were removed."""
    found = _PRESENT if env is None else _PRESENT.where(agents.c.env == env)
    return _fetch(tx, found.order_by(agents.c.env, agents.c.name))


def agents_around(
    tx: Tx, env: str, schedule: str, label: tuple[str, str], identities: Collection[str]
) -> list[Agent]:
    """At least those that hold the schedule, have the label or are among `identities`, by name."""
    holders = select(holdings.c.identity).where(holdings.c.schedule == schedule)
    quoted = (msgspec.json.encode(text).decode() for text in label)
    wanted = and_(*(agents.c.labels.contains(text, autoescape=True) for text in quoted))
    wanted |= agents.c.identity.in_(holders) | agents.c.identity.in_(identities)
    return _fetch(tx, _PRESENT.where(agents.c.env == env, wanted).order_by(agents.c.name))


def agent_named(tx: Tx, env: str, name: str) -> Agent | None:
    return next(iter(_fetch(tx, _NAMED, {"env": env, "name": name})), None)


def agent_with(tx: Tx, identity: str) -> Agent | None:
    """Also one that was removed."""
    return next(iter(_fetch(tx, _WITH, {"identity": identity})), None)


def holdings_in(
    tx: Tx, env: str | None = None, schedule: str | None = None, own_only: bool = False
) -> list[Holding]:
    held = holdings.c
    found = select(*_WHO, held.schedule, held.version, held.problem, held.own, held.changed_at)
    found = found.join_from(holdings, agents, held.identity == agents.c.identity)
    if env is not None:
        found = found.where(agents.c.env == env)
    if schedule is not None:
        found = found.where(held.schedule == schedule)
    if own_only:
        found = found.where(held.own.is_not(None))
    return [
        Holding(identity, agent, env, name, version, problem, own and _schedule(own), at)
        for identity, agent, env, name, version, problem, own, at in tx.execute(found).all()
    ]


def runs_in(
    tx: Tx, env: str | None = None, schedule: str | None = None, run_id: str | None = None
) -> list[Running]:
    run = runs_in_flight.c
    found = select(*_WHO, run.schedule, run.run_id, run.scheduled_at, run.started_at, run.attempt)
    found = found.join_from(runs_in_flight, agents, run.identity == agents.c.identity)
    for column, wanted in ((agents.c.env, env), (run.schedule, schedule), (run.run_id, run_id)):
        if wanted is not None:
            found = found.where(column == wanted)
    return [Running(*row) for row in tx.execute(found).all()]


def _fetch(
    tx: Tx, statement: Select[*tuple[Any, ...]], values: dict[str, str] | None = None
) -> list[Agent]:
    rows = tx.execute(statement, values).all()
    live = live_hubs(tx) if rows else set()
    return [
        Agent(identity, name, env, _labels(labels), features_from(features), hub_id in live, *rest)
        for identity, name, env, labels, features, hub_id, *rest in rows
    ]


# Most agents of a fleet say the same, so each value is decoded and held once.


@lru_cache(64)
def features_from(text: str) -> frozenset[str]:
    return frozenset(text.split())


@lru_cache(8192)
def _labels(text: str) -> Mapping[str, str]:
    return msgspec.json.decode(text, type=dict[str, str])


@lru_cache(4096)
def _schedule(stored: bytes) -> Schedule:
    return msgspec.msgpack.decode(stored, type=Schedule)
