"""The host's veto over what a hub may have it run."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import Struct

from shiftbell.schedule import Schedule
from shiftbell_agent.diagnosis import find_on_path

_TASK_WORDS = ("shiftbell:route", "shiftbell:pipeline")


class Veto(Struct, frozen=True):
    """With no commands listed, everything is allowed.

    Variables and the working directory are refused unless listed as well. Too many of them make
    a harmless program load other code for a list of bad ones to be trusted.
    """

    commands: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # names, or patterns such as PLANT_*
    directories: tuple[str, ...] = ()

    def refusal(self, schedule: Schedule, run_variables: Iterable[str] = ()) -> str | None:
        if not self.commands:
            return None
        try:
            return self._objection(schedule, run_variables)
        except ValueError as error:  # a NUL in a path, or a task in a newer hub's words
            return f"this host cannot tell what would run ({error})"

    def missing_commands(self) -> list[str]:
        """Those that are listed but are no program here, which is most likely a slip."""
        programs = (command for command in self.commands if command not in _TASK_WORDS)
        return [x for x in programs if not os.path.isfile(_located(x, None, None) or "")]

    def _objection(self, schedule: Schedule, run_variables: Iterable[str]) -> str | None:
        for name in [*schedule.env, *(x for x in run_variables if not x.startswith("SHIFTBELL_"))]:
            if "=" in name or not any(fnmatchcase(name, allowed) for allowed in self.variables):
                return f"this host does not allow the variable {name} (see --allow-env)"
        task = schedule.task
        if (
            task
            and task.kind != "function"
            and (word := f"shiftbell:{task.kind}") not in self.commands
        ):
            return f"this host does not allow {task.kind}s (see --allow-command {word})"
        starts = starts_of_schedule(schedule)
        directories = set(map(os.path.realpath, self.directories))
        for directory in [schedule.working_dir, *(directory for _, directory in starts)]:
            if directory and os.path.realpath(directory) not in directories:
                return f"this host does not allow the workingDir {directory} (see --allow-dir)"
        allowed = {_located(command, None, None) for command in self.commands} - {None}
        for program, directory in starts:
            if _located(program, directory, schedule.env.get("PATH")) not in allowed:
                return f"this host does not allow the command {program} (see --allow-command)"
        return None


def starts_of_schedule(schedule: Schedule) -> list[tuple[str, str | None]]:
    """Each program that the schedule can start, and where."""
    base = schedule.working_dir
    if schedule.task is None:
        return [(schedule.command, base)]
    from shiftbell_agent.tasks.launch import starts_of

    return [
        (program, os.path.join(base or "", directory) if directory else base)
        for program, directory in starts_of(schedule.task)
    ]


def _located(program: str, cwd: str | None, path: str | None) -> str | None:
    """The file that would run. Its own name stays, as one binary may go by many (BusyBox)."""
    file = os.path.join(cwd or "", program) if "/" in program else find_on_path(program, path, cwd)
    if file is None:
        return None
    folder, name = os.path.split(file)
    return os.path.join(os.path.realpath(folder), name)
