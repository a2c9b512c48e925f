"""Camel routes. Each one that starts from a timer or a cron becomes a schedule."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from shiftbell.cron.ticks import cron_trigger, period_trigger
from shiftbell.documents.source import KeyPath, Place, Source
from shiftbell.errors import InvalidError
from shiftbell.forms.camel import Endpoint, endpoint_of, fields_of, outside, text_of
from shiftbell.forms.common import name_from, reporting, task_of
from shiftbell.forms.integration import Integration, integration_of
from shiftbell.forms.route_spec import Direct, Route, RouteSpec
from shiftbell.forms.steps import read_step
from shiftbell.schedule import Schedule
from shiftbell.times import SECOND
from shiftbell.variables import names_in_text
from shiftbell.wording import quoted


class _Entry(NamedTuple):
    source: Source
    at: KeyPath
    route: Route
    description: str
    direct_name: str | None
    trigger: dict[str, Any]  # keywords for `Schedule`; none for a direct route
    calls: list[tuple[KeyPath, str]]


class _Overview(NamedTuple):
    """What each list of routes must know of its whole integration."""

    direct: dict[str, Route]
    repeated: list[_Entry]  # direct routes whose name is taken
    ids: Counter[str]  # of the routes with a timer or a cron
    first: Place | None  # the list that has the first route
    alone: bool  # whether it makes just one schedule


def route_schedules(source: Source) -> list[Schedule]:
    entries = list(_entries(source))
    if not source.data:
        source.complain((), "The list has no routes.")
    if source.problems:
        return []
    integration = integration_of(source)
    overview = source.once(_overview_of, integration)
    _check_names(source, entries, overview)
    starts = [entry for entry in entries if entry.trigger]
    # With no timer or cron, the first route is what runs when the schedule is asked to.
    if not overview.ids and overview.first == _place_of(source):
        starts = entries[:1]
    return [_schedule(entry, integration, overview) for entry in starts]


def _overview_of(integration: Integration) -> _Overview:
    parts = sorted(integration.parts, key=_place_of)
    entries = [entry for part in parts for entry in _entries(part)]
    if broken := [problem for part in parts for problem in part.problems]:
        raise InvalidError(f"Another part of this integration is not valid: {broken[0]}")
    direct: dict[str, Route] = {}
    repeated = []
    for entry in entries:
        if entry.direct_name in direct:
            repeated.append(entry)
        elif entry.direct_name is not None:
            direct[entry.direct_name] = entry.route
    ids = Counter(entry.route.id for entry in entries if entry.trigger)
    first = _place_of(entries[0].source) if entries else None
    return _Overview(direct, repeated, ids, first, alone=ids.total() <= 1)


def _place_of(source: Source) -> Place:
    return Place(source.file, source.line)


def _schedule(entry: _Entry, integration: Integration, overview: _Overview) -> Schedule:
    fields = integration.policies | entry.trigger
    fields["description"] = entry.description or fields.get("description", "")
    suffix = "" if overview.alone else f"-{name_from(entry.route.id)}"
    task = task_of("route", RouteSpec(entry.route, overview.direct))
    return Schedule(name=integration.name + suffix, task=task, **fields)


def _check_names(source: Source, entries: list[_Entry], overview: _Overview) -> None:
    for entry in overview.repeated:
        path = entry.at if _place_of(entry.source) == _place_of(source) else ()
        source.complain(path, f"Two routes start from direct:{entry.direct_name}. Rename one.")
    for entry in entries:
        if entry.trigger and overview.ids[entry.route.id] > 1:  # each id names a schedule
            message = f"Several routes go by {quoted(entry.route.id)}. Give each its own id."
            source.complain(entry.at, message)
        for path, name in entry.calls:
            if name not in overview.direct and not names_in_text(name):
                source.note(path, f"No route starts from direct:{name}, so this step will fail.")


def _entries(source: Source) -> Iterator[_Entry]:
    for index, node in enumerate(source.data):
        with reporting(source, (index,)):
            if not isinstance(node, dict) or len(node) != 1:
                raise InvalidError("Each item is `- route:`, with `from:` indented beneath it.")
            [(key, settings)] = node.items()
            if key == "from":
                yield _entry(source, (index,), node)
            elif key == "route":
                yield _entry(source, (index, key), fields_of(settings, key, "from", "steps"))
            else:
                raise outside("item", key, ("route", "from"))


def _entry(source: Source, at: KeyPath, fields: dict[str, Any]) -> _Entry:
    start = fields_of(fields.get("from"), "from", "uri", "parameters", "steps", short="uri")
    if "steps" in start and "steps" in fields:
        raise InvalidError("Give the steps once, under from.")
    name, is_direct = "", False
    trigger: dict[str, Any] = {}
    with reporting(source, (*at, "from", "uri")):
        endpoint = endpoint_of(start)
        name, trigger = _start(endpoint)
        is_direct = endpoint.scheme == "direct"

    steps_at = (*at, "steps") if "steps" in fields else (*at, "from", "steps")
    nodes = fields.get("steps") or start.get("steps")
    if not nodes or not isinstance(nodes, list):
        raise InvalidError("A route needs a list of steps under from.")
    steps, calls = [], []
    for index, node in enumerate(nodes):
        with reporting(source, (*steps_at, index)):
            steps.append(step := read_step(node))
            if isinstance(step, Direct):
                calls.append(((*steps_at, index), step.name))
    route = Route(text_of(fields, "id") if fields.get("id") else name, steps)
    description = text_of(fields, "description") if fields.get("description") else ""
    return _Entry(source, at, route, description, name if is_direct else None, trigger, calls)


def _start(endpoint: Endpoint) -> tuple[str, dict[str, Any]]:
    """The endpoint's name, and its trigger."""
    match endpoint.scheme:
        case "timer":
            return endpoint.name("timerName"), _timer(endpoint)
        case "quartz":
            return endpoint.name("triggerName").rpartition("/")[2], _quartz(endpoint)
        case "direct":
            endpoint.allow("name")
            if names_in_text(endpoint.name("name")):
                raise InvalidError("The name of a direct route cannot come from a variable.")
            return endpoint.name("name"), {}
    raise outside("start", endpoint.scheme or endpoint.path, ("timer", "quartz", "direct"))


