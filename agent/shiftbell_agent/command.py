"""Turns a job into exactly what the operating system is asked to start."""

import os
import pwd

from msgspec import Struct

from shiftbell.errors import ShiftbellError
from shiftbell.schedule import Schedule
from shiftbell_agent.diagnosis import find_on_path

RUN_ID_VARIABLE = "SHIFTBELL_RUN_ID"


class CannotStartError(ShiftbellError):
    """The message completes "The command could not start: "."""


class Account(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]


class Command(Struct, frozen=True):
    argv: list[str]
    env: dict[bytes, bytes]
    cwd: str | None
    account: Account | None


def build_command(
    schedule: Schedule, inherited: dict[bytes, bytes], run_variables: dict[str, str]
) -> Command:
    argv = [schedule.command, *schedule.args]
    account, variables = _account_of(schedule.user) if schedule.user else (None, {})
    variables |= schedule.env | run_variables
    if schedule.task:
        from shiftbell_agent.tasks.launch import command_for

        argv, task_variables = command_for(schedule.task)
        variables |= task_variables
    # The event loop would cut the text there without a word, and run something else.
    if "\0" in "".join([*argv, *variables, *variables.values(), schedule.working_dir or ""]):
        raise CannotStartError("an argument or a variable holds a NUL character")
    env = inherited | encoded(variables)
    if "/" not in argv[0]:
        # The event loop would search too, but at the tick, and with a process for each folder.
        path = os.fsdecode(env.get(b"PATH", os.defpath))
        argv[0] = find_on_path(argv[0], path, schedule.working_dir) or argv[0]
    return Command(argv, env, schedule.working_dir, account)


def encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def _account_of(user: str) -> tuple[Account | None, dict[str, str]]:
    try:
        entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError, ValueError:
        raise CannotStartError(f"this host has no user {user!r}") from None
    variables = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    if entry.pw_uid == os.geteuid():
        return None, variables
    if os.geteuid() != 0:
        raise CannotStartError(f"only an agent that runs as root can switch to the user {user!r}")
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Account(entry.pw_uid, entry.pw_gid, groups), variables
