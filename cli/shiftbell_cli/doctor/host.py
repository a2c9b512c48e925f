"""The clock, the disk and the service."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from shiftbell.ledger import is_clock_set
from shiftbell.times import SECOND, Millis, format_time
from shiftbell.units import format_size
from shiftbell_agent.store import DEFAULT_MAX_DISK
from shiftbell_cli.doctor.finding import Finding
from shiftbell_cli.installing.service import Service

SET_THE_CLOCK = "Point the host at a time server, and run `timedatectl set-ntp true`."
NEARLY_FULL = 16 * 2**20

_TIME_ERROR = 5  # from adjtimex(2)
_IN_MEMORY = {"tmpfs", "ramfs"}
_ON_THE_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "fuse.sshfs"}


def is_synchronised() -> bool:
    request = ctypes.create_string_buffer(512)  # a blank one only reads
    return ctypes.CDLL(None).adjtimex(request) not in (-1, _TIME_ERROR)


def check_clock(now: Millis, *, synchronised: bool) -> Finding:
    reading = f"It reads {format_time(now - now % SECOND)}"
    if not is_clock_set(now):
        return Finding("clock", "problem", f"{reading}, so it was never set.", SET_THE_CLOCK)
    if not synchronised:
        return Finding("clock", "warning", f"{reading}, and is not synchronised.", SET_THE_CLOCK)
    return Finding("clock", "ok", f"{reading}, and is synchronised.")


def nearest_existing(path: Path) -> Path:
    path = path.resolve()
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def check_disk(state_dir: Path) -> Iterator[Finding]:
    folder = nearest_existing(state_dir)
    mounts = Path("/proc/self/mounts").read_text(errors="surrogateescape")
    return judge_disk(shutil.disk_usage(folder).free, file_system_of(folder, mounts))


def file_system_of(folder: Path, mounts: str) -> str:
    kinds = {}
    for line in mounts.splitlines():
        _, point, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), point))] = kind
    return next((kinds[each] for each in (folder, *folder.parents) if each in kinds), "unknown")


def judge_disk(free: int, file_system: str) -> Iterator[Finding]:
    room, make_room = f"{format_size(free)} is free", "Free some space, or move --state-dir."
    if free < NEARLY_FULL:
        yield Finding("disk", "problem", f"Only {room}. On a full disk nothing starts.", make_room)
    elif free < DEFAULT_MAX_DISK:
        yield Finding("disk", "warning", f"Only {room}, so logs may be dropped.", make_room)
    else:
        yield Finding("disk", "ok", f"{room}.")

    move = "Put --state-dir on a local disk."
    if file_system in _IN_MEMORY:
        message = f"The state is on {file_system}: a reboot loses claims and records."
        yield Finding("disk", "warning", message, move)
    elif file_system in _ON_THE_NETWORK:
        message = f"The state is on {file_system}, so the agent would need the network to fire."
        yield Finding("disk", "problem", message, move)


def check_service(service: Service) -> Finding:
    def asked(question: str) -> bool:
        command = ["systemctl", question, service.name]
        return subprocess.run(command, capture_output=True).returncode == 0

    start = f"Run `systemctl enable --now {service.name}`"
    if not asked("is-active"):
        fix = f"{start}. `journalctl -u {service.name}` says why it stopped."
        return Finding("service", "problem", "It is not running.", fix)
    if not asked("is-enabled"):
        return Finding("service", "warning", "It will not start after a reboot.", f"{start}.")
    return Finding("service", "ok", "It is running, and starts at boot.")
