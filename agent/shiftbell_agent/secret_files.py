"""Secrets on the host: a file for each value, named by its stamp, that only the agent can read."""

from collections.abc import Collection, Mapping
from pathlib import Path

from shiftbell.private_files import write_private


class SecretFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self) -> dict[str, str]:
        files = self._folder.glob("*.secret")
        return {path.stem: path.read_bytes().decode(errors="replace") for path in files}

    def add(self, secrets: Mapping[str, str]) -> None:
        for stamp, value in secrets.items():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(self._folder / f"{stamp}.secret", value.encode())

    def keep_only(self, stamps: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.stem not in stamps:
                path.unlink()
