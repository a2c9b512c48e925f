"""From a document of each kind to the value that it stands for."""

from typing import Any

from shiftbell import variables
from shiftbell.api.deploying import DeploymentSpec, VariableSpec
from shiftbell.documents import checks, kinds
from shiftbell.documents.source import KeyPath, Source
from shiftbell.errors import InvalidError
from shiftbell.schedule import Reaction, Schedule
from shiftbell.times import SECOND, Millis
from shiftbell.triggers import trigger_of
from shiftbell.units import parse_duration

_SPEC: KeyPath = ("spec",)


def schedule_from(source: Source) -> Schedule:
    document = source.convert(kinds.ScheduleDocument)
    spec = document.spec
    cron, every = spec.cron, None
    if spec.every is not None and cron is None and variables.names_in_text(spec.every):
        cron = f"@every {spec.every}"
    elif spec.every is not None:
        every = _duration(source, ("spec", "every"), spec.every)
    schedule = Schedule(
        name=full_name(source, document.metadata),
        cron=cron,
        every=every,
        after=_reaction(spec.after, document.metadata.project) if spec.after else None,
        command=spec.command,
        args=tuple(spec.args),
        stdin=spec.stdin,
        **policy_fields(source, spec, _SPEC),
    )
    _report(source, checks.faults_in(schedule), _SPEC)
    if not source.problems:
        _note_surprises(source, schedule)
    return schedule


def variable_from(source: Source) -> VariableSpec:
    document = source.convert(kinds.VariableDocument)
    name, value = full_name(source, document.metadata), document.spec.value
    _report(source, checks.fault_from(("value",), variables.check_value, name, value), _SPEC)
    return VariableSpec(name, value, document.metadata.environment)


def deployment_from(source: Source) -> DeploymentSpec:
    document = source.convert(kinds.DeploymentDocument)
    spec = document.spec or kinds.Deployment()
    if spec.version is not None:
        _report(source, checks.fault_from(("version",), checks.check_version, spec.version), _SPEC)
    for name, value in spec.variable_overrides.items():
        path = ("variableOverrides", name)
        _report(source, checks.fault_from(path, checks.check_name, name), _SPEC)
        _report(source, checks.fault_from(path, variables.check_value, name, value), _SPEC)
    return DeploymentSpec(
        schedule=full_name(source, document.metadata),
        env=document.metadata.environment,
        version=spec.version,
        state="undeployed" if spec.state == "stopped" else spec.state,
        overrides=spec.variable_overrides,
    )


def full_name(source: Source, metadata: kinds.Metadata) -> str:
    for key, name in (("name", metadata.name), ("project", metadata.project)):
        _report(source, checks.fault_from((key,), checks.check_name, name), ("metadata",))
    return f"{metadata.project}/{metadata.name}"


def policy_fields(source: Source, policies: kinds.Policies, at: KeyPath) -> dict[str, Any]:
    """The policies that stand at a path, as keywords for `Schedule`."""
    fields = {name: getattr(policies, name) for name in kinds.SAME_IN_A_SCHEDULE}
    for name, key in kinds.DURATIONS.items():
        if (text := getattr(policies, name)) is not None:
            fields[name] = _duration(source, (*at, key), text)
    if (delays := policies.retry_delays) is not None:
        fields["retry_delays"] = tuple(
            _duration(source, (*at, "retryDelays", index), text)
            for index, text in enumerate([delays] if isinstance(delays, str) else delays)
        )
    for name, key in kinds.JVM_KEYS.items():
        if getattr(policies, name) is not None:
            source.note((*at, key), f"{key} is for Weik.io's JVM, and has no effect here.")
    return fields


def _duration(source: Source, path: KeyPath, text: str) -> Millis:
    try:
        return parse_duration(text)
    except InvalidError as error:
        source.reject(path, checks.describe_fault((path, str(error))))
        return SECOND


def _reaction(after: kinds.After, project: str) -> Reaction:
    name = after.schedule if "/" in after.schedule else f"{project}/{after.schedule}"
    outcomes = [after.outcome] if isinstance(after.outcome, str) else after.outcome
    return Reaction(name, tuple(outcomes))


def _report(source: Source, faults: list[checks.Fault], at: KeyPath) -> None:
    for path, message in faults:
        source.complain((*at, *path), checks.describe_fault(((*at, *path), message)))


def _note_surprises(source: Source, schedule: Schedule) -> None:
    """Things that are valid, but seldom meant."""
    if " " in schedule.command.strip() and not schedule.args:
        source.note(
            ("spec", "command"),
            "All of command is the program's name, spaces too. Put its arguments in args, "
            "or use command: sh with args: [-c, SCRIPT].",
        )
    if schedule.every is not None and schedule.timezone != "UTC":
        source.note(("spec", "timezone"), "timezone has no effect on every, which counts from UTC.")
    if schedule.cron is not None and "{{" not in schedule.cron + schedule.timezone:
        trigger = trigger_of(schedule)
        if trigger and trigger.never_fires:
            source.note(("spec", "cron"), "This cron never fires, as there is no such day.")
