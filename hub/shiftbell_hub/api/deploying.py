"""Applying, deploying, variables and secrets."""

import asyncio
from collections.abc import Callable

from shiftbell.api import deploying as api
from shiftbell.api.deploying import Change
from shiftbell.errors import InvalidError
from shiftbell.ledger import FOREVER
from shiftbell.times import DAY
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.deploy import variable_changes, variables, versions
from shiftbell_hub.deploy.applying import Application, check_request
from shiftbell_hub.deploy.editor import Editor
from shiftbell_hub.endpoints import serves
from shiftbell_hub.environments import Environments
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.transaction import Tx

LONGEST_TIMED_PAUSE = 3660 * DAY


class _UndoneError(Exception):
    """Raised to roll a dry run back, so that it goes exactly the way of the real thing."""

    def __init__(self, changes: list[Change]) -> None:
        self.changes = changes


@serves(api.Apply)
async def apply(hub: Hub, caller: Caller, request: api.Apply) -> list[Change]:
    envs = {variable.env for variable in request.variables}
    envs |= {deployment.env for deployment in request.deployments}
    if request.deploy_to is not None:
        envs.add(request.deploy_to)
    if request.prune is not None:
        envs.add(None)
    for env in envs:
        caller.require_env(env)
        if env is not None:
            await hub.part(Environments).require(env)
    await asyncio.to_thread(check_request, request)

    def write(tx: Tx) -> list[Change]:
        changes = Application(tx, caller.name, caller.env, request).run()
        if request.dry_run:
            raise _UndoneError(changes)
        return changes

    try:
        return await hub.db.write(write)
    except _UndoneError as undone:
        return undone.changes


async def _edit(hub: Hub, caller: Caller, env: str, edit: Callable[[Tx, Editor], Change]) -> Change:
    def write(tx: Tx) -> Change:
        editor = Editor(tx, env, caller.name)
        change = edit(tx, editor)
        editor.save()
        return change

    return await hub.db.write(write)


@serves(api.Deploy)
async def deploy(hub: Hub, caller: Caller, request: api.Deploy) -> Change:
    def edit(tx: Tx, editor: Editor) -> Change:
        return editor.deploy(versions.require(tx, request.schedule, request.version))

    return await _edit(hub, caller, request.env, edit)


@serves(api.Undeploy)
async def undeploy(hub: Hub, caller: Caller, request: api.Undeploy) -> Change:
    def edit(tx: Tx, editor: Editor) -> Change:
        if request.schedule not in editor.deployed:
            versions.require(tx, request.schedule)  # so that a slip in the name is an error
        return editor.undeploy(request.schedule)

    return await _edit(hub, caller, request.env, edit)


@serves(api.Rollback)
async def rollback(hub: Hub, caller: Caller, request: api.Rollback) -> Change:
    return await _edit(
        hub, caller, request.env, lambda _, editor: editor.rollback(request.schedule)
    )


@serves(api.Pause)
async def pause(hub: Hub, caller: Caller, request: api.Pause) -> Change:
    span = request.span
    if span is not None and not 0 < span <= LONGEST_TIMED_PAUSE:
        raise InvalidError("A timed pause must be longer than nothing, and ten years at most.")

    def edit(tx: Tx, editor: Editor) -> Change:
        return editor.pause(request.schedule, FOREVER if span is None else tx.now + span)

    return await _edit(hub, caller, request.env, edit)


@serves(api.Resume)
async def resume(hub: Hub, caller: Caller, request: api.Resume) -> Change:
    return await _edit(hub, caller, request.env, lambda _, editor: editor.resume(request.schedule))


@serves(api.ListVersions)
async def list_versions(hub: Hub, caller: Caller, request: api.ListVersions) -> list[api.Version]:
    return await hub.db.read(versions.versions_of, request.schedule, request.limit)


@serves(api.ListVariables)
async def list_variables(
    hub: Hub, caller: Caller, request: api.ListVariables
) -> list[api.Variable]:
    return await hub.db.read(variables.listed, request.env, request.project)


@serves(api.SetVariable)
async def set_variable(hub: Hub, caller: Caller, request: api.SetVariable) -> Change:
    keys = hub.keys if request.secret else None

    def edit(tx: Tx, editor: Editor) -> Change:
        change = variable_changes.put(
            tx, caller.name, request.env, request.name, request.value, keys
        )
        variable_changes.pass_on(tx, editor, {request.name: request.value})
        return change

    return await _edit(hub, caller, request.env, edit)


@serves(api.UnsetVariable)
async def unset_variable(hub: Hub, caller: Caller, request: api.UnsetVariable) -> Change:
    return await hub.db.write(variable_changes.remove, caller.name, request.env, request.name)
