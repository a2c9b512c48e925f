"""Where things are kept when no option says."""

import os
from pathlib import Path


def default_state_dir(service: str) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "shiftbell", service)


def login_file() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(home, "shiftbell", "login.json")
