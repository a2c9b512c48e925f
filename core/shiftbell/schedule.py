"""The one value that every way of writing a schedule is translated into."""

from typing import Any, Literal

from msgspec import Struct

from shiftbell.records import Outcome
from shiftbell.times import SECOND, Millis


class Task(Struct, frozen=True, omit_defaults=True):
    """Work that Shiftbell itself does in a child process, in place of a user's command."""

    kind: Literal["route", "pipeline", "function"]
    spec: dict[str, Any]


class Webhook(Struct, frozen=True, omit_defaults=True):
    """Each request to this listener starts a run, with the body on standard input."""

    listen: str
    path: str
    signature_header: str | None = None
    signature_secret: str | None = None


class Reaction(Struct, frozen=True, omit_defaults=True):
    """Each matching record of another schedule starts a run. No outcomes means any."""

    schedule: str
    outcomes: tuple[Outcome, ...] = ()


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A trigger, a command and policies. Text may hold `{{variables}}` until it is resolved."""

    name: str  # project/name
    version: str | None = None
    description: str = ""
    labels: dict[str, str] = {}

    cron: str | None = None
    every: Millis | None = None
    timezone: str = "UTC"
    jitter: Millis = 0
    delay: Millis = 0  # no tick sooner than this after the agent gets the schedule
    repeat_count: int | None = None  # stop after this many runs, until the agent restarts
    after: Reaction | None = None
    webhook: Webhook | None = None

    command: str = ""  # empty when there is a task
    args: tuple[str, ...] = ()
    task: Task | None = None
    env: dict[str, str] = {}
    working_dir: str | None = None
    user: str | None = None
    stdin: str | None = None
    variable_defaults: dict[str, str] = {}

    requirements: dict[str, str] = {}
    singleton: bool = True
    when_hub_unreachable: Literal["keepLeading", "standDown"] | None = None
    start_offline: bool = True
    dispatch: Literal["agent", "queue"] = "agent"

    timeout: Millis | None = None
    retries: int = 0
    retry_delays: tuple[Millis, ...] = (10 * SECOND,)
    overlap: Literal["skip", "queue", "replace", "allow"] = "skip"
    catch_up: Literal["none", "latest", "all"] = "latest"
    catch_up_window: Millis = 60 * SECOND
