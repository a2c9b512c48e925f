"""The state folder's small files: the lock and the agent's key."""

import fcntl
import os
from pathlib import Path

from shiftbell.errors import ConflictError
from shiftbell.private_files import write_private

KEY_BYTES = 32


class FolderLock:
    """Keeps a second agent out. The system releases it when its holder dies."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Written in place, which needs no room on a full disk.
            os.pwrite(self._file, b"%-10d\n" % os.getpid(), 0)
        except OSError as error:
            os.close(self._file)
            if not isinstance(error, BlockingIOError):
                raise
            raise ConflictError(
                f"Another agent, process {holder_of(folder)}, is using {folder}. "
                "Stop it, or give this one its own --state-dir."
            ) from None

    def release(self) -> None:
        os.pwrite(self._file, b"%-10d\n" % 0, 0)
        os.close(self._file)


def holder_of(folder: Path) -> int | None:
    """The process that took the lock last, unless it has let go. It may have died since."""
    try:
        return int((folder / "lock").read_bytes()) or None
    except OSError, ValueError:
        return None


def agent_key(folder: Path, copy: bytes | None) -> bytes:
    """The secret behind the agent's identity. The database has a copy, so that either may be lost:
    under a new identity, the agent would send its whole history again."""
    path = folder / "identity.key"
    if not path.exists() or path.stat().st_size != KEY_BYTES:
        write_private(path, copy or os.urandom(KEY_BYTES))
    return path.read_bytes()
