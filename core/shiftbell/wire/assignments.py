"""What an agent is given to run. It says what it holds, and is sent only the difference."""

from typing import Annotated

from msgspec import Meta, Struct

from shiftbell.ledger import Ledger
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.wire.session import Message, Word

# Stands for one value of a secret and tells nothing of it. It names a file on the agent.
type Stamp = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Assignment(Struct, frozen=True, omit_defaults=True):
    """A deployed version, with what its `{{names}}` stand for in one environment."""

    schedule: Schedule
    variables: dict[str, str] = {}
    secrets: dict[str, Stamp] = {}
    paused_until: Millis | None = None
    handed: Ledger | None = None  # the queue's, if it had the ticks before


class Held(Message, frozen=True):
    """Sent on connecting: the digest of each assignment, by schedule."""

    digests: dict[str, str]


class Assign(Message, frozen=True):
    """The answer to `Held`, and each later change. It applies when its last part has come."""

    changed: list[tuple[str, Assignment]] = []  # each with its digest
    secrets: dict[Stamp, str] = {}  # the values, for these assignments alone
    removed: list[str] = []
    more: bool = False
    recalled: dict[str, Millis] = {}  # the queue waits for its ledger of these, since then


class Relinquished(Message, frozen=True):
    """The answer to `recalled`: the agent will never fire these again, and got this far."""

    ledgers: dict[Word, tuple[Millis, Ledger | None]]  # the time says which recall it answers


TO_HUB = (Held, Relinquished)
TO_AGENT = (Assign,)
