"""Tokens and environments."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from shiftbell.api.base import Call, Role, Route
from shiftbell.times import DAY

type Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]*\Z")]
type Budget = Annotated[int, Meta(ge=1024, le=2**60)]


class Token(Struct):
    id: str
    name: str
    role: Role
    env: str | None
    host: str | None
    created_at: datetime
    expires_at: datetime | None
    revoked: bool


class NewToken(Struct):
    id: str
    token: str  # shown this once; the hub keeps only its hash


class Identity(Struct):
    name: str
    role: Role
    env: str | None
    hub_version: str


class Environment(Struct):
    name: str
    runs_bytes: int
    logs_bytes: int


class WhoAmI(Call[Identity]):
    """Say whose token this is."""

    route: ClassVar = Route("GET", "whoami", "anyone")


class DescribeApi(Call[dict[str, Any]]):
    """Describe this API, as OpenAPI."""

    route: ClassVar = Route("GET", "openapi.json", "viewer")


class CreateToken(Call[NewToken]):
    """Make a token. An agent's needs an environment. `expires_in` is in milliseconds."""

    route: ClassVar = Route("POST", "tokens/create", "admin")
    role: Role
    env: str | None = None
    name: Name | None = None
    expires_in: Annotated[int, Meta(gt=0, le=36500 * DAY)] | None = None


class ListTokens(Call[list[Token]]):
    """List tokens, without their secret part."""

    route: ClassVar = Route("GET", "tokens", "admin")
    env: str | None = None


class RevokeToken(Call[Token]):
    """Revoke a token, given its ID or its name, and cut the connections that use it."""

    route: ClassVar = Route("POST", "tokens/revoke", "admin")
    token: Name


class Enrol(Call[NewToken]):
    """Trade an agent token that many hosts share for a credential of one host's own."""

    route: ClassVar = Route("POST", "enrol", "agent")
    name: Name


class CreateEnvironment(Call[Environment]):
    """Make an environment."""

    route: ClassVar = Route("POST", "environments/create", "admin")
    name: Name


class SetEnvironment(Call[Environment]):
    """Change how many bytes of records and of logs an environment keeps."""

    route: ClassVar = Route("POST", "environments/set", "admin")
    env: str
    runs_bytes: Budget | None = None
    logs_bytes: Budget | None = None


class ListEnvironments(Call[list[Environment]]):
    """List the environments that this token may see."""

    route: ClassVar = Route("GET", "environments", "viewer")
