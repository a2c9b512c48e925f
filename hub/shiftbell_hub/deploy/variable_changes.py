"""Setting and removing variables and secrets, and passing them on to what is deployed."""

import re

from shiftbell.api.deploying import Change
from shiftbell.errors import ConflictError, InvalidError, NotFoundError
from shiftbell.variables import NAME, check_value
from shiftbell.wording import listed, quoted
from shiftbell_hub.access.audit import audit
from shiftbell_hub.access.keys import Keys
from shiftbell_hub.deploy import variables, versions
from shiftbell_hub.deploy.editor import Editor
from shiftbell_hub.deploy.variables import EVERYWHERE, project_of
from shiftbell_hub.environments import environments_in
from shiftbell_hub.store.transaction import Tx


def put(
    tx: Tx, actor: str, env: str | None, name: str, value: str, keys: Keys | None = None
) -> Change:
    """Store a variable, or with `keys` a secret. `pass_on` must follow."""
    if not re.fullmatch(f"{NAME}/{NAME}", name):
        raise InvalidError(f"{quoted(name)} is not a variable's name. Write it as PROJECT/NAME.")
    check_value(name, value)
    old = variables.find(tx, env or EVERYWHERE, name)
    if old and old.sealed and not keys:
        raise ConflictError(
            f"{name} is a secret {_where(env)}. Use `shiftbell secret set`, or unset it first."
        )
    change = Change("secret" if keys else "variable", name, "changed", "", env)
    # A secret is never compared, or the answer would confirm a guess.
    if old and not keys and old.text == value:
        change.action, change.message = "unchanged", f"{name} has that value {_where(env)}."
        return change
    text, sealed = (None, keys.seal(value)) if keys else (value, None)
    variables.put(tx, env or EVERYWHERE, name, text, sealed, actor)
    change.action = "changed" if old else "created"
    change.message = f"Set the {change.kind} {name} {_where(env)}."
    _audit(tx, actor, change, "set")
    return change


def remove(tx: Tx, actor: str, env: str | None, name: str) -> Change:
    old = variables.find(tx, env or EVERYWHERE, name)
    if old is None:
        raise NotFoundError(f"{name} is not set {_where(env)}. See `shiftbell variable list`.")
    variables.remove(tx, env or EVERYWHERE, name)
    change = Change("secret" if old.sealed else "variable", name, "removed", "", env)
    change.message = f"Removed the {change.kind} {name} {_where(env)}."
    _audit(tx, actor, change, "removed")
    for each in environments_in(tx, env):
        editor = Editor(tx, each, actor)
        if stopped := [d.name for d in editor.follow_values({name}) if d.problem]:
            change.warnings.append(f"Without it, {listed(stopped)} cannot run in {each}.")
        editor.save()
    return change


def pass_on(tx: Tx, editor: Editor, values: dict[str, str]) -> None:
    """Give new values to deployments. Refuse one that they, or a latest version, cannot use."""
    editor.follow_values(set(values))
    users = [(d.assignment, d.uses) for d in editor.deployed.values()]
    for project in {project_of(name) for name in values}:
        for schedule in versions.all_latest(tx, project):
            deployed = editor.deployed.get(schedule.name)
            if not (deployed and deployed.version == schedule.version):
                assignment = variables.assignment_of(schedule, editor.values, {})
                users.append((assignment, variables.used_by(schedule)))
    for assignment, uses in users:
        for full_name in values.keys() & uses:
            name, value = full_name.partition("/")[2], values[full_name]
            if assignment.variables.get(name, value) == value:  # nothing overrides it
                variables.check_use(assignment, name, value)


def _where(env: str | None) -> str:
    return f"in {env}" if env else "for every environment"


def _audit(tx: Tx, actor: str, change: Change, deed: str) -> None:
    what = f"{deed} the {change.kind} {change.name}"
    audit(tx, actor, change.env, what, about={change.kind: change.name})
