"""What a store function is handed: one transaction, the same on SQLite and PostgreSQL."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import batched, chain
from typing import Any

from sqlalchemy import Connection, CursorResult, Executable, Table
from sqlalchemy.dialects import postgresql, sqlite

from shiftbell.times import Millis

type Values = Mapping[str, Any]

ROWS_A_STATEMENT = 100


class Tx:
    def __init__(self, connection: Connection, now: Millis) -> None:
        self.connection = connection
        self.now = now
        self.topics: set[str] = set()

    @property
    def on_postgresql(self) -> bool:
        return self.connection.dialect.name == "postgresql"

    def execute(
        self, statement: Executable, values: Values | Sequence[Values] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, values)

    def scalar(self, statement: Executable, values: Values | None = None) -> Any:
        return self.connection.scalar(statement, values)

    def upsert(self, table: Table, *rows: Values) -> None:
        """Insert rows, or overwrite the given columns of those whose primary key is taken."""
        if rows:
            self.execute(_upsert(table, tuple(rows[0]), self.on_postgresql), rows)

    def insert_many(
        self,
        table: Table,
        columns: Sequence[str],
        rows: Sequence[tuple[Any, ...]],
        overwrite: bool = False,
    ) -> None:
        """Hand tuples straight to the driver: no defaults or types of SQLAlchemy's apply."""
        whole = len(rows) - len(rows) % ROWS_A_STATEMENT
        packed = [
            tuple(chain(*group)) for group in batched(rows[:whole], ROWS_A_STATEMENT, strict=True)
        ]
        for count, values in ((ROWS_A_STATEMENT, packed), (1, list(rows[whole:]))):
            if values:
                sql = _insert(table, tuple(columns), count, overwrite, self.on_postgresql)
                self.connection.exec_driver_sql(sql, values)

    def notify(self, topic: str) -> None:
        """Publish the topic on every hub, once this has committed."""
        self.topics.add(topic)


@cache
def _upsert(table: Table, columns: tuple[str, ...], on_postgresql: bool) -> Executable:
    insert = postgresql.insert(table) if on_postgresql else sqlite.insert(table)
    key = [column.name for column in table.primary_key]
    if changed := {name: insert.excluded[name] for name in columns if name not in key}:
        return insert.on_conflict_do_update(index_elements=key, set_=changed)
    return insert.on_conflict_do_nothing(index_elements=key)


@cache
def _insert(
    table: Table, columns: tuple[str, ...], rows: int, overwrite: bool, on_postgresql: bool
) -> str:
    slots = [f"${n + 1}" if on_postgresql else "?" for n in range(rows * len(columns))]
    values = ", ".join(f"({', '.join(row)})" for row in batched(slots, len(columns), strict=True))
    names = ", ".join(f'"{column}"' for column in columns)
    # OR FAIL spares SQLite a journal for the statement; the caller's transaction undoes it anyway.
    verb = "INSERT" if on_postgresql else "INSERT OR FAIL"
    sql = f'{verb} INTO "{table.name}" ({names}) VALUES {values}'
    if overwrite:
        key = [f'"{column.name}"' for column in table.primary_key]
        changed = [f'"{c}" = excluded."{c}"' for c in columns if not table.c[c].primary_key]
        sql += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(changed)}"
    return sql
