"""Who changed what."""

from shiftbell_hub.environments import environment_names
from shiftbell_hub.history import add_event
from shiftbell_hub.tokens import Caller
from shiftbell_hub.transaction import Tx


def audit(tx: Tx, caller: Caller, env: str | None, deed: str) -> None:
    """A change with no environment is noted in each of them."""
    for name in [env] if env else environment_names(tx):
        add_event(tx, name, "audit", f"{caller.name} {deed}.", body={"by": caller.name})
