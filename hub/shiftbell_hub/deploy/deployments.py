"""What is deployed where, and what was. Changes to it are made in `editor.py`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import batched
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, select

from shiftbell.dispatching import is_queued, needs_term, resolve_assignment
from shiftbell.errors import InvalidError, NotFoundError
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.triggers import describe
from shiftbell.wire.assignments import Assignment
from shiftbell_hub.deploy.matching import Candidate, matches
from shiftbell_hub.deploy.variables import used_by
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.deployments import deployment_changes, deployments, revisions

SECRET_SHOWN_AS = "%secret%"  # has no shell metacharacters, so it is valid anywhere

type Label = tuple[str, str]
type Action = Literal["deploy", "rollback", "undeploy", "pause", "resume", "values"]


class Stored(Struct, frozen=True, omit_defaults=True):
    assignment: Assignment
    deployed_at: Millis
    deployed_by: str
    overrides: dict[str, str] = {}
    earlier: tuple[str, ...] = ()  # the versions that rollback returns to, the next one last
    changed_at: Millis = 0  # by a pause or a value, too


_decode = msgspec.msgpack.Decoder(Stored).decode


class Deployment:
    """A version of a schedule in an environment. It is shared through a cache: never change it."""

    def __init__(self, env: str, stored: Stored, stamp: str = "") -> None:
        self.env = env
        self.stored = stored
        self.stamp = stamp
        self.assignment = stored.assignment
        self.schedule = stored.assignment.schedule
        self.name = self.schedule.name
        self.version = self.schedule.version or ""
        self.paused_until = stored.assignment.paused_until
        self.deployed_at = stored.deployed_at
        self.deployed_by = stored.deployed_by
        self.needs_term = needs_term(self.schedule)

    def paused(self, now: Millis) -> bool:
        return self.paused_until is not None and now < self.paused_until

    @property
    def resolved(self) -> Schedule | None:
        """With variables filled in and secrets masked; None when there is a `problem`."""
        return self._resolution if isinstance(self._resolution, Schedule) else None

    @property
    def problem(self) -> str | None:
        return self._resolution if isinstance(self._resolution, str) else None

    @cached_property
    def words(self) -> str:
        return describe(self.schedule, self.resolved)

    @cached_property
    def uses(self) -> set[str]:
        return used_by(self.schedule)

    @cached_property
    def _resolution(self) -> Schedule | str:
        masked = dict.fromkeys(self.assignment.secrets.values(), SECRET_SHOWN_AS)
        try:
            return resolve_assignment(self.assignment, masked)
        except InvalidError as error:
            return str(error)

    @cached_property
    def digest(self) -> str:
        encoded = msgspec.msgpack.encode(self.assignment, order="deterministic")
        return blake2b(encoded, digest_size=8).hexdigest()


@dataclass
class Catalog:
    """An environment's deployments at one revision, in the order of their names."""

    revision: str | None
    by_name: dict[str, Deployment]

    def matching(self, agent: Candidate) -> list[Deployment]:
        labels = (None, *agent.labels.items())
        likely = (d for label in labels for d in self._by_label.get(label, ()))
        return [d for d in likely if matches(d.schedule, agent)]

    def unmatched(self, agents: Iterable[Candidate]) -> set[str]:
        """The schedules that none of these agents matches."""
        left = set(self.by_name)
        for agent in agents:
            if left:
                left.difference_update(deployment.name for deployment in self.matching(agent))
        return left

    @cached_property
    def queued(self) -> list[Deployment]:
        return [d for d in self.by_name.values() if is_queued(d.schedule)]

    @cached_property
    def rarest(self) -> dict[str, Label | None]:
        """Each schedule's rarest requirement. Filed under that, few pairs need to be tested."""
        required = {name: d.schedule.requirements.items() for name, d in self.by_name.items()}
        uses = Counter(label for labels in required.values() for label in labels)
        return {
            name: min(labels, key=uses.__getitem__, default=None)
            for name, labels in required.items()
        }

    @cached_property
    def _by_label(self) -> dict[Label | None, list[Deployment]]:
        index = defaultdict(list)
        for name, label in self.rarest.items():
            index[label].append(self.by_name[name])
        return index


# Stamps are random, so an entry left by another store or an undone transaction is never mistaken.
_catalogs: dict[str, Catalog] = {}
_REVISION = select(revisions.c.stamp).where(revisions.c.env == bindparam("env"))
_STAMPS = select(deployments.c.schedule, deployments.c.stamp)
_ONE = select(deployments.c.state, deployments.c.stamp).where(
    deployments.c.env == bindparam("env"), deployments.c.schedule == bindparam("name")
)


def catalog(tx: Tx, env: str) -> Catalog:
    """One small query while nothing has changed; after a change, only that is decoded again."""
    revision = tx.execute(_REVISION, {"env": env}).scalar()
    cached = _catalogs.get(env) or Catalog(None, {})
    if cached.revision == revision:
        return cached
    here = deployments.c.env == env
    stamps = sorted(map(tuple, tx.execute(_STAMPS.where(here))))
    known = {deployment.stamp: deployment for deployment in cached.by_name.values()}
    for names in batched((name for name, stamp in stamps if stamp not in known), 500, strict=False):
        query = select(deployments.c.state, deployments.c.stamp)
        for state, stamp in tx.execute(query.where(here, deployments.c.schedule.in_(names))):
            known[stamp] = Deployment(env, _decode(state), stamp)
    fresh = _catalogs[env] = Catalog(revision, {name: known[stamp] for name, stamp in stamps})
    return fresh


def find(tx: Tx, env: str, name: str) -> Deployment | None:
    row = tx.execute(_ONE, {"env": env, "name": name}).first()
    return Deployment(env, _decode(row.state), row.stamp) if row else None


def require(tx: Tx, env: str, name: str) -> Deployment:
    if deployment := find(tx, env, name):
        return deployment
    raise NotFoundError(
        f"{name} is not deployed in {env}. `shiftbell get schedules --env {env}` shows what is."
    )


def deployed(tx: Tx, env: str, name: str | None = None) -> list[Deployment]:
    by_name = catalog(tx, env).by_name
    if name is None:
        return list(by_name.values())
    return [by_name[name]] if name in by_name else []


class DeploymentChange(NamedTuple):
    time: Millis
    action: Action
    actor: str
    deployment: Deployment | None  # from then on; none once undeployed


def changes(
    tx: Tx, env: str, name: str, limit: int = 100, through: Millis | None = None
) -> list[DeploymentChange]:
    """Newest first."""
    column = deployment_changes.c
    query = select(column.time, column.action, column.actor, column.state)
    query = query.where(column.env == env, column.schedule == name)
    if through is not None:
        query = query.where(column.time <= through)
    rows = tx.execute(query.order_by(column.id.desc()).limit(limit))
    return [
        DeploymentChange(time, action, actor, Deployment(env, _decode(state)) if state else None)
        for time, action, actor, state in rows
    ]


def deployed_at_time(tx: Tx, env: str, name: str, time: Millis) -> Deployment | None:
    """The deployment as it was then, with the values and the pause of that time."""
    latest = changes(tx, env, name, limit=1, through=time)
    return latest[0].deployment if latest else None
