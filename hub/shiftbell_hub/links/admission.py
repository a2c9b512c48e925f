"""Who may open a link, and what the store remembers of links opening and closing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, bindparam, delete, select, update

from shiftbell.times import Millis
from shiftbell.version import VERSION
from shiftbell.wire.session import PROTOCOLS, Health, Hello, Marks, Refusal, Welcome
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.links.agents import topic_of
from shiftbell_hub.presence import live_hubs
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents, holdings, runs_in_flight

MAX_PROBLEM_LENGTH = 2000

# Each is followed by a link's ID, and asks whichever hub holds that link to act.
PROBE, REPLACED = "link-probe:", "link-replaced:"

_RIVALS = select(agents).where(
    (agents.c.identity == bindparam("identity"))
    | (agents.c.env == bindparam("env")) & (agents.c.name == bindparam("name")) & ~agents.c.removed
)
_BY_LINK = update(agents).where(
    agents.c.identity == bindparam("who"), agents.c.link_id == bindparam("link")
)
_FORGET_RUNS = delete(runs_in_flight).where(runs_in_flight.c.identity == bindparam("identity"))


class Session(NamedTuple):
    """One link's hold on an agent's row."""

    identity: str
    name: str
    env: str
    link_id: str


def marks_from(stored: bytes | None) -> Marks:
    return msgspec.msgpack.decode(stored, type=Marks) if stored else Marks()


def add_agent_event(tx: Tx, /, env: str, name: str, kind: str, message: str, **body: Any) -> None:
    add_event(tx, env, "agent", message, agent=name, body={"kind": kind, **body})


def admit(
    tx: Tx, session: Session, hello: Hello, heard_at: Millis, hub_id: str
) -> Welcome | Refusal:
    identity, env = session.identity, session.env
    rivals = tx.execute(_RIVALS, {"identity": identity, "env": env, "name": hello.name}).all()
    known = next((row for row in rivals if row.identity == identity), None)
    if known and known.env != env and not known.removed:
        return Refusal(
            f"Its state folder belongs to {known.name} in {known.env}, and its token is for "
            f"{env}. Give it a new --state-dir, or remove that agent first."
        )
    if refusal := _refuse_second(tx, hello, identity, rivals):
        return refusal

    columns = _columns(session, hello, heard_at)
    protocol = min(hello.newest_protocol, PROTOCOLS[-1])
    if protocol < max(hello.oldest_protocol, PROTOCOLS[0]):
        return _refuse_protocol(tx, hello, columns, known, name_is_free=rivals in ([], [known]))

    for row in rivals:
        if row is not known:
            remove(tx, row.identity, env, row.name, f"A new agent took the name {row.name}.")
    held = {"hub_id": hub_id, "process": hello.process, "link_id": session.link_id}
    tx.upsert(agents, columns | held | {"connected_at": tx.now})
    tx.notify(topic_of(env))
    if known is None or known.connected_at is None:
        add_agent_event(tx, env, hello.name, "joined", f"{hello.name} joined.")
    else:
        tx.execute(_FORGET_RUNS, {"identity": identity})
        message = f"{hello.name} connected."
        add_agent_event(tx, env, hello.name, "connected", message, away_since=known.last_contact)
        if known.link_id:
            tx.notify(REPLACED + known.link_id)
    return Welcome(protocol, env, marks_from(known.marks if known else None))


def _refuse_second(
    tx: Tx, hello: Hello, identity: str, rivals: Sequence[Row[*tuple[Any, ...]]]
) -> Refusal | None:
    """The first may be dead behind a link that looks open. A probe ends its session if so."""
    for row in rivals:
        is_other = row.identity != identity or row.process != hello.process
        if is_other and row.hub_id and row.hub_id in live_hubs(tx):
            tx.notify(PROBE + row.link_id)
            if row.identity != identity:
                return Refusal(
                    f"Another agent is connected as {row.name}. Give this one its own --name."
                )
            return Refusal(
                f"Another agent with the same identity is connected, as {row.name}. If this "
                "host's disk is a copy, give it an empty --state-dir. After a power cut, this "
                "passes by itself."
            )
    return None


def _refuse_protocol(
    tx: Tx,
    hello: Hello,
    columns: dict[str, Any],
    known: Row[*tuple[Any, ...]] | None,
    name_is_free: bool,
) -> Refusal:
    older = "agent" if hello.newest_protocol < PROTOCOLS[0] else "hub"
    reason = (
        f"{hello.name} runs Shiftbell {hello.version} and the hub runs {VERSION}, which share no "
        f"protocol version. Upgrade the {older}."
    )
    if name_is_free:
        tx.upsert(agents, columns | {"problem": reason})
        if known is None or known.problem != reason:
            add_agent_event(tx, columns["env"], hello.name, "refused", reason)
    return Refusal(reason)


def _columns(session: Session, hello: Hello, heard_at: Millis) -> dict[str, Any]:
    return {
        "identity": session.identity,
        "name": session.name,
        "env": session.env,
        "labels": msgspec.json.encode(hello.labels, order="sorted").decode(),
        "version": hello.version,
        "features": " ".join(hello.features),
        "removed": False,
        "backlog": hello.health.backlog,  # from here on, each batch gives it
    } | health_columns(hello.health, heard_at)


def health_columns(health: Health, heard_at: Millis) -> dict[str, Any]:
    return {
        "last_contact": heard_at,
        "skew": health.time - heard_at,
        "disk_used": health.disk_used,
        "disk_budget": health.disk_budget,
        "problem": short_text(health.problem),
    }


def short_text(text: str | None) -> str | None:
    return text and text[:MAX_PROBLEM_LENGTH].replace("\0", "\ufffd")


def update_if_current(tx: Tx, session: Session, columns: dict[str, Any]) -> bool:
    """Change the agent's row, unless a newer link has taken it."""
    row = {"who": session.identity, "link": session.link_id}
    return tx.execute(_BY_LINK, row | columns).rowcount > 0


def note_contacts(tx: Tx, contacts: list[tuple[Session, Millis]]) -> None:
    rows = [{"who": s.identity, "link": s.link_id, "last_contact": time} for s, time in contacts]
    tx.execute(_BY_LINK, rows)


def release(tx: Tx, session: Session, last_contact: Millis, reason: str) -> None:
    if update_if_current(
        tx, session, {"hub_id": None, "link_id": None, "last_contact": last_contact}
    ):
        message = f"{session.name} disconnected. {reason}"
        add_agent_event(
            tx, session.env, session.name, "disconnected", message, away_since=last_contact
        )
        tx.notify(topic_of(session.env))


def remove(tx: Tx, identity: str, env: str, name: str, message: str) -> None:
    tx.execute(update(agents).where(agents.c.identity == identity).values(removed=True))
    tx.execute(delete(holdings).where(holdings.c.identity == identity))
    tx.execute(_FORGET_RUNS, {"identity": identity})
    add_agent_event(tx, env, name, "removed", message)
    tx.notify(topic_of(env))
