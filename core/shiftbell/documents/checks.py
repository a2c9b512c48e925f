"""What makes a `Schedule` valid, however it was written and whoever sent it."""

import re
from collections.abc import Callable, Iterator

import msgspec

from shiftbell import variables
from shiftbell.cron.ticks import cron_trigger, period_trigger
from shiftbell.documents.reading import MAX_DEPTH
from shiftbell.documents.source import KeyPath, dotted
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.times import DAY
from shiftbell.units import MAX_DURATION, format_duration, format_size
from shiftbell.wording import listed, quoted

MAX_SCHEDULE_BYTES = 256 * 1024
MAX_NAME_LENGTH = 100
MAX_RETRIES = 100
MAX_JITTER = DAY

type Fault = tuple[KeyPath, str]  # the key under `spec`, and what is wrong with it

_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{MAX_NAME_LENGTH - 1}}}")
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")


def check_name(name: str) -> None:
    """For the name of a project, or of a schedule or variable within one."""
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"{quoted(name)} is not a name. Use up to {MAX_NAME_LENGTH} letters, digits, "
            "'-', '_' and '.', and start with a letter or digit."
        )


def check_full_name(name: str) -> None:
    project, slash, rest = name.partition("/")
    if not slash:
        raise InvalidError(f"{quoted(name)} needs its project, as in finance/nightly-cleanup.")
    check_name(project)
    check_name(rest)


def check_version(version: str) -> None:
    if not _VERSION.fullmatch(version):
        raise InvalidError(f"{quoted(version)} is not a version. Write one such as 1.4.0.")


def check_schedule(schedule: Schedule) -> None:
    """Raise `InvalidError` with everything that is wrong with it."""
    check_full_name(schedule.name)
    if found := [describe_fault(fault) for fault in faults_in(schedule)]:
        raise InvalidError("\n".join(f"{schedule.name}: {message}" for message in found))


def describe_fault(fault: Fault) -> str:
    path, message = fault
    return f"{dotted(path)}: {message}" if path else message


def fault_from[**P](
    path: KeyPath, check: Callable[P, object], *args: P.args, **keywords: P.kwargs
) -> list[Fault]:
    try:
        check(*args, **keywords)
    except InvalidError as error:
        return [(path, str(error))]
    return []


def faults_in(schedule: Schedule) -> list[Fault]:
    if schedule.task and _is_too_deep(schedule.task.spec, MAX_DEPTH):
        return [((), f"The task nests deeper than the limit of {MAX_DEPTH} levels.")]
    try:
        size = len(msgspec.msgpack.encode(schedule))
    except UnicodeError, OverflowError:
        return [((), "The schedule holds text that is not Unicode, or an enormous number.")]
    if size > MAX_SCHEDULE_BYTES:
        limit = format_size(MAX_SCHEDULE_BYTES)
        return [((), f"A schedule is at most {limit}. Move long scripts to files on the host.")]
    faults = [*_trigger_faults(schedule), *_command_faults(schedule), *_policy_faults(schedule)]
    if schedule.variable_defaults and not faults:
        faults += _default_faults(schedule)
    return faults


def _is_too_deep(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_too_deep(part, levels - 1) for part in parts)


def _trigger_faults(schedule: Schedule) -> Iterator[Fault]:
    given = [
        key for key in ("cron", "every", "after", "webhook") if getattr(schedule, key) is not None
    ]
    if len(given) > 1:
        yield (given[-1],), f"A schedule has one trigger. Keep either {listed(given, 'or')}."
    if schedule.cron is not None and not variables.names_in_text(schedule.cron):
        yield from fault_from(("cron",), cron_trigger, schedule.cron, "UTC")
    if schedule.timezone != "UTC" and not variables.names_in_text(schedule.timezone):
        yield from fault_from(("timezone",), cron_trigger, "@daily", schedule.timezone)
    if schedule.every is not None:
        yield from fault_from(("every",), period_trigger, schedule.every)
    if schedule.after:
        yield from fault_from(("after", "schedule"), check_full_name, schedule.after.schedule)
        if schedule.after.schedule == schedule.name:
            yield ("after", "schedule"), "A schedule cannot follow itself. Use retries for that."
        if schedule.stdin is not None:
            yield ("stdin",), "With after, standard input holds the record. Remove stdin."


def _command_faults(schedule: Schedule) -> Iterator[Fault]:
    if bool(schedule.command.strip()) == bool(schedule.task):
        yield ("command",), "Name one program to run, such as bash."
    for name in schedule.env:
        if not name or "=" in name or "\0" in name:
            yield ("env", name), "A name cannot be empty or hold '='. Write NAME: value."
    if schedule.working_dir is not None and schedule.working_dir[:1] in ("", "~"):
        yield ("workingDir",), "Give the folder's whole path. No shell is there to expand ~."
    if schedule.user == "":
        yield ("user",), "Name a user, or leave the key out."
    if "\0" in variables.all_text(schedule):
        yield (), "The schedule holds a NUL character, which no command can be given."


def _policy_faults(schedule: Schedule) -> Iterator[Fault]:
    if schedule.version is not None:
        yield from fault_from(("version",), check_version, schedule.version)
    if schedule.timeout is not None and schedule.timeout <= 0:
        yield ("timeout",), "It must be above zero. For no timeout, leave the key out."
    if not 0 <= schedule.retries <= MAX_RETRIES:
        yield ("retries",), f"It must be from 0 to {MAX_RETRIES}."
    if not 0 < len(schedule.retry_delays) <= MAX_RETRIES:
        yield ("retryDelays",), f"Give from 1 to {MAX_RETRIES} delays, such as [10s, 1m]."
    if schedule.jitter > MAX_JITTER:
        yield ("jitter",), f"It is at most {format_duration(MAX_JITTER)}."
    if schedule.repeat_count is not None and schedule.repeat_count < 1:
        yield ("repeatCount",), "It must be at least 1."
    spans = (schedule.jitter, schedule.delay, schedule.catch_up_window, *schedule.retry_delays)
    if min(spans) < 0 or max(*spans, schedule.timeout or 0, schedule.every or 0) > MAX_DURATION:
        yield (), f"Durations run from 0s to {format_duration(MAX_DURATION)}."

    if schedule.when_hub_unreachable and not schedule.singleton:
        yield ("whenHubUnreachable",), "With singleton: false nobody leads. Remove one of the two."
    if schedule.dispatch == "queue" and not schedule.singleton:
        yield ("dispatch",), "The queue gives each tick to one agent. Remove singleton: false."


def _default_faults(schedule: Schedule) -> Iterator[Fault]:
    """Try the defaults where they would go. Variables that have none get their turn later."""
    for name in schedule.variable_defaults:
        if not re.fullmatch(variables.NAME, name):
            yield ("variableDefaults", name), "Give the variable's plain name, with no braces."
    others = variables.names_in(schedule) - schedule.variable_defaults.keys()
    if others.intersection(variables.names_in_text(f"{schedule.cron} {schedule.timezone}")):
        schedule = msgspec.structs.replace(schedule, cron=None)
    values = dict.fromkeys(others, "")
    yield from fault_from(("variableDefaults",), variables.resolve, schedule, values)
