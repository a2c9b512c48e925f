"""How an agent is set up."""

import resource
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shiftbell.errors import InvalidError
from shiftbell_agent.store import DEFAULT_MAX_DISK

MAX_SLOTS = 4096
_DESCRIPTORS_KEPT_BACK = 96  # for the store, the hub, the standby and webhooks


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    state_dir: Path
    name: str = field(default_factory=socket.gethostname)
    schedules: tuple[Path, ...] = ()  # the host's own
    variables: Mapping[str, str] = field(default_factory=dict)  # for those
    hub: str | None = None
    token: str | None = field(default=None, repr=False)
    labels: dict[str, str] = field(default_factory=dict)
    peer_listen: tuple[str, int] | None = None
    peer_advertise: tuple[str, int] | None = None
    slots: int | None = None
    allow_commands: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()
    allow_dirs: tuple[str, ...] = ()
    max_disk: int = DEFAULT_MAX_DISK
    output: int = 1  # the file descriptor to print on
    json: bool = False
    once: bool = False  # the caller starts the runs, and the stored schedules are left alone

    def __post_init__(self) -> None:
        if not (self.name.strip() and self.name.isprintable()):
            raise InvalidError(
                f"{self.name!a} cannot be an agent's name. Give another with --name."
            )


def usable_slots(wanted: int | None) -> int:
    """Each command holds two pipes, so the limit on open files is a limit on commands too."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(wanted or MAX_SLOTS, (open_files - _DESCRIPTORS_KEPT_BACK) // 2))
