"""The typed async client of a Shiftbell hub."""

from typing import TYPE_CHECKING

__all__ = ["HubClient"]

if TYPE_CHECKING:
    from shiftbell_hubclient.client import HubClient
else:

    def __getattr__(name):
        """An agent needs only its link, and so is spared the types of every request."""
        if name != "HubClient":
            raise AttributeError(name)
        from shiftbell_hubclient.client import HubClient

        return HubClient
