"""More hubs, in this process, on one PostgreSQL database."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

from shiftbell_hub.server import serving


def another_hub(hub, clock=None):
    """Use as `async with another_hub(hub) as other`."""
    folder = Path(tempfile.mkdtemp(dir=hub.state_dir.parent))
    shutil.copy(hub.state_dir / "hub.key", folder)
    return serving(dataclasses.replace(hub.options, state_dir=folder), clock or hub.clock)
