"""What cron takes from its host, and a document has to say."""

import os
import pwd
from pathlib import Path

from shiftbell.cron.zones import zone_named
from shiftbell.errors import InvalidError


def host_zone(localtime: Path = Path("/etc/localtime")) -> str:
    if "TZ" not in os.environ and not localtime.exists():
        return "UTC"
    setting = os.environ.get("TZ", "").removeprefix(":") or str(localtime)
    if setting.startswith("/") and os.path.islink(setting):
        setting = os.readlink(setting)
    name = setting.rpartition("zoneinfo/")[2]
    try:
        zone_named(name)
    except InvalidError:
        raise InvalidError(
            f"Cron uses the host's time zone, and {setting} does not give its name. "
            "Pass it with --timezone, such as --timezone Europe/Helsinki."
        ) from None
    return "UTC" if name == "Etc/UTC" else name


def home_of(user: str | None) -> str | None:
    """The user's home folder, or the caller's, if this host has it."""
    try:
        home = (pwd.getpwnam(user) if user else pwd.getpwuid(os.getuid())).pw_dir
    except KeyError:
        return None
    return home if os.path.isdir(home) else None
