"""The `database` input. Queries are read-only, and their rows come a page at a time."""

import math
import os
import re
import sqlite3
from collections import Counter
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from contextlib import aclosing, closing
from pathlib import Path
from urllib.parse import unquote

import msgspec

from shiftbell.errors import InvalidError, ShiftbellError, UnavailableError
from shiftbell.forms.pipeline_spec import Database
from shiftbell.forms.references import REFERENCE, expand
from shiftbell_agent.tasks.payloads import Rows, one_line

_PAGE_ROWS = 1000
_CONNECT_SECONDS = 30
_POSTGRES_SCHEMES = ("postgres://", "postgresql://")
# Each database has quotes of its own, in which doubling a mark would not make a value safe.
_OWN_QUOTES = {
    "postgres": r"\b[eE]'(?:[^'\\]|\\.|'')*' | (?<![\w$])(?P<tag>\$\w*\$).*?(?P=tag)",
    "sqlite": r"\[[^\]]*\] | `[^`]*`",
}


async def query_rows(source: Database, values: Mapping[str, str]) -> AsyncGenerator[Rows]:
    address = expand(source.connection_string or source.connection_string_ref or "", os.environ)
    driver = source.driver or ("postgres" if address.startswith(_POSTGRES_SCHEMES) else "sqlite")
    query = fill_query(source.query or "", driver, {**os.environ, **values})
    if driver == "postgres":
        async with aclosing(_postgres_rows(address, query)) as pages:
            async for rows in pages:
                yield rows
    else:
        for rows in _sqlite_rows(address, query):
            yield rows


def fill_query(query: str, driver: str, environment: Mapping[str, str]) -> str:
    """Each value becomes a quoted literal, or a part of the one that it stands in. Never SQL."""

    def fill(token: re.Match[str]) -> str:
        if token["comment"]:
            return " "
        if token["own"]:
            if REFERENCE.search(token[0]):
                raise InvalidError("In a query, a value goes bare, or inside plain ' or \" quotes.")
            return token[0]
        quoted = token["quoted"] or f"'{token[0]}'"
        mark = quoted[0]
        return expand(quoted, environment, lambda value: value.replace(mark, 2 * mark))

    tokens = rf"""(?P<comment> --[^\n]* | /\*.*?\*/ )
        | (?P<own> {_OWN_QUOTES[driver]} )
        | (?P<quoted> '[^']*' | "[^"]*" )
        | {REFERENCE.pattern}"""
    return re.sub(tokens, fill, query, flags=re.VERBOSE | re.DOTALL).rstrip("; \t\r\n")


def _sqlite_rows(address: str, query: str) -> Generator[Rows]:
    name = address.removeprefix("sqlite://").removeprefix("sqlite:")
    if "://" in name and not name.startswith("file:"):
        raise InvalidError(f"{name.partition('://')[0]}:// names no SQLite file.")
    if name.startswith("file:"):
        name = unquote(name.removeprefix("file:").removeprefix("//").partition("?")[0])
    uri = "file::memory:" if name == ":memory:" else f"{Path(name).absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_CONNECT_SECONDS)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH would create files
            cursor = connection.execute(query)
            columns = _distinct(column[0] for column in cursor.description or ())
            while page := cursor.fetchmany(_PAGE_ROWS):
                yield [
                    msgspec.json.encode(dict(zip(columns, map(_kept, row), strict=True)))
                    for row in page
                ]
    except sqlite3.Error as error:
        raise ShiftbellError(f"SQLite, {name}: {error}.") from None


def _kept(value: object) -> object:
    """JSON has no infinity, so it is spelled out, as PostgreSQL does."""
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


async def _postgres_rows(address: str, query: str) -> AsyncGenerator[Rows]:
    import asyncpg

    if not address.startswith(_POSTGRES_SCHEMES):
        raise InvalidError("Write the connection string as postgres://user:password@host/database.")
    errors = (asyncpg.PostgresError, asyncpg.InterfaceError, OSError)
    settings = {"timezone": "UTC", "standard_conforming_strings": "on"}
    try:
        connection = await asyncpg.connect(
            address, timeout=_CONNECT_SECONDS, server_settings=settings
        )
    except ValueError:  # its text may quote the password
        raise InvalidError("The PostgreSQL connection string is not a valid URL.") from None
    except errors as error:
        cause = str(error) or f"no answer within {_CONNECT_SECONDS} s"
        raise UnavailableError(f"Cannot connect to PostgreSQL: {cause}.") from None
    try:
        await connection.execute("BEGIN READ ONLY")
        _distinct(column.name for column in (await connection.prepare(query)).get_attributes())
        # The server writes the JSON, so every type keeps its exact value.
        cursor = await connection.cursor(f"SELECT row_to_json(r.*)::text FROM ({query}) AS r")
        while page := await cursor.fetch(_PAGE_ROWS):
            yield [one_line(row[0].encode()) for row in page]
    except errors as error:
        raise ShiftbellError(f"PostgreSQL: {error}") from None
    finally:
        connection.terminate()


def _distinct(columns: Iterable[str]) -> list[str]:
    counts = Counter(columns)
    for name, count in counts.items():
        if count > 1:
            raise InvalidError(f"The query has {count} columns named {name}. Rename them with AS.")
    return list(counts)
