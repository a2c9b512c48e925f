"""What a service and systemd say to each other. Outside a service, all of it does nothing."""

import os
import socket
from pathlib import Path

from shiftbell.private_files import read_credential
from shiftbell.times import Millis

# For the two messages that are never repeated. The others are dropped if the manager is busy.
_PATIENCE_SECONDS = 30


class Notifier:
    """Speaks the protocol of sd_notify(3)."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._status = ""
        self.watchdog_period = _watchdog_period()
        """How often to call `watchdog`, or None when systemd is not watching."""

    def ready(self) -> None:
        self._send("READY=1", _PATIENCE_SECONDS)

    def status(self, text: str) -> None:
        """Set the line that `systemctl status` shows."""
        line = " ".join(text.split())  # a line break would begin another message
        if line != self._status and self._send(f"STATUS={line}"):
            self._status = line

    def watchdog(self) -> None:
        self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1", _PATIENCE_SECONDS)

    def _send(self, message: str, patience: float = 0) -> bool:
        if not self._address:
            return False
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(patience)
                channel.connect(self._address)
                channel.send(message.encode(errors="replace"))
        except OSError:
            return False  # a manager that is restarting must not end the service
        return True


def _watchdog_period() -> Millis | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    own_pid = str(os.getpid())
    if not microseconds.isdecimal() or os.environ.get("WATCHDOG_PID", own_pid) != own_pid:
        return None
    return max(1, int(microseconds) // 1000 // 3)  # so that one lost message does no harm


def credential(name: str) -> str | None:
    """The text of a credential that the unit loads, such as `token`."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if not folder or not (path := Path(folder, name)).exists():
        return None
    return read_credential(path) or None


def is_journal(descriptor: int) -> bool:
    """Whether output goes to the journal, which adds times itself and reads `<3>` as a priority."""
    stream = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
