"""What Linux says about processes that are not, or are no longer, the agent's children."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class ProcessInfo(NamedTuple):
    pid: int
    group: int
    started: int  # clock ticks since boot, which tell a reused ID from its first owner


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def living_process(pid: int) -> ProcessInfo | None:
    try:
        # The name comes before these fields, and may hold spaces and brackets.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    if not fields or fields[0] in b"ZX":
        return None
    return ProcessInfo(pid, int(fields[2]), int(fields[19]))


def living_processes() -> Iterator[ProcessInfo]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
    return filter(None, map(living_process, pids))


def signal_group(group: int, number: int) -> bool:
    """Whether anything was there to receive it."""
    try:
        os.killpg(group, number)
    except ProcessLookupError, PermissionError:
        return False
    return True


def group_lives(group: int) -> bool:
    # A signal also reaches zombies, which nobody may ever reap in a container.
    return signal_group(group, 0) and any(each.group == group for each in living_processes())


def leaders_by_variable(name: str) -> dict[str, ProcessInfo]:
    """For each value of this environment variable, the oldest group leader that has it."""
    found: dict[str, ProcessInfo] = {}
    prefix = f"{name}=".encode()
    for process in sorted(living_processes(), key=lambda each: each.started):
        if process.pid == process.group:
            with suppress(OSError):
                for variable in Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0"):
                    if variable.startswith(prefix):
                        found.setdefault(os.fsdecode(variable[len(prefix) :]), process)
    return found


def is_spared_when_memory_runs_out() -> bool:
    return int(Path("/proc/self/oom_score_adj").read_text()) < 0


def stop_sparing(pid: int) -> None:
    """A job inherits the agent's protection, and would otherwise be killed no sooner than it."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("0")
