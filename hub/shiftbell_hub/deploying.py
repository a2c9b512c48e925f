"""Changing what is deployed in an environment."""

import uuid

import msgspec
from msgspec.structs import replace
from sqlalchemy import delete, insert

from shiftbell.api.deploying import Change
from shiftbell.dispatching import is_queued
from shiftbell.errors import ConflictError
from shiftbell.ledger import FOREVER
from shiftbell.schedule import Schedule
from shiftbell.times import Millis, format_time
from shiftbell.wording import listed
from shiftbell_hub import deployments, queue_ticks, reactions, variables, versions, work
from shiftbell_hub.agents import agents_in
from shiftbell_hub.deployments import Action, Deployment, Stored
from shiftbell_hub.history import add_event
from shiftbell_hub.matching import why_unmatched
from shiftbell_hub.tables import deployments as tables
from shiftbell_hub.transaction import Tx

MOST_ROLLBACKS = 20
MOST_DEPLOYMENTS = 20_000  # in each environment


class Editor:
    """One caller's changes to one environment. `save` stores them together."""

    def __init__(self, tx: Tx, env: str, actor: str) -> None:
        self._tx = tx
        self._env = env
        self._actor = actor
        self._before = deployments.catalog(tx, env).by_name
        self.deployed = dict(self._before)
        self.values = variables.in_force(tx, env)
        self._log: list[tuple[str, Action, Deployment | None]] = []
        self._deploys: list[Change] = []

    def deploy(self, schedule: Schedule, overrides: dict[str, str] | None = None) -> Change:
        """A pause stays, and so do the overrides unless others are given."""
        old = self.deployed.get(schedule.name)
        earlier = old.stored.earlier if old else ()
        if old and old.version != schedule.version:
            earlier = (*earlier, old.version)[-MOST_ROLLBACKS:]
        return self._switch("deploy", schedule, earlier, overrides)

    def rollback(self, name: str) -> Change:
        old = self._require(name)
        if not old.stored.earlier:
            raise ConflictError(
                f"No version of {name} was deployed in {self._env} before {old.version}. "
                "To choose one, use `shiftbell deploy` with --version."
            )
        *earlier, version = old.stored.earlier
        return self._switch("rollback", versions.require(self._tx, name, version), tuple(earlier))

    def undeploy(self, name: str) -> Change:
        if name not in self.deployed:
            return self._unchanged(name, f"{name} is not deployed in {self._env}.")
        return self._put(name, "undeploy", None, f"Undeployed {name} from {self._env}.")

    def pause(self, name: str, until: Millis) -> Change:
        old = self._require(name)
        if old.paused_until == until:
            return self._unchanged(name, f"{name} is already paused in {self._env}.")
        end = "it is resumed" if until == FOREVER else format_time(until)
        message = f"Paused {name} in {self._env} until {end}."
        return self._put(name, "pause", _paused(old, until), message)

    def resume(self, name: str) -> Change:
        old = self._require(name)
        if not old.paused(self._tx.now):
            return self._unchanged(name, f"{name} is not paused in {self._env}.")
        message = f"Resumed {name} in {self._env}."
        return self._put(name, "resume", _paused(old, None), message)

    def follow_values(self, names: set[str]) -> list[Deployment]:
        """Give the deployments that use these variables their present values, and return them."""
        self.values = variables.in_force(self._tx, self._env)
        changed = []
        for old in list(self.deployed.values()):
            if names.isdisjoint(old.uses):
                continue
            assignment = variables.assignment_of(old.schedule, self.values, old.stored.overrides)
            assignment = replace(assignment, paused_until=old.paused_until)
            if assignment != old.assignment:
                message = f"{old.name} has new values in {self._env}."
                self._put(old.name, "values", replace(old.stored, assignment=assignment), message)
                changed.append(self.deployed[old.name])
        return changed

    def save(self) -> None:
        self._warn()
        if not self._log:
            return
        if len(self.deployed) > MOST_DEPLOYMENTS:
            raise ConflictError(f"An environment can have {MOST_DEPLOYMENTS:,} deployments.")
        names = list(dict.fromkeys(name for name, _, _ in self._log))
        reactions.refuse_cycles(
            names, lambda name: found.schedule if (found := self.deployed.get(name)) else None
        )
        self._store(names)
        for name in names:
            self._follow_in_queue(self._before.get(name), self.deployed.get(name))
        self._tx.notify(f"deployments:{self._env}")

    def _require(self, name: str) -> Deployment:
        return self.deployed.get(name) or deployments.require(self._tx, self._env, name)

    def _switch(
        self,
        action: Action,
        schedule: Schedule,
        earlier: tuple[str, ...],
        overrides: dict[str, str] | None = None,
    ) -> Change:
        name, old = schedule.name, self.deployed.get(schedule.name)
        if overrides is None:
            overrides = old.stored.overrides if old else {}
        assignment = variables.assignment_of(schedule, self.values, overrides)
        assignment = replace(assignment, paused_until=old.paused_until if old else None)
        version = schedule.version
        if old and (old.assignment, old.stored.overrides) == (assignment, overrides):
            change = self._unchanged(name, f"{name} {version} is already deployed in {self._env}.")
        else:
            message = f"Deployed {name} {version} to {self._env}."
            if action == "rollback":
                message = f"Rolled {name} back to {version} in {self._env}."
            stored = Stored(assignment, self._tx.now, self._actor, overrides, earlier)
            change = self._put(name, action, stored, message)
        self._deploys.append(change)
        return change

    def _put(self, name: str, action: Action, stored: Stored | None, message: str) -> Change:
        old = self.deployed.pop(name, None)
        new = Deployment(self._env, stored, uuid.uuid4().hex) if stored else None
        if new:
            self.deployed[name] = new
        self._log.append((name, action, new))
        version = new.version if new else None
        body = {"action": action, "version": version, "by": self._actor}
        add_event(
            self._tx, self._env, "deployment", f"{message[:-1]} ({self._actor}).", name, body=body
        )
        if new is None:
            return Change("deployment", name, "removed", message, self._env)
        return Change(
            "deployment", name, "changed" if old else "created", message, self._env, version
        )

    def _unchanged(self, name: str, message: str) -> Change:
        version = found.version if (found := self.deployed.get(name)) else None
        return Change("deployment", name, "unchanged", message, self._env, version)

    def _warn(self) -> None:
        """Say at once why something that was just deployed will not run."""
        if not self._deploys:
            return
        agents = agents_in(self._tx, self._env)
        fresh = {c.name: self.deployed[c.name] for c in self._deploys if c.name in self.deployed}
        unmatched = deployments.Catalog(None, fresh).unmatched(agents)
        for change in self._deploys:
            if not (deployment := fresh.get(change.name)):
                continue
            if deployment.problem:
                change.warnings.append(f"It cannot run yet. {deployment.problem}")
            if change.name in unmatched:
                change.warnings.append(why_unmatched(deployment.schedule, agents) or "")
            if firing := queue_ticks.still_fired_by(self._tx, deployment):
                change.warnings.append(
                    f"Its ticks are queued once {listed(firing)} no longer fires an older version."
                )
            if deployment.paused(self._tx.now):
                change.warnings.append("It is paused. `shiftbell resume` lets it run.")

    def _store(self, names: list[str]) -> None:
        tx, env, table = self._tx, self._env, tables.deployments
        kept = [self.deployed[name] for name in names if name in self.deployed]
        tx.upsert(
            table,
            *({"env": env, "schedule": d.name, "state": _state(d), "stamp": d.stamp} for d in kept),
        )
        for name in set(names) - self.deployed.keys():
            tx.execute(delete(table).where(table.c.env == env, table.c.schedule == name))
        shared = {"env": env, "time": tx.now, "actor": self._actor}
        log = [
            shared | {"schedule": name, "action": action, "state": _state(d) if d else None}
            for name, action, d in self._log
        ]
        tx.execute(insert(tables.deployment_changes), log)
        tx.upsert(tables.revisions, {"env": env, "stamp": uuid.uuid4().hex})

    def _follow_in_queue(self, old: Deployment | None, new: Deployment | None) -> None:
        if any(d and is_queued(d.schedule) for d in (old, new)):
            queue_ticks.follow_change(self._tx, old, new)
            reactions.follow_change(self._tx, old, new)
            if old and not (new and is_queued(new.schedule)):
                work.drop_waiting(self._tx, old, "The schedule left the queue before this ran.")


def _paused(deployment: Deployment, until: Millis | None) -> Stored:
    return replace(deployment.stored, assignment=replace(deployment.assignment, paused_until=until))


def _state(deployment: Deployment) -> bytes:
    return msgspec.msgpack.encode(deployment.stored)
