"""Who is calling, and what they may do. Tokens are stored only as hashes."""

import asyncio
import hashlib
import secrets
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam, insert, select

from shiftbell.api.access import NewToken
from shiftbell.api.base import Role
from shiftbell.errors import ForbiddenError, TooOftenError, UnauthenticatedError
from shiftbell.times import MINUTE, Millis
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.bus import RESYNC
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import tokens

TOKENS_CHANGED = "tokens"
FAILURES_A_MINUTE = 20

_ROLES_ALLOWED = {
    "anyone": {"agent", "viewer", "operator", "admin"},
    "agent": {"agent"},
    "viewer": {"viewer", "operator", "admin"},
    "operator": {"operator", "admin"},
    "admin": {"admin"},
}
_BY_DIGEST = select(tokens).where(tokens.c.digest == bindparam("digest"), ~tokens.c.revoked)


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    env: str | None = None
    host: str | None = None
    expires_at: Millis | None = None
    digest: str = ""

    def has_role(self, least: str) -> bool:
        return self.role in _ROLES_ALLOWED[least]

    def require_role(self, least: str) -> None:
        if not self.has_role(least):
            raise ForbiddenError(f"This needs the {least} role; the token's role is {self.role}.")

    def require_env(self, env: str | None) -> None:
        """None stands for something that touches every environment."""
        if self.env not in (None, env):
            raise ForbiddenError(f"This token is limited to the environment {self.env}.")

    def expired(self, now: Millis) -> bool:
        return self.expires_at is not None and self.expires_at <= now


def with_pin(token: str, pin: str | None) -> str:
    return token.partition(".")[0] + (f".{pin}" if pin else "")


def _digest(token: str) -> str:
    return hashlib.sha256(with_pin(token, None).encode(errors="replace")).hexdigest()


def issue(
    tx: Tx,
    pin: str | None,
    role: Role,
    *,
    env: str | None = None,
    name: str | None = None,
    host: str | None = None,
    expires_in: Millis | None = None,
) -> NewToken:
    token_id, token = secrets.token_hex(6), f"sb_{secrets.token_urlsafe(32)}"
    row = {
        "id": token_id,
        "digest": _digest(token),
        "name": name or f"{role}-{token_id}",
        "role": role,
        "env": env,
        "host": host,
        "created_at": tx.now,
        "expires_at": expires_in and tx.now + expires_in,
    }
    tx.execute(insert(tokens), row)
    return NewToken(token_id, with_pin(token, pin))


def is_enrolled(tx: Tx, env: str | None, host: str) -> bool:
    live = select(tokens.c.id).where(tokens.c.env == env, tokens.c.host == host, ~tokens.c.revoked)
    return tx.scalar(live) is not None


def _find(tx: Tx, digest: str) -> Caller | None:
    row = tx.execute(_BY_DIGEST, {"digest": digest}).first()
    return Caller(row.name, row.role, row.env, row.host, row.expires_at, digest) if row else None


class Tokens:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._known: dict[str, Caller] = {}
        self._lookups: dict[str, asyncio.Task[Caller | None]] = {}
        self._failures: Counter[str | None] = Counter()
        self._minute = 0
        hub.bus.on(TOKENS_CHANGED, self._forget)
        hub.bus.on(RESYNC, self._forget)

    def _forget(self, _topic: str) -> None:
        # New dicts, so that a look-up that began before the change cannot fill them.
        self._known = {}
        self._lookups = {}

    async def _look_up(self, digest: str) -> Caller | None:
        """A fleet that dials at once with one token shares one read."""
        lookups = self._lookups
        if digest not in lookups:
            lookups[digest] = asyncio.create_task(self._hub.db.read(_find, digest))
            lookups[digest].add_done_callback(lambda _: lookups.pop(digest))
        return await asyncio.shield(lookups[digest])

    async def _caller(self, digest: str) -> Caller | None:
        known = self._known
        caller = known.get(digest) or await self._look_up(digest)
        if caller is None or caller.expired(self._hub.clock.now()):
            return None
        known[digest] = caller
        return caller

    async def authenticate(self, token: str, address: str | None) -> Caller:
        """A good token always passes, so that one bad host cannot lock out its whole site."""
        if token and (caller := await self._caller(_digest(token))):
            return caller
        if (minute := self._hub.clock.monotonic() // MINUTE) != self._minute:
            self._minute, self._failures = minute, Counter()
        self._failures[address] += 1
        if self._failures[address] > FAILURES_A_MINUTE:
            raise TooOftenError("Too many bad tokens came from this address. Wait a minute.")
        raise UnauthenticatedError(
            "The hub does not accept this token: it is unknown, expired or revoked."
            if token
            else "This needs a token, sent as `Authorization: Bearer TOKEN`."
        )

    async def valid(self, caller: Caller) -> bool:
        return await self._caller(caller.digest) is not None

    async def until_invalid(self, caller: Caller) -> None:
        with self._hub.bus.watch(TOKENS_CHANGED) as changes:
            while await self.valid(caller):
                await changes.wait()

    async def require_name(self, caller: Caller, name: str) -> None:
        """An enrolled host goes by its own name, and no other token may go by it."""
        if caller.host not in (None, name):
            raise ForbiddenError(f"This credential belongs to the agent {caller.host}.")
        if caller.host is None and await self._hub.db.read(is_enrolled, caller.env, name):
            raise ForbiddenError(f"The name {name} belongs to a host with its own credential.")

    def cut_expired(self) -> None:
        now = self._hub.clock.now()
        if any(caller.expired(now) for caller in self._known.values()):
            self._hub.bus.publish(TOKENS_CHANGED)
