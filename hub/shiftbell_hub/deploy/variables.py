"""Variables and secrets. A schedule's `{{name}}` is `project/name` in its environment."""

import uuid
from collections.abc import Collection
from itertools import batched
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import delete, select

from shiftbell.api.deploying import Variable
from shiftbell.dispatching import names_in_trigger, resolve_assignment
from shiftbell.schedule import Schedule
from shiftbell.times import to_datetime
from shiftbell.variables import MAX_FILLED_LENGTH, VariableError, names_in
from shiftbell.wire.assignments import Assignment
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.deployments import variables

EVERYWHERE = ""  # in place of an environment


class Value(NamedTuple):
    text: str | None  # none for a secret
    sealed: str | None
    stamp: str


def project_of(name: str) -> str:
    return name.partition("/")[0]


def used_by(schedule: Schedule) -> set[str]:
    """The variables and secrets that it names, each as `project/name`."""
    return {f"{project_of(schedule.name)}/{name}" for name in names_in(schedule)}


def listed(tx: Tx, env: str | None = None, project: str | None = None) -> list[Variable]:
    """With `env`, its own values and those that serve every environment."""
    query = select(variables).order_by(variables.c.name, variables.c.env)
    if env is not None:
        query = query.where(variables.c.env.in_((env, EVERYWHERE)))
    return [
        Variable(
            name=row.name,
            env=row.env or None,
            secret=row.sealed is not None,
            value=row.value,
            updated_at=to_datetime(row.updated_at),
            updated_by=row.updated_by,
        )
        for row in tx.execute(query)
        if project in (None, project_of(row.name))
    ]


def find(tx: Tx, env: str, name: str) -> Value | None:
    query = select(variables.c.value, variables.c.sealed, variables.c.stamp)
    row = tx.execute(query.where(variables.c.env == env, variables.c.name == name)).first()
    return Value(*row) if row else None


def in_force(tx: Tx, env: str) -> dict[str, Value]:
    query = select(variables.c.name, variables.c.value, variables.c.sealed, variables.c.stamp)
    query = query.where(variables.c.env.in_((env, EVERYWHERE))).order_by(variables.c.env)
    return {name: Value(*value) for name, *value in tx.execute(query)}


def sealed_by_stamp(tx: Tx, stamps: Collection[str]) -> dict[str, str]:
    query = select(variables.c.stamp, variables.c.sealed)
    return {
        stamp: sealed
        for some in batched(stamps, 500, strict=False)
        for stamp, sealed in tx.execute(query.where(variables.c.stamp.in_(some)))
    }


def put(tx: Tx, env: str, name: str, text: str | None, sealed: str | None, actor: str) -> None:
    row = {"env": env, "name": name, "value": text, "sealed": sealed, "stamp": uuid.uuid4().hex}
    tx.upsert(variables, row | {"updated_at": tx.now, "updated_by": actor})


def remove(tx: Tx, env: str, name: str) -> None:
    tx.execute(delete(variables).where(variables.c.env == env, variables.c.name == name))


def assignment_of(
    schedule: Schedule, values: dict[str, Value], overrides: dict[str, str]
) -> Assignment:
    """The schedule with the values that it names, and no others."""
    plain, secrets, size = {}, {}, 0
    for name in sorted(names_in(schedule)):
        if name in overrides:
            plain[name] = overrides[name]
        elif value := values.get(f"{project_of(schedule.name)}/{name}"):
            if value.text is None:
                secrets[name] = value.stamp
                size += len(value.sealed or "")
            else:
                plain[name] = value.text
    # Past this it could not be sent, and would hold up the agent's other schedules.
    if size + sum(map(len, plain.values())) > MAX_FILLED_LENGTH:
        raise VariableError(
            f"The values of {schedule.name} would add up to over {MAX_FILLED_LENGTH:,} characters."
        )
    return Assignment(schedule, plain, secrets)


def check_use(assignment: Assignment, name: str, value: str) -> None:
    """Refuse a value that this schedule cannot use, whatever is wrong with its other values."""
    schedule = assignment.schedule
    known = schedule.variable_defaults | assignment.variables
    in_trigger = names_in_trigger(schedule)
    values = dict.fromkeys(names_in(schedule), "stand-in")
    if name in in_trigger and all(other in known for other in in_trigger if other != name):
        values |= {other: known[other] for other in in_trigger if other != name}
    else:
        schedule = replace(schedule, cron=None, timezone="UTC")
    secret = {name: "stamp"} if name in assignment.secrets else {}
    try:
        resolve_assignment(Assignment(schedule, values | {name: value}, secret), {"stamp": value})
    except VariableError as error:
        raise VariableError(f"{schedule.name} cannot use this value. {error}") from None
