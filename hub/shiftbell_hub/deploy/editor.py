"""Changing what is deployed in an environment."""

import uuid
from collections import defaultdict
from functools import cached_property

import msgspec
from msgspec.structs import replace
from sqlalchemy import delete, insert

from shiftbell.api.deploying import Change
from shiftbell.dispatching import is_queued
from shiftbell.errors import ConflictError
from shiftbell.ledger import FOREVER
from shiftbell.observing.words import some, when
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.wire.assignments import Assignment
from shiftbell_hub.deploy import deployments, variables, versions
from shiftbell_hub.deploy.deployments import Action, Deployment, Stored
from shiftbell_hub.deploy.matching import why_unmatched
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.links.agents import agents_in, holdings_in
from shiftbell_hub.observing.scope import is_at_work
from shiftbell_hub.queue import books, reactions, ticking, work
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables import deployments as tables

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
        end = "it is resumed" if until == FOREVER else when(until)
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
            assignment = self._assignment(old.schedule, old.stored.overrides)
            if assignment != old.assignment:
                message = f"{old.name} has new values in {self._env}."
                self._put(old.name, "values", replace(old.stored, assignment=assignment), message)
                changed.append(self.deployed[old.name])
        return changed

    def save(self) -> None:
        if self._log:
            self._save_changes()
        self._warn()

    def _save_changes(self) -> None:
        if len(self.deployed) > MOST_DEPLOYMENTS:
            raise ConflictError(f"An environment can have {MOST_DEPLOYMENTS:,} deployments.")
        names = list(dict.fromkeys(name for name, _, _ in self._log))
        reactions.refuse_cycles(
            names, lambda name: found.schedule if (found := self.deployed.get(name)) else None
        )
        in_queue = books.in_env(self._tx, self._env)
        for name in names:
            old, new = self._before.get(name), self.deployed.get(name)
            if name in in_queue or _concerns_queue(old) or _concerns_queue(new):
                self._follow_in_queue(old, new)
        self._store(names)
        self._tx.notify(f"deployments:{self._env}")

    def _require(self, name: str) -> Deployment:
        return self.deployed.get(name) or deployments.require(self._tx, self._env, name)

    def _assignment(self, schedule: Schedule, overrides: dict[str, str]) -> Assignment:
        fresh = variables.assignment_of(schedule, self.values, overrides)
        if old := self.deployed.get(schedule.name):
            return replace(fresh, paused_until=old.paused_until, handed=old.assignment.handed)
        return fresh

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
        assignment = self._assignment(schedule, overrides)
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
        stored = replace(stored, changed_at=self._tx.now) if stored else None
        new = Deployment(self._env, stored, uuid.uuid4().hex) if stored else None
        if new:
            self.deployed[name] = new
        self._log.append((name, action, new))
        version = new.version if new else None
        body = {"action": action, "version": version, "by": self._actor}
        add_event(
            self._tx, self._env, "deployment", f"{message[:-1]} ({self._actor}).", name, body=body
        )
        change = Change("deployment", name, "changed", message, self._env, version)
        if not (old and new):
            change.action = "created" if new else "removed"
        if old and not is_queued(old.schedule) and (absent := self._absent_holders.get(name)):
            change.warnings.append(f"Out of touch, and going on as before: {some(absent)}.")
        return change

    @cached_property
    def _absent_holders(self) -> dict[str, list[str]]:
        absent = {a.identity for a in agents_in(self._tx, self._env) if not a.connected}
        found = defaultdict(list)
        for holding in holdings_in(self._tx, self._env) if absent else ():
            if holding.identity in absent and holding.version and not holding.own:
                found[holding.schedule].append(holding.agent)
        return found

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
            if firing := ticking.held_back_by(self._tx, deployment):
                change.warnings.append(
                    f"Its ticks are queued once {some(firing)} can no longer fire them."
                )
            if (after := deployment.schedule.after) and not is_at_work(
                self._tx, self._env, after.schedule
            ):
                change.warnings.append(
                    f"It reacts to {after.schedule}, which {self._env} does not have."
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
        handed = ticking.follow_change(self._tx, old, new)
        reactions.follow_change(self._tx, old, new)
        if old and not (new and is_queued(new.schedule)):
            work.drop_waiting(self._tx, old, work.LEFT_THE_QUEUE)
        if new:
            stored = replace(new.stored, assignment=replace(new.assignment, handed=handed))
            self.deployed[new.name] = Deployment(self._env, stored, new.stamp)


def _concerns_queue(deployment: Deployment | None) -> bool:
    return bool(deployment and (is_queued(deployment.schedule) or deployment.assignment.handed))


def _paused(deployment: Deployment, until: Millis | None) -> Stored:
    return replace(deployment.stored, assignment=replace(deployment.assignment, paused_until=until))


def _state(deployment: Deployment) -> bytes:
    return msgspec.msgpack.encode(deployment.stored)
