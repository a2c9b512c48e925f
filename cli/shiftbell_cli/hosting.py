"""What `hub` and `dev` need before they can serve."""

import logging
import sys
import time
from importlib.util import find_spec

from shiftbell.errors import ShiftbellError
from shiftbell.systemd import is_journal

_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}


def require_hub() -> None:
    if find_spec("shiftbell_hub") is None:
        raise ShiftbellError(
            "This one-file build holds the agent and the CLI, but not the hub. On the hub's host, "
            "run `pip install .` in a clone of Shiftbell, with Python 3.14."
        )


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        priority = f"<{_PRIORITIES.get(record.levelno, 3)}>"
        return priority + super().format(record).replace("\n", f"\n{priority}")


def log_to_stderr() -> None:
    stamped = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    stamped.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(_JournalFormatter() if is_journal(sys.stderr.fileno()) else stamped)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("shiftbell_hub").setLevel(logging.INFO)
