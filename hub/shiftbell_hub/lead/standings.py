"""Reading and writing the rows of the terms table."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched

import msgspec
from sqlalchemy import bindparam, or_, select

from shiftbell.lead.standing import Standing
from shiftbell.lead.term import AgentId
from shiftbell_hub.lead.contacts import IN_ONE_QUERY
from shiftbell_hub.store.settings import get_setting
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.terms import terms

_decode = msgspec.msgpack.Decoder(Standing).decode
_encode = msgspec.msgpack.Encoder().encode

_IN_ENV = select(terms.c.schedule, terms.c.standing).where(terms.c.env == bindparam("env"))
_NAMED = _IN_ENV.where(terms.c.schedule.in_(bindparam("names", expanding=True)))
_IN_DOUBT = _IN_ENV.where(
    or_(terms.c.epoch < bindparam("epoch"), terms.c.epoch > bindparam("epoch"))  # by the index
)
_AGENTS = bindparam("agents", expanding=True, type_=terms.c.leader.type)
_OF_AGENTS = select(terms.c.env, terms.c.schedule, terms.c.standing).where(
    or_(terms.c.leader.in_(_AGENTS), terms.c.standby.in_(_AGENTS), terms.c.heir.in_(_AGENTS))
)


def current_epoch(tx: Tx) -> int:
    """When the store was last restored from a backup, or 0."""
    return int(get_setting(tx, "restored_at") or 0)


def in_env(tx: Tx, env: str) -> dict[str, Standing]:
    return {name: _decode(data) for name, data in tx.execute(_IN_ENV, {"env": env})}


def named(tx: Tx, env: str, names: Iterable[str]) -> dict[str, Standing]:
    return {
        name: _decode(data)
        for some in batched(names, IN_ONE_QUERY, strict=False)
        for name, data in tx.execute(_NAMED, {"env": env, "names": some})
    }


def in_doubt(tx: Tx, env: str, epoch: int, limit: int | None = None) -> list[str]:
    return list(tx.execute(_IN_DOUBT.limit(limit), {"env": env, "epoch": epoch}).scalars())


def of_agents(tx: Tx, agents: Iterable[AgentId]) -> Iterator[tuple[str, str, Standing]]:
    """The environment, schedule and standing of each term in which they have a part."""
    for some in batched(agents, IN_ONE_QUERY, strict=False):
        for env, name, data in tx.execute(_OF_AGENTS, {"agents": some}).all():
            yield env, name, _decode(data)


def save(tx: Tx, env: str, standings: Mapping[str, Standing]) -> None:
    rows = (
        {
            "env": env,
            "schedule": name,
            "standing": _encode(row),
            "epoch": row.epoch,
            "leader": row.term.leader,
            "standby": row.term.standby,
            "heir": row.heir,
        }
        for name, row in standings.items()
    )
    tx.upsert(terms, *rows)
