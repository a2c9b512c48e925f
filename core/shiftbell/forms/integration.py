"""An integration: a file that gives a name and policies to the routes in its folder."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from shiftbell.documents import files_in, kinds
from shiftbell.documents.reading import read_bytes, read_sources
from shiftbell.documents.source import Problem, Section, Source
from shiftbell.documents.translating import full_name, policy_fields
from shiftbell.errors import InvalidError
from shiftbell.forms.common import name_from, report_policy_faults
from shiftbell.schedule import Schedule

_KIND = re.compile(rb"""kind["']?\s*:\s*["']?integration\b""", re.IGNORECASE)
_ROUTE = re.compile(rb"""\bfrom["']?\s*:""")


class IntegrationPolicies(kinds.Policies, kw_only=True):
    singleton: bool = False  # as in Weik.io, each agent runs an integration unless it says so


class IntegrationDocument(Section, tag_field="kind", tag="integration"):
    api_version: kinds.ApiVersion
    metadata: kinds.Metadata
    spec: IntegrationPolicies | None = None


class Integration(NamedTuple):
    name: str
    policies: dict[str, Any]  # keywords for `Schedule`
    others: list[Source]  # its other lists of routes


class _Folder(NamedTuple):
    """The files that may hold each, judged by a quick look that spares parsing the rest."""

    integrations: list[Path]
    routes: list[Path]


def check_integration(source: Source) -> None:
    _read_integration(source)
    if source.file.is_file() and not _folder_of(source).routes:
        source.complain((), "This integration has no routes. Put a YAML file of them beside it.")


def _read_integration(source: Source) -> Integration:
    document = source.convert(IntegrationDocument)
    name = full_name(source, document.metadata)
    policies = policy_fields(source, document.spec or IntegrationPolicies(), ("spec",))
    if policies["dispatch"] == "queue" and "singleton" not in source.data["spec"]:
        policies["singleton"] = True
    report_policy_faults(source, Schedule(name=name, command="routes", **policies), ("spec",))
    return Integration(name, policies, [])


def integration_of(routes: Source) -> Integration:
    """The one in the same file, else the one in the folder, else the file on its own."""
    if routes.file.is_file():
        own = [s for s in _sources_in(routes.file) if s.line != routes.line]
        folder = _folder_of(routes)
    else:  # standard input
        own, folder = [], _Folder([], [])
    found = [source for source in own if _is_integration(source)]
    if not found:
        found = _gather(_integrations_for_the_folder, folder.integrations, routes)
        if found:
            own += _gather(_routes_for_the_folder, folder.routes, routes)
    others = [source for source in own if isinstance(source.data, list)]
    if not found:
        stem = routes.file.stem.removesuffix(".camel") if routes.file.is_file() else "routes"
        return Integration(f"{kinds.DEFAULT_PROJECT}/{name_from(stem)}", {}, others)
    if len(found) > 1:
        places = " and ".join(f"{source.file}:{source.line}" for source in found[:2])
        raise InvalidError(f"These routes have two integrations, {places}. Give each a folder.")
    integration = _read_integration(found[0])
    if found[0].problems:
        raise InvalidError(f"The integration of these routes is not valid: {found[0].problems[0]}")
    return integration._replace(others=others)


def _folder_of(source: Source) -> _Folder:
    path = source.file.parent
    if path not in source.survey:
        source.survey[path] = _look_at(path)
    folder: _Folder = source.survey[path]
    source.depends_on.append(path)
    return folder


def _look_at(path: Path) -> _Folder:
    folder = _Folder([], [])
    for file in files_in(path):
        try:
            content = read_bytes(file)
        except InvalidError:
            content = b""
        if file.stem == "integration" or _KIND.search(content):
            folder.integrations.append(file)
        if _ROUTE.search(content):
            folder.routes.append(file)
    return folder


def _gather(read: Callable[[Path], list[Source]], files: list[Path], own: Source) -> list[Source]:
    return [source for file in files if file != own.file for source in read(file)]


def _is_integration(source: Source) -> bool:
    return isinstance(source.data, dict) and str(source.data.get("kind")).lower() == "integration"


def _sources_in(file: Path) -> list[Source]:
    return [source for source in read_sources(file) if isinstance(source, Source)]


def _whole(file: Path) -> list[Source]:
    # Going on without a broken part would rename the schedules, and their ticks could run again.
    parts = list(read_sources(file)) or [Problem(file, 0, "It is empty.")]
    for part in parts:
        if isinstance(part, Problem):
            raise InvalidError(f"A part of this integration cannot be read: {part}")
    return [part for part in parts if isinstance(part, Source)]


def _integrations_for_the_folder(file: Path) -> list[Source]:
    sources = _whole(file)
    has_own_routes = any(isinstance(source.data, list) for source in sources)
    return [] if has_own_routes else list(filter(_is_integration, sources))


def _routes_for_the_folder(file: Path) -> list[Source]:
    sources = _whole(file)
    return [] if any(map(_is_integration, sources)) else sources
