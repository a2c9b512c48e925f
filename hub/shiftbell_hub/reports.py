"""Storing what agents say about themselves."""

import msgspec
from sqlalchemy import bindparam, delete, select

from shiftbell.times import Millis
from shiftbell.wire.session import Health, Holdings, RunsInFlight
from shiftbell_hub import admission
from shiftbell_hub.admission import Seat, short_text
from shiftbell_hub.agents import reports_topic_of
from shiftbell_hub.tables.agents import agents, holdings, runs_in_flight
from shiftbell_hub.transaction import Tx

_SEATED = select(agents.c.problem).where(
    agents.c.identity == bindparam("identity"), agents.c.link_id == bindparam("link_id")
)
_HELD = ("version", "own", "problem")
_OF_AGENT = holdings.c.identity == bindparam("identity")
_HOLDINGS = select(*holdings.c["schedule", *_HELD]).where(_OF_AGENT)
_FORGET_HOLDING = delete(holdings).where(_OF_AGENT, holdings.c.schedule == bindparam("schedule"))
_FORGET_RUNS = delete(runs_in_flight).where(runs_in_flight.c.identity == bindparam("identity"))


def keep_health(tx: Tx, seat: Seat, health: Health, heard_at: Millis) -> None:
    before = tx.execute(_SEATED, seat._asdict()).first()
    if before is None:
        return
    columns = admission.health_columns(health, heard_at)
    admission.update_seated(tx, seat, columns)
    if (problem := columns["problem"]) != before.problem:
        kind, message = (
            ("problem", problem) if problem else ("recovered", f"{seat.name} recovered.")
        )
        admission.add_agent_event(tx, seat.env, seat.name, kind, message)
        tx.notify(reports_topic_of(seat.env))


def keep_holdings(tx: Tx, seat: Seat, report: Holdings) -> None:
    if not _is_seated(tx, seat):
        return
    who = {"identity": seat.identity}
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
    tx.notify(reports_topic_of(seat.env))


def keep_runs(tx: Tx, seat: Seat, report: RunsInFlight) -> None:
    if _is_seated(tx, seat):
        who = {"identity": seat.identity}
        tx.execute(_FORGET_RUNS, who)
        tx.upsert(runs_in_flight, *(who | msgspec.structs.asdict(run) for run in report.runs))
        tx.notify(reports_topic_of(seat.env))


def _is_seated(tx: Tx, seat: Seat) -> bool:
    """A report may wait its turn until after a newer link has opened and spoken."""
    return tx.execute(_SEATED, seat._asdict()).first() is not None
