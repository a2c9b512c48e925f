"""A settings file, whose apps have `@schedule` functions in their `schedules.py`."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from shiftbell.documents.checks import check_name
from shiftbell.documents.kinds import Policies
from shiftbell.documents.source import Section, Source
from shiftbell.documents.translating import policy_fields
from shiftbell.errors import InvalidError
from shiftbell.forms.common import report_policy_faults, reporting, task_of
from shiftbell.forms.discovery import App, Function, discover
from shiftbell.forms.function_spec import FunctionSpec
from shiftbell.schedule import Schedule
from shiftbell.wording import quoted


class _AppEntry(Section):
    name: str
    python: str | None = None


class _Settings(Section):
    apps: list[str | _AppEntry]
    project: str | None = None
    python: str | None = None
    defaults: Policies | None = None


class _Keywords(Policies, kw_only=True):
    cron: str
    name: str | None = None


def function_schedules(source: Source) -> list[Schedule]:
    settings = source.convert(_Settings)
    folder = Path(os.path.abspath(source.file.parent))
    if settings.project is not None:
        with reporting(source, ("project",)):
            check_name(settings.project)
    if settings.defaults:
        fields = policy_fields(source, settings.defaults, ("defaults",))
        report_policy_faults(source, Schedule(name="", command="-", **fields), ("defaults",))
    by_python: dict[str | None, dict[int, str]] = defaultdict(dict)
    for index, entry in enumerate(settings.apps):
        entry = _AppEntry(entry) if isinstance(entry, str) else entry
        if not all(part.isidentifier() for part in entry.name.split(".")):
            message = f"{quoted(entry.name)} is not an app. Name it as `import` would."
            source.complain(("apps", index), message)
        python = entry.python or settings.python
        # Not resolved: a virtual environment's python is a link, and must be started as such.
        path = str(folder / os.path.expanduser(python)) if python and "/" in python else python
        by_python[path][index] = entry.name
    if source.problems:
        return []

    schedules: dict[str, Schedule] = {}
    for python, names in by_python.items():
        apps = _import(source, names, folder, python)
        for app in apps:
            identities: dict[str, int] = {}
            for function in app.functions:
                project = settings.project or _home(function, apps, app).module.split(".")[-2]
                spec = FunctionSpec(str(folder), app.module, function.reference, python)
                keywords = _keywords_source(source, function)
                with reporting(keywords, ()):
                    schedule = _schedule(keywords, project, spec)
                    if identities.setdefault(spec.function, function.identity) != function.identity:
                        raise InvalidError(f"Two functions are named {spec.function}. Rename one.")
                    if schedules.setdefault(schedule.name, schedule) is not schedule:
                        raise InvalidError(f"{schedule.name} is taken. Give this one a name=.")
                source.problems += keywords.problems
                source.notes += keywords.notes
                source.depends_on.append(keywords.file)
    return list(schedules.values())


def _import(source: Source, names: dict[int, str], folder: Path, python: str | None) -> list[App]:
    try:
        apps = discover(list(names.values()), folder, python)
    except InvalidError as error:
        apps = [App(error=str(error))] * len(names)
    imported = []
    for (index, name), app in zip(names.items(), apps, strict=True):
        source.depends_on.append(folder.joinpath(*name.split("."), "schedules.py"))
        if app.error:
            cause = " ".join(app.error.split())
            source.complain(("apps", index), f"The app {name} cannot be imported. {cause}")
        else:
            imported.append(app)
    return imported


def _home(function: Function, apps: list[App], importer: App) -> App:
    """One app may import another's schedules before that one's turn comes."""
    homes = (app for app in apps if function.reference.startswith(f"{app.module}."))
    return next(homes, importer)


def _keywords_source(settings: Source, function: Function) -> Source:
    """The decorator's keywords over the defaults, as if a document held them."""
    defaults: dict[str, Any] = settings.data.get("defaults") or {}
    keywords = {
        re.sub(r"_([a-z])", lambda found: found[1].upper(), key): value
        for key, value in function.keywords.items()
    }
    for key, value in keywords.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            keywords[key] = defaults[key] | value
    described = {"description": function.summary} if function.summary else {}
    return Source(defaults | described | keywords, Path(function.file), function.line)


def _schedule(source: Source, project: str, spec: FunctionSpec) -> Schedule:
    keywords = source.convert(_Keywords)
    name = keywords.name or spec.function.rpartition(".")[2]
    check_name(project)
    check_name(name)
    schedule = Schedule(
        name=f"{project}/{name}",
        cron=keywords.cron,
        task=task_of("function", replace(spec, enter_folder=keywords.working_dir is None)),
        **policy_fields(source, keywords, ()),
    )
    report_policy_faults(source, schedule, ())
    return schedule
