"""Which environments there are."""

from sqlalchemy import select

from shiftbell.errors import NotFoundError
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import environments

FIRST_ENVIRONMENTS = ("devtest", "production")


def environment_names(tx: Tx) -> list[str]:
    return list(tx.execute(select(environments.c.name).order_by(environments.c.name)).scalars())


def environments_in(tx: Tx, env: str | None) -> list[str]:
    """The one that is named, or else all of them."""
    return [env] if env else environment_names(tx)


class Environments:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._known: list[str] = []  # none is ever removed

    async def require(self, env: str) -> None:
        if env not in self._known:
            self._known = await self._hub.db.read(environment_names)
        if env not in self._known:
            raise NotFoundError(
                f"There is no environment {env!r}. There are: {', '.join(self._known)}."
            )
