"""Tokens, enrolment and environments."""

import re
from typing import Any

import msgspec
from sqlalchemy import Row, insert, select, update

from shiftbell.api.access import (
    CreateEnvironment,
    CreateToken,
    Enrol,
    Environment,
    Identity,
    ListEnvironments,
    ListTokens,
    NewToken,
    RevokeToken,
    SetEnvironment,
    Token,
    WhoAmI,
)
from shiftbell.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from shiftbell.observing.views import moment
from shiftbell.times import SECOND, to_datetime
from shiftbell.units import format_size
from shiftbell.version import VERSION
from shiftbell_hub.access.audit import audit
from shiftbell_hub.access.tokens import TOKENS_CHANGED, Caller, Tokens, is_enrolled, issue
from shiftbell_hub.endpoints import background, serves
from shiftbell_hub.environments import environment_names
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import environments, tokens

ENVIRONMENTS_CHANGED = "environments"


def _token(row: Row[*tuple[Any, ...]]) -> Token:
    created_at, expires_at = to_datetime(row.created_at), moment(row.expires_at)
    return Token(row.id, row.name, row.role, row.env, row.host, created_at, expires_at, row.revoked)


def _environments(tx: Tx, only: str | None) -> list[Environment]:
    rows = tx.execute(select(environments).order_by(environments.c.name))
    return [Environment(*row) for row in rows if only in (None, row.name)]


@serves(WhoAmI)
async def who_am_i(hub: Hub, caller: Caller, request: WhoAmI) -> Identity:
    return Identity(caller.name, caller.role, caller.env, VERSION)


@serves(CreateToken)
async def create_token(hub: Hub, caller: Caller, request: CreateToken) -> NewToken:
    if request.role == "agent" and request.env is None:
        raise InvalidError("An agent's token names its environment. Add --env.")

    def create(tx: Tx) -> NewToken:
        made = issue(
            tx,
            hub.pin,
            request.role,
            env=request.env,
            name=request.name,
            expires_in=request.expires_in,
        )
        audit(tx, caller.name, request.env, f"created the {request.role} token {made.id}")
        return made

    return await hub.db.write(create)


@serves(ListTokens)
async def list_tokens(hub: Hub, caller: Caller, request: ListTokens) -> list[Token]:
    query = select(tokens).order_by(tokens.c.created_at, tokens.c.id)
    if request.env:
        query = query.where(tokens.c.env == request.env)
    return await hub.db.read(lambda tx: [_token(row) for row in tx.execute(query)])


@serves(RevokeToken)
async def revoke_token(hub: Hub, caller: Caller, request: RevokeToken) -> Token:
    def revoke(tx: Tx) -> Token:
        named = (tokens.c.name == request.token) & ~tokens.c.revoked
        rows = tx.execute(select(tokens).where((tokens.c.id == request.token) | named))
        found = [row for row in rows if caller.env in (None, row.env)]
        if not found:
            raise NotFoundError("No token has that ID or name. `shiftbell token list` shows them.")
        if len(found) > 1:
            ids = ", ".join(row.id for row in found)
            raise ConflictError(f"Several tokens have that name. Give one of their IDs: {ids}.")
        [token] = found
        tx.execute(update(tokens).where(tokens.c.id == token.id).values(revoked=True))
        audit(tx, caller.name, token.env, f"revoked the token {token.name}")
        tx.notify(TOKENS_CHANGED)
        return msgspec.structs.replace(_token(token), revoked=True)

    return await hub.db.write(revoke)


@serves(Enrol)
async def enrol(hub: Hub, caller: Caller, request: Enrol) -> NewToken:
    if caller.host is not None:
        raise ForbiddenError(f"This is the credential of {caller.host}, and enrols no other host.")

    def create(tx: Tx) -> NewToken:
        if is_enrolled(tx, caller.env, request.name):
            raise ConflictError(
                f"A host named {request.name} is already enrolled. Choose another --name, or "
                f"first run `shiftbell token revoke {request.name}`."
            )
        audit(tx, caller.name, caller.env, f"enrolled {request.name}")
        return issue(tx, hub.pin, "agent", env=caller.env, name=request.name, host=request.name)

    return await hub.db.write(create)


@serves(CreateEnvironment)
async def create_environment(hub: Hub, caller: Caller, request: CreateEnvironment) -> Environment:
    caller.require_env(None)
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", request.name):
        raise InvalidError("An environment's name has small letters, digits, - and _ only.")

    def create(tx: Tx) -> Environment:
        if request.name in environment_names(tx):
            raise ConflictError(f"The environment {request.name} already exists.")
        tx.execute(insert(environments), {"name": request.name})
        audit(tx, caller.name, request.name, "created the environment")
        tx.notify(ENVIRONMENTS_CHANGED)
        return _environments(tx, request.name)[0]

    return await hub.db.write(create)


@serves(SetEnvironment)
async def set_environment(hub: Hub, caller: Caller, request: SetEnvironment) -> Environment:
    def change(tx: Tx) -> Environment:
        this = update(environments).where(environments.c.name == request.env)
        for kind, size in (("runs", request.runs_bytes), ("logs", request.logs_bytes)):
            if size is not None:
                tx.execute(this.values({f"{kind}_bytes": size}))
                audit(
                    tx,
                    caller.name,
                    request.env,
                    f"set the budget for {kind} to {format_size(size)}",
                )
        tx.notify(ENVIRONMENTS_CHANGED)
        return _environments(tx, request.env)[0]

    return await hub.db.write(change)


@serves(ListEnvironments)
async def list_environments(
    hub: Hub, caller: Caller, request: ListEnvironments
) -> list[Environment]:
    return await hub.db.read(_environments, caller.env)


@background
async def cut_expired_tokens(hub: Hub) -> None:
    while True:
        await hub.clock.sleep(5 * SECOND)
        hub.part(Tokens).cut_expired()
