"""Who changed what."""

from shiftbell_hub.environments import environments_in
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.store.transaction import Tx


def audit(
    tx: Tx, actor: str, env: str | None, deed: str, about: dict[str, str] | None = None
) -> None:
    """A change with no environment is noted in each of them."""
    for name in environments_in(tx, env):
        add_event(tx, name, "audit", f"{actor} {deed}.", body={"by": actor, **(about or {})})
