"""The jobs that some files and folders define, kept up to date as the files change."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from stat import S_ISDIR

from shiftbell.documents import Documents, Survey, files_in, files_under, load_file
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.variables import VariableError, names_in, resolve
from shiftbell_agent.job import Job

type Stamp = tuple[int, ...] | None
type Stamps = dict[Path, Stamp]


@dataclass(frozen=True, slots=True)
class _File:
    stamps: Stamps  # its own, and those of the files that it drew on
    latest: Documents
    in_force: Documents  # the last version with no problem, if there ever was one


class ScheduleFiles:
    def __init__(self, paths: Sequence[Path], variables: Mapping[str, str]) -> None:
        self.jobs: list[Job] = []
        self.problems: dict[str, str] = {}
        self.is_read = False
        self._paths = paths
        self._variables = variables
        self._files: dict[Path, _File] = {}
        self._seen: Stamps = {}

    def stamps(self) -> Stamps:
        drawn_on = (path for file in self._files.values() for path in file.latest.depends_on)
        return {path: _stamp_of(path) for path in {*self._listing(), *drawn_on}}

    def is_current(self, stamps: Stamps) -> bool:
        return stamps == self._seen

    def read(self, *, everything: bool = False) -> None:
        """Read the files that have changed. A broken one keeps its last good version."""
        # Many files may draw on one folder, which is looked at once for all of them.
        stamp_of = cache(_stamp_of)
        survey: Survey = {}
        files = {
            path: self._read_file(path, everything, stamp_of, survey) for path in self._listing()
        }
        self._seen = {path: at for file in files.values() for path, at in file.stamps.items()}
        # A folder that cannot be listed for the moment has not been emptied.
        unreadable = {path for path, file in files.items() if file.latest.problems}
        for path, file in self._files.items():
            if path not in files and unreadable.intersection(path.parents):
                files[path] = file
        self._files = files
        self._gather()
        self.is_read = True

    def check(self) -> None:
        """Raise `InvalidError` if anything is wrong."""
        if self.problems:
            raise InvalidError("\n".join(self.problems.values()))

    def warnings(self) -> list[str]:
        """Of given values that no schedule names, as a default would hide such a slip."""
        unused = dict(self._variables)
        for file in self._files.values():
            for schedule in file.in_force.schedules if unused else ():
                project = schedule.name.partition("/")[0]
                for name in names_in(schedule):
                    unused.pop(name, None)
                    unused.pop(f"{project}/{name}", None)
        return [f"--set {name} has no effect: no schedule here uses it." for name in unused]

    def _listing(self) -> Iterable[Path]:
        files = (file for path in self._paths for file in files_under(path))
        return {os.path.abspath(file): file for file in files}.values()

    def _read_file(
        self, path: Path, even_if_unchanged: bool, stamp_of: Callable[[Path], Stamp], survey: Survey
    ) -> _File:
        def stamps_of(paths: Iterable[Path]) -> Stamps:
            return {path: stamp_of(path) for path in paths}

        known = self._files.get(path)
        if known and not even_if_unchanged and stamps_of(known.stamps) == known.stamps:
            return known
        stamps = stamps_of([path])  # taken first, so that a write meanwhile shows next time
        latest = load_file(path, survey)
        keeps_the_old = known and latest.problems and not known.in_force.problems
        in_force = known.in_force if known and keeps_the_old else latest
        return _File(stamps_of(latest.depends_on) | stamps, latest, in_force)

    def _gather(self) -> None:
        jobs: dict[str, Job] = {}
        problems: dict[str, str] = {}
        with_values = [file.in_force for file in self._files.values() if file.in_force.variables]
        for path, file in self._files.items():
            if file.latest.problems:
                lines = [str(problem) for problem in file.latest.problems]
                if file.in_force is not file.latest:
                    lines.append(f"The last good version of {path} stays in force.")
                problems[str(path)] = "\n".join(lines)
            for schedule in file.in_force.schedules:
                try:
                    if schedule.name in jobs:
                        raise InvalidError(f"{schedule.name} is defined twice. Rename one.")
                    jobs[schedule.name] = self._job_of(schedule, with_values)
                except InvalidError as error:
                    hint = " Give one with --set NAME=VALUE." if _lacks_a_value(error) else ""
                    problems[schedule.name] = f"{file.in_force.place_of(schedule)}: {error}{hint}"
        self.jobs, self.problems = list(jobs.values()), problems

    def _job_of(self, schedule: Schedule, with_values: list[Documents]) -> Job:
        values = {k: v for each in with_values for k, v in each.values_for(schedule).items()}
        project = schedule.name.partition("/")[0]
        for name, value in self._variables.items():
            values[name.removeprefix(f"{project}/")] = value
        return Job(resolve(schedule, values))


def _lacks_a_value(error: InvalidError) -> bool:
    return isinstance(error, VariableError) and bool(error.missing)


def _stamp_of(path: Path) -> Stamp:
    """A folder's also changes with the documents in it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if S_ISDIR(status.st_mode):
        return *stamp, hash(tuple(map(_stamp_of, files_in(path))))
    return stamp
