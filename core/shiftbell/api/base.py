"""How a request says where it goes, who may send it and what comes back."""

from typing import Any, ClassVar, Literal, NamedTuple, get_args

from msgspec import Struct

type Role = Literal["agent", "viewer", "operator", "admin"]

PREFIX = "/api/v1/"
KEEPALIVE_SECONDS = 15  # a quiet feed sends an empty list this often


class Route(NamedTuple):
    method: Literal["GET", "POST"]  # a GET's fields travel in the query, a POST's as JSON
    path: str
    role: Role | Literal["anyone"]  # the least that may call it; "agent" means agents alone


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Its docstring is the route's description in OpenAPI."""

    route: ClassVar[Route]

    @classmethod
    def answer_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Call[Answer](Request):
    """Answered with one JSON value."""


class Feed[Item](Request):
    """Answered with a stream of JSON lines, each a list of items."""


class Failure(Struct):
    """The body of every error, and the last line of a feed that broke off."""

    error: str
    status: int
