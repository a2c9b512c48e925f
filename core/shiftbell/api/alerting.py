"""Where alerts go. Their URLs are secrets, and never come back."""

from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from shiftbell.api.access import Name
from shiftbell.api.base import Call, Route
from shiftbell.times import DAY, SECOND


class Alert(Struct):
    name: str
    env: str | None  # none for all of them
    service: str
    delivered: int
    waiting: int
    failed_attempts: int
    last_delivery: datetime | None
    failing: bool


class AddAlert(Call[Alert]):
    """Send alerts to an Apprise URL. Adding a name again changes its URL and environment."""

    route: ClassVar = Route("POST", "alerts/add", "admin")
    name: Name
    url: Annotated[str, Meta(max_length=4096)]
    env: str | None = None


class ListAlerts(Call[list[Alert]]):
    """Where alerts go, and how delivery is doing."""

    route: ClassVar = Route("GET", "alerts", "admin")
    env: str | None = None


class TryAlert(Call[None]):
    """Send a test message now. It is an error if the service does not take it."""

    route: ClassVar = Route("POST", "alerts/test", "admin")
    name: Name


class RemoveAlert(Call[Alert]):
    """Stop sending alerts to a name, and drop those that wait for it."""

    route: ClassVar = Route("POST", "alerts/remove", "admin")
    name: Name


class SetGrace(Call[None]):
    """Set how many milliseconds an agent may be out of touch before that is an alert."""

    route: ClassVar = Route("POST", "alerts/grace", "admin")
    agent: Name
    env: str
    grace: Annotated[int, Meta(ge=10 * SECOND, le=3650 * DAY)]