def _timer(endpoint: Endpoint) -> dict[str, Any]:
    endpoint.allow("timerName", "period", "delay", "repeatCount")
    delay, counts = endpoint.span("delay"), endpoint.numbers("repeatCount") or [0]
    if len(counts) > 1:
        raise InvalidError("repeatCount is one number, with no commas.")
    trigger = {"delay": SECOND if delay is None else delay, "repeat_count": counts[0] or None}
    if names_in_text(text := endpoint.get("period") or ""):
        return trigger | {"cron": f"@every {text}ms" if text.endswith("}}") else f"@every {text}"}
    period = endpoint.span("period")
    if period == 0:  # Camel fires such a timer once
        trigger["repeat_count"] = 1
    period_trigger(period or SECOND)
    return trigger | {"every": period or SECOND}


def _quartz(endpoint: Endpoint) -> dict[str, Any]:
    endpoint.allow("triggerName", "groupName", "cron", "trigger.timeZone")
    cron = (endpoint.get("cron") or "").replace("+", " ").strip()
    zone = endpoint.get("trigger.timeZone")
    if not names_in_text(cron):
        if len(cron.split()) not in (6, 7):
            raise InvalidError(
                "quartz: needs a cron of six fields, seconds first, such as 0 0 2 * * ?"
                + (f", not {quoted(cron)}." if cron else ".")
            )
        cron_trigger(cron, zone if zone and not names_in_text(zone) else "UTC")
    return {"cron": cron, "timezone": zone} if zone else {"cron": cron}
