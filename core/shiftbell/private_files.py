"""Files that only their owner may read."""

import os
from pathlib import Path


def write_private(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace the file in one durable step, so that a power cut leaves the old or the new."""
    # Not tempfile, whose imports would cost every agent half a megabyte.
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), mode)
        replace_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def replace_durably(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_credential(path: Path) -> str:
    """A token or the like, without the BOM and line break that an editor may have added."""
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()
