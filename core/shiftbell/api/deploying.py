"""Applying, deploying, variables and secrets."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from shiftbell.api.base import Call, Route
from shiftbell.schedule import Schedule
from shiftbell.times import Millis


class VariableSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    value: str
    env: str | None = None  # none: every environment that has no value of its own


class DeploymentSpec(Struct, frozen=True, omit_defaults=True):
    schedule: str
    env: str
    version: str | None = None  # none: the one that was applied last
    state: Literal["running", "paused", "undeployed"] = "running"
    overrides: dict[str, str] = {}


class Change(Struct):
    """What a request did to one thing, or would do."""

    kind: Literal["schedule", "variable", "secret", "deployment"]
    name: str
    action: Literal["created", "changed", "unchanged", "removed"]
    message: str
    env: str | None = None
    version: str | None = None
    diff: str = ""  # unified; only from a dry run
    warnings: list[str] = []


class Apply(Call[list[Change]]):
    """Store new versions, and set variables and deployments: all of them, or none.

    `prune` names a project whose schedules are removed unless they are given here. `deploy_to`
    also deploys each schedule there. With `dry_run` nothing changes, and each change has a diff.
    """

    route: ClassVar = Route("POST", "apply", "operator")
    schedules: list[Schedule] = []
    variables: list[VariableSpec] = []
    deployments: list[DeploymentSpec] = []
    prune: str | None = None
    deploy_to: str | None = None
    dry_run: bool = False


class Deploy(Call[Change]):
    """Deploy a version of a schedule; without one, the version that was applied last."""

    route: ClassVar = Route("POST", "deploy", "operator")
    schedule: str
    env: str
    version: str | None = None


class Undeploy(Call[Change]):
    """Take a schedule out of an environment. Its versions and records stay."""

    route: ClassVar = Route("POST", "undeploy", "operator")
    schedule: str
    env: str


class Rollback(Call[Change]):
    """Go back to the version that was deployed before this one. Each call goes further back."""

    route: ClassVar = Route("POST", "rollback", "operator")
    schedule: str
    env: str


class Pause(Call[Change]):
    """Stop a schedule's ticks from running, for `span` milliseconds or until it is resumed."""

    route: ClassVar = Route("POST", "pause", "operator")
    schedule: str
    env: str
    span: Millis | None = None


class Resume(Call[Change]):
    """End a pause. The ticks that fell in it do not run."""

    route: ClassVar = Route("POST", "resume", "operator")
    schedule: str
    env: str


class Version(Struct):
    schedule: Schedule
    version: str
    created_at: datetime
    created_by: str


class ListVersions(Call[list[Version]]):
    """The versions of a schedule, newest first."""

    route: ClassVar = Route("GET", "versions", "viewer")
    schedule: str
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Variable(Struct):
    name: str
    env: str | None  # none: every environment that has no value of its own
    secret: bool
    value: str | None  # never given for a secret
    updated_at: datetime
    updated_by: str


class ListVariables(Call[list[Variable]]):
    """Variables with their values, and secrets without."""

    route: ClassVar = Route("GET", "variables", "viewer")
    env: str | None = None
    project: str | None = None


class SetVariable(Call[Change]):
    """Set a variable or a secret. A value that a deployed schedule cannot use is refused."""

    route: ClassVar = Route("POST", "variables/set", "operator")
    name: str
    value: str
    env: str
    secret: bool = False


class UnsetVariable(Call[Change]):
    """Remove a variable or a secret; without `env`, the value that serves every environment."""

    route: ClassVar = Route("POST", "variables/unset", "operator")
    name: str
    env: str | None = None
