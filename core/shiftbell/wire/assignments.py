"""What an agent is given to run. It says what it holds, and is sent only the difference."""

from msgspec import Struct

from shiftbell.schedule import Schedule
from shiftbell.times import Millis


class Assignment(Struct, frozen=True, omit_defaults=True):
    """A deployed version, with what its `{{names}}` stand for in one environment."""

    schedule: Schedule
    variables: dict[str, str] = {}
    secrets: dict[str, str] = {}  # name to stamp; a stamp stands for one value, and tells nothing
    paused_until: Millis | None = None


class Holding(Struct, tag="holding"):
    """Sent on connecting: the digest of each assignment, by schedule."""

    digests: dict[str, str]


class Assign(Struct, tag="assign", omit_defaults=True):
    """The answer to `Holding`, and each later change. It applies when its last part has come."""

    changed: list[tuple[str, Assignment]] = []  # each with its digest
    secrets: dict[str, str] = {}  # stamp to value, for these assignments alone
    removed: list[str] = []
    more: bool = False


TO_HUB = (Holding,)
TO_AGENT = (Assign,)
