"""Applying a set of documents. It all happens in one transaction, so as a whole or not at all."""

from collections import Counter
from difflib import unified_diff
from functools import cache, partial

from shiftbell.api.deploying import Apply, Change, DeploymentSpec, VariableSpec
from shiftbell.documents import check_schedule, to_yaml
from shiftbell.errors import InvalidError
from shiftbell.ledger import FOREVER
from shiftbell.schedule import Schedule
from shiftbell.variables import check_value
from shiftbell_hub.deploy import variable_changes, variables, versions
from shiftbell_hub.deploy.deployments import Deployment
from shiftbell_hub.deploy.editor import Editor
from shiftbell_hub.environments import environment_names, environments_in
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.queue import reactions
from shiftbell_hub.store.transaction import Tx

MOST_DOCUMENTS = 20_000


def check_request(request: Apply) -> None:
    """All that can be refused without the store."""
    names = [f"The schedule {schedule.name}" for schedule in request.schedules]
    names += [f"The variable {v.name} in {v.env or 'all environments'}" for v in request.variables]
    names += [f"The deployment of {d.schedule} to {d.env}" for d in request.deployments]
    if len(names) > MOST_DOCUMENTS:
        raise InvalidError(f"One apply can hold {MOST_DOCUMENTS:,} documents. Split it up.")
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
        raise InvalidError(f"{twice} is given twice.")
    for schedule in request.schedules:
        check_schedule(schedule)
    for deployment in request.deployments:
        for name, value in deployment.overrides.items():
            check_value(name, value)
    projects = {variables.project_of(schedule.name) for schedule in request.schedules}
    if request.prune is not None and request.prune not in projects:
        raise InvalidError(
            f"No schedule here is in the project {request.prune}, so pruning would remove all of "
            "it. Check the path and the project's name."
        )


class Application:
    def __init__(self, tx: Tx, actor: str, visible_env: str | None, request: Apply) -> None:
        self._tx = tx
        self._actor = actor
        self._request = request
        self._envs = environments_in(tx, visible_env)
        self._editor = cache(partial(Editor, tx, actor=actor))
        self._applied: dict[str, Schedule] = {}

    def run(self) -> list[Change]:
        request = self._request
        stored = [self._store(schedule) for schedule in request.schedules]
        changes = stored + self._prune()
        self._audit([change for change in changes if change.kind == "schedule"])
        reactions.refuse_cycles(
            self._applied, lambda name: self._applied.get(name) or versions.latest(self._tx, name)
        )
        values = [self._set(variable) for variable in request.variables]
        changes += values
        changes += [change for spec in request.deployments for change in self._deploy(spec)]
        if request.deploy_to:
            editor = self._editor(request.deploy_to)
            changes += [editor.deploy(schedule) for schedule in self._applied.values()]
        new = [v for v, change in zip(request.variables, values, strict=True) if _is_new(change)]
        for env in self._envs:
            self._pass_on(env, new)
            self._editor(env).save()
        self._note_undeployed(stored)
        return changes

    def _store(self, schedule: Schedule) -> Change:
        name, old = schedule.name, versions.latest(self._tx, schedule.name)
        new = self._applied[name] = versions.store(self._tx, schedule, old, self._actor)
        if new is old:
            message = f"{name} {new.version} is unchanged."
            return Change("schedule", name, "unchanged", message, version=new.version)
        message = f"Stored {name} {new.version}."
        change = Change(
            "schedule", name, "changed" if old else "created", message, None, new.version
        )
        if self._request.dry_run:
            change.diff = _diff(name, _yaml(old), _yaml(new))
        return change

    def _prune(self) -> list[Change]:
        if self._request.prune is None:
            return []
        changes = []
        for old in versions.all_latest(self._tx, self._request.prune):
            if old.name in self._applied:
                continue
            versions.retire(self._tx, old.name)
            change = Change("schedule", old.name, "removed", f"Removed {old.name}.")
            if self._request.dry_run:
                change.diff = _diff(old.name, _yaml(old), "")
            changes.append(change)
            for editor in map(self._editor, self._envs):
                if old.name in editor.deployed:
                    changes.append(editor.undeploy(old.name))
        return changes

    def _set(self, variable: VariableSpec) -> Change:
        old = variables.find(self._tx, variable.env or variables.EVERYWHERE, variable.name)
        change = variable_changes.put(
            self._tx, self._actor, variable.env, variable.name, variable.value
        )
        if self._request.dry_run:
            change.diff = _diff(variable.name, (old.text or "") if old else "", variable.value)
        return change

    def _deploy(self, spec: DeploymentSpec) -> list[Change]:
        editor, name = self._editor(spec.env), spec.schedule
        old = editor.deployed.get(name)
        if spec.state == "undeployed":
            changes = [editor.undeploy(name)]
        else:
            changes = [
                editor.deploy(versions.require(self._tx, name, spec.version), spec.overrides)
            ]
            if spec.state == "paused":
                changes.append(editor.pause(name, FOREVER))
            elif old and old.paused_until == FOREVER:
                changes.append(editor.resume(name))
        changes = list(filter(_is_new, changes)) or changes[:1]
        if self._request.dry_run:
            changes[0].diff = _diff(name, _summary(old), _summary(editor.deployed.get(name)))
        return changes

    def _pass_on(self, env: str, new: list[VariableSpec]) -> None:
        # The environment's own come last, and win.
        serving = sorted((v for v in new if v.env in (None, env)), key=lambda v: v.env or "")
        if serving:
            variable_changes.pass_on(
                self._tx, self._editor(env), {v.name: v.value for v in serving}
            )

    def _note_undeployed(self, stored: list[Change]) -> None:
        for change in filter(_is_new, stored):
            for env in self._envs:
                running = self._editor(env).deployed.get(change.name)
                if running and running.version != change.version:
                    change.warnings.append(
                        f"{env} runs {running.version} until "
                        f"`shiftbell deploy {change.name} --env {env}`."
                    )

    def _audit(self, schedules: list[Change]) -> None:
        if not (changes := list(filter(_is_new, schedules))):
            return
        what = [f"{c.name} {c.version or '(removed)'}" for c in changes[:3]]
        rest = f" and {len(changes) - 3:,} more" if len(changes) > 3 else ""
        message = f"{self._actor} applied {', '.join(what)}{rest}."
        body = {"by": self._actor, "versions": {c.name: c.version for c in changes}}
        only = changes[0].name if len(changes) == 1 else None
        for env in environment_names(self._tx):
            add_event(self._tx, env, "audit", message, only, body=body)


def _is_new(change: Change) -> bool:
    return change.action != "unchanged"


def _yaml(schedule: Schedule | None) -> str:
    return to_yaml(schedule) if schedule else ""


def _summary(deployment: Deployment | None) -> str:
    if deployment is None:
        return ""
    state = "paused" if deployment.paused_until == FOREVER else "running"
    lines = [f"version: {deployment.version}", f"state: {state}"]
    lines += [f"override {k}: {v}" for k, v in sorted(deployment.stored.overrides.items())]
    return "\n".join(lines)


def _diff(name: str, old: str, new: str) -> str:
    before, after = f"{name} (on the hub)", f"{name} (here)"
    return "\n".join(unified_diff(old.splitlines(), new.splitlines(), before, after, lineterm=""))
