"""An integration: a file that gives a name and policies to the routes in its folder."""

import re
from dataclasses import dataclass, replace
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


@dataclass(frozen=True, eq=False)
class Integration:
    name: str
    policies: dict[str, Any]  # keywords for `Schedule`
    parts: list[Source]  # its lists of routes


class _Folder(NamedTuple):
    """The files that may hold each, judged by a quick look that spares parsing the rest."""

    integrations: frozenset[Path]
    routes: frozenset[Path]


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
    if not routes.file.is_file():  # standard input
        return Integration(f"{kinds.DEFAULT_PROJECT}/routes", {}, [routes])
    folder = _folder_of(routes)
    if found := routes.once(_of_the_file, routes.file):
        return found
    if not (found := routes.once(_of_the_folder, folder)):
        return routes.once(_implied_by, routes.file)
    if routes.file in folder.routes:
        return found
    # The folder's listing leaves out a file that is hidden, or not named like YAML.
    return replace(found, parts=found.parts + _lists_among(_sources_in(routes.file)))


def _of_the_file(file: Path) -> Integration | None:
    sources = _sources_in(file)
    found = list(filter(_is_integration, sources))
    return _declared(found, sources) if found else None


def _implied_by(file: Path) -> Integration:
    name = name_from(file.stem.removesuffix(".camel"))
    return Integration(f"{kinds.DEFAULT_PROJECT}/{name}", {}, _lists_among(_sources_in(file)))


def _of_the_folder(folder: _Folder) -> Integration | None:
    found = [s for file in sorted(folder.integrations) for s in _integrations_for_the_folder(file)]
    if not found:
        return None
    sources = [s for file in sorted(folder.routes) for s in _routes_for_the_folder(file)]
    return _declared(found, sources)


def _declared(found: list[Source], sources: list[Source]) -> Integration:
    if len(found) > 1:
        places = " and ".join(f"{source.file}:{source.line}" for source in found[:2])
        raise InvalidError(f"These routes have two integrations, {places}. Give each a folder.")
    integration = _read_integration(found[0])
    if found[0].problems:
        raise InvalidError(f"The integration of these routes is not valid: {found[0].problems[0]}")
    return replace(integration, parts=_lists_among(sources))


def _folder_of(source: Source) -> _Folder:
    source.depends_on.append(source.file.parent)
    return source.once(_look_at, source.file.parent)


def _look_at(path: Path) -> _Folder:
    integrations, routes = set(), set()
    for file in files_in(path):
        try:
            content = read_bytes(file)
        except InvalidError:
            content = b""
        if file.stem == "integration" or _KIND.search(content):
            integrations.add(file)
        if _ROUTE.search(content):
            routes.add(file)
    return _Folder(frozenset(integrations), frozenset(routes))


def _lists_among(sources: list[Source]) -> list[Source]:
    return [source for source in sources if isinstance(source.data, list)]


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
    return [] if _lists_among(sources) else list(filter(_is_integration, sources))


def _routes_for_the_folder(file: Path) -> list[Source]:
    sources = _whole(file)
    return [] if any(map(_is_integration, sources)) else sources
