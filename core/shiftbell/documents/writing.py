"""A `Schedule` as a document again, for people to read and compare."""

from collections.abc import Container
from typing import Any

import msgspec
import yaml

from shiftbell.documents import kinds
from shiftbell.schedule import Schedule
from shiftbell.units import format_duration

_DEFAULTS = Schedule(name="")
_KEYS = {
    **{name: name for name in ("description", "cron", "every", "timezone", "after", "webhook")},
    "delay": "delay",
    "repeat_count": "repeatCount",
    **{name: name for name in ("command", "args", "stdin", "task")},
    **kinds.SAME_IN_A_SCHEDULE,
    **kinds.DURATIONS,
    "retry_delays": "retryDelays",
}


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else None
        if any(mark in text for mark in "\x85\u2028\u2029") or text.startswith(("<<", "\t")):
            style = '"'  # only escapes carry these through a parser unchanged
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(schedule: Schedule, *, always: Container[str] = ()) -> str:
    """The keys that differ from their defaults. A schedule with a command loads back as it was."""
    project, _, name = schedule.name.partition("/")
    document = {
        "apiVersion": kinds.API_VERSION,
        "kind": "schedule",
        "metadata": {"name": name, "project": project},
        "spec": {
            key: _plain(field, value)
            for field, key in _KEYS.items()
            if (value := getattr(schedule, field)) != getattr(_DEFAULTS, field) or key in always
        },
    }
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def _plain(field: str, value: Any) -> Any:
    if field in ("every", "delay", *kinds.DURATIONS):
        return format_duration(value)
    if field == "retry_delays":
        return [format_duration(delay) for delay in value]
    if field == "after":
        outcomes = {"outcome": list(value.outcomes)} if value.outcomes else {}
        return {"schedule": value.schedule, **outcomes}
    # Sorted, so that the order of a mapping's keys never shows as a difference.
    return msgspec.to_builtins(value, order="deterministic")
