"""What each kind of document holds. These types check documents and make the JSON Schema."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from shiftbell.documents.source import Section
from shiftbell.records import Outcome

DEFAULT_PROJECT = "default"
API_VERSION = "shiftbell/v1"

type ApiVersion = Literal["shiftbell/v1", "weik.io/v1"]


def _about(text: str) -> Meta:
    return Meta(description=text)


class Metadata(Section):
    name: str
    project: str = DEFAULT_PROJECT


class After(Section):
    schedule: Annotated[str, _about("project/name, or a name in the same project.")]
    outcome: Annotated[list[Outcome] | Outcome, _about("Any outcome, if left out.")] = []


class Policies(Section, kw_only=True):
    """The keys that apply to any way of writing a schedule."""

    description: str = ""
    labels: dict[str, str] = {}
    version: Annotated[str | None, _about("Counts up from 0.1.0 if left out.")] = None
    env: Annotated[dict[str, str], _about("Added to the agent's environment.")] = {}
    working_dir: str | None = None
    user: Annotated[str | None, _about("Needs an agent that runs as root.")] = None
    variable_defaults: Annotated[dict[str, str], _about("For variables with no value.")] = {}
    requirements: Annotated[dict[str, str], _about("Labels that an agent must have.")] = {}
    singleton: Annotated[bool, _about("If false, every matching agent runs every tick.")] = True
    when_hub_unreachable: Literal["keepLeading", "standDown"] | None = None
    start_offline: Annotated[bool, _about("If false, wait for the hub after a restart.")] = True
    timeout: Annotated[str | None, _about("Such as 10m. Then TERM, and KILL 10s later.")] = None
    retries: int = 0
    retry_delays: Annotated[list[str] | str | None, _about("The last one repeats: [10s].")] = None
    overlap: Literal["skip", "queue", "replace", "allow"] = "skip"
    catch_up: Annotated[
        Literal["none", "latest", "all"], _about("Which overdue ticks still run.")
    ] = "latest"
    catch_up_window: Annotated[str | None, _about("How overdue a tick may be: 60s.")] = None
    jitter: Annotated[str | None, _about("A fixed offset for each agent, up to this.")] = None
    timezone: Annotated[str, _about("An IANA name, such as Europe/Helsinki.")] = "UTC"
    dispatch: Annotated[
        Literal["agent", "queue"], _about("queue: the hub hands each tick to a free agent.")
    ] = "agent"

    # Weik.io's keys for its JVM are accepted, and have no effect.
    runtime: Any = None
    camel_version: Any = None
    dependencies: Any = None
    kamelets: Any = None
    jvm: Any = None
    bundle_retention: Any = None


_KEYS = dict(zip(Policies.__struct_fields__, Policies.__struct_encode_fields__, strict=True))
_FOR_THE_JVM = ("runtime", "camel_version", "dependencies", "kamelets", "jvm", "bundle_retention")

# Each maps the name of a field to its key in a document.
JVM_KEYS = {name: _KEYS[name] for name in _FOR_THE_JVM}
DURATIONS = {name: _KEYS[name] for name in ("timeout", "catch_up_window", "jitter")}
SAME_IN_A_SCHEDULE = {
    name: key for name, key in _KEYS.items() if name not in {*JVM_KEYS, *DURATIONS, "retry_delays"}
}


class Command(Policies, kw_only=True):
    """A command, and when to run it. With no cron, every or after, it runs only when asked."""

    cron: Annotated[str | None, _about("Five, six or seven fields, or @daily and its kin.")] = None
    every: Annotated[str | None, _about("A period, such as 30s or 1h30m.")] = None
    after: Annotated[After | None, _about("Run for each record of another schedule.")] = None
    command: Annotated[str, _about("The program. No shell is implied.")]
    args: list[str] = []
    stdin: Annotated[str | None, _about("Text for the command's standard input.")] = None


class ScheduleDocument(Section, tag_field="kind", tag="schedule"):
    api_version: ApiVersion
    metadata: Metadata
    spec: Command


class VariableMetadata(Metadata):
    environment: Annotated[str | None, _about("Every environment, if left out.")] = None


class Value(Section):
    value: str


class VariableDocument(Section, tag_field="kind", tag="variable"):
    api_version: ApiVersion
    metadata: VariableMetadata
    spec: Value


class DeploymentMetadata(Metadata, kw_only=True):
    environment: str


class Deployment(Section):
    version: Annotated[str | None, _about("The one applied last, if left out.")] = None
    state: Literal["running", "paused", "stopped", "undeployed"] = "running"
    variable_overrides: dict[str, str] = {}


class DeploymentDocument(Section, tag_field="kind", tag="deployment"):
    api_version: ApiVersion
    metadata: DeploymentMetadata
    spec: Deployment | None = None
