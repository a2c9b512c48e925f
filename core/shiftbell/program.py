"""This program as its children see it, whether it is a pip install or the single file."""

import os
import sys

# What was meant for the agent alone: its credentials, and its line to systemd.
_PRIVATE_VARIABLES = frozenset(
    {
        "SHIFTBELL_TOKEN",
        "SHIFTBELL_TOKEN_FILE",
        "SHIFTBELL_DATABASE",
        "CREDENTIALS_DIRECTORY",
        "NOTIFY_SOCKET",
        "WATCHDOG_PID",
        "WATCHDOG_USEC",
        "JOURNAL_STREAM",
        "STATE_DIRECTORY",
        "CACHE_DIRECTORY",
    }
)


def binary() -> str | None:
    """The path of the single file that this process came from, or None in a pip install."""
    path: str | None = sys._xoptions.get("shiftbell_binary")
    return path


def command(*arguments: str) -> list[str]:
    """The argv of `shiftbell ARGUMENTS`, in this very version even after an upgrade."""
    # Neither form lets a job's working directory shadow our modules.
    flags = ["-IB", "-X", f"shiftbell_binary={binary()}"] if binary() else ["-P"]
    return [sys.executable, "-u", *flags, "-m", "shiftbell_cli", *arguments]


def command_environment() -> dict[str, str]:
    """The variables that a command starts from. The single file adds none of its own."""
    return {name: value for name, value in os.environ.items() if name not in _PRIVATE_VARIABLES}
