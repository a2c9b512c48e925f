"""Storing what agents say about themselves."""

import msgspec
from sqlalchemy import bindparam, delete, select

from shiftbell.times import Millis
from shiftbell.wire.session import Health, Holdings, RunsInFlight
from shiftbell_hub.links import admission
from shiftbell_hub.links.admission import Session, short_text
from shiftbell_hub.links.agents import reports_topic_of
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents, holdings, runs_in_flight

_CURRENT = select(agents.c.problem).where(
    agents.c.identity == bindparam("identity"), agents.c.link_id == bindparam("link_id")
)
_HELD = ("version", "own", "problem")
_OF_AGENT = holdings.c.identity == bindparam("identity")
_HOLDINGS = select(*holdings.c["schedule", *_HELD]).where(_OF_AGENT)
_FORGET_HOLDING = delete(holdings).where(_OF_AGENT, holdings.c.schedule == bindparam("schedule"))
_FORGET_RUNS = delete(runs_in_flight).where(runs_in_flight.c.identity == bindparam("identity"))


def keep_health(tx: Tx, session: Session, health: Health, heard_at: Millis) -> None:
    before = tx.execute(_CURRENT, session._asdict()).first()
    if before is None:
        return
    columns = admission.health_columns(health, heard_at)
    admission.update_if_current(tx, session, columns)
    if (problem := columns["problem"]) != before.problem:
        kind, message = (
            ("problem", problem) if problem else ("recovered", f"{session.name} recovered.")
        )
        admission.add_agent_event(tx, session.env, session.name, kind, message)
        tx.notify(reports_topic_of(session.env))


def keep_holdings(tx: Tx, session: Session, report: Holdings) -> None:
    if not _is_current(tx, session):
        return
    who = {"identity": session.identity}
    before = {name: tuple(rest) for name, *rest in tx.execute(_HOLDINGS, who)}
    after = {} if report.complete else dict(before)
    for name, held in report.schedules.items():
        if held is None:
            after.pop(name, None)
        else:
            own = held.own and msgspec.msgpack.encode(held.own)
            after[name] = held.version, own, short_text(held.problem)
    if after == before:
        return
    if gone := [who | {"schedule": name} for name in before.keys() - after.keys()]:
        tx.execute(_FORGET_HOLDING, gone)
    changed = [
        who | {"schedule": name, "changed_at": tx.now} | dict(zip(_HELD, held, strict=True))
        for name, held in after.items()
        if held != before.get(name)
    ]
    tx.upsert(holdings, *changed)
    tx.notify(reports_topic_of(session.env))


def keep_runs(tx: Tx, session: Session, report: RunsInFlight) -> None:
    if _is_current(tx, session):
        who = {"identity": session.identity}
        tx.execute(_FORGET_RUNS, who)
        tx.upsert(runs_in_flight, *(who | msgspec.structs.asdict(run) for run in report.runs))
        tx.notify(reports_topic_of(session.env))


def _is_current(tx: Tx, session: Session) -> bool:
    """A report may wait its turn until after a newer link has opened and spoken."""
    return tx.execute(_CURRENT, session._asdict()).first() is not None
