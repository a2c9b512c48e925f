"""What every part of a hub is handed."""

import re
import socket
import ssl
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftbell.clock import Clock
from shiftbell_hub.access.keys import Keys
from shiftbell_hub.store.bus import Bus
from shiftbell_hub.store.database import Database


@dataclass(frozen=True, kw_only=True)
class HubOptions:
    state_dir: Path
    host: str = "127.0.0.1"
    port: int = 8470
    database: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    public_url: str | None = None


@dataclass(eq=False)
class Hub:
    options: HubOptions
    clock: Clock
    bus: Bus
    db: Database
    keys: Keys
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # new at each start
    url: str = ""  # where it listens
    tls: ssl.SSLContext | None = None
    pin: str | None = None  # the fingerprint of its own certificate, when it serves that
    _parts: dict[object, Any] = field(default_factory=dict)

    @property
    def state_dir(self) -> Path:
        return self.options.state_dir

    @property
    def public_url(self) -> str:
        """Where links lead. An address that stands for every interface would lead nowhere."""
        named = re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", self.url)
        return (self.options.public_url or named).rstrip("/")

    def part[T](self, kind: Callable[[Hub], T]) -> T:
        """This hub's one instance of a class that keeps state in memory."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: T = self._parts[kind]
        return part
