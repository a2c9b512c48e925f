"""Files and folders of documents, loaded with every problem collected."""

import os
from collections.abc import Iterable
from pathlib import Path

from shiftbell.api.deploying import DeploymentSpec, VariableSpec
from shiftbell.documents import checks, translating
from shiftbell.documents.reading import read_sources
from shiftbell.documents.source import MAX_PROBLEMS, Place, Problem, Source, Survey
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.wording import listed, nearest, quoted

_SUFFIXES = (".yaml", ".yml")
_KINDS = ("schedule", "variable", "deployment", "integration")

type Item = Schedule | VariableSpec | DeploymentSpec


class Documents:
    """What some files hold. A document with a problem adds the problem and nothing else."""

    def __init__(self) -> None:
        self.schedules: list[Schedule] = []
        self.variables: list[VariableSpec] = []
        self.deployments: list[DeploymentSpec] = []
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        self.depends_on: list[Path] = []  # other files and folders that shaped the result
        self._places: dict[str, Place] = {}
        self._values: dict[str, dict[str, str]] = {}  # by project, then name

    def place_of(self, item: Item) -> Place:
        return self._places[_identity(item)]

    def values_for(self, schedule: Schedule) -> dict[str, str]:
        """The variables here that are in the schedule's project and name no environment."""
        return dict(self._values.get(schedule.name.partition("/")[0], {}))

    def check(self) -> None:
        """Raise `InvalidError` with all the problems, if there are any."""
        if self.problems:
            raise InvalidError("\n".join(map(str, self.problems)))

    def read(self, file: Path, survey: Survey) -> None:
        known, is_empty = len(self.problems), True
        for source in read_sources(file):
            is_empty = False
            if isinstance(source, Problem):
                self.problems.append(source)
            else:
                source.survey = survey
                self._add(source)
            if len(self.problems) - known > MAX_PROBLEMS:
                del self.problems[known + MAX_PROBLEMS :]
                self.problems.append(Problem(file, 0, f"Stopped after {MAX_PROBLEMS} problems."))
                break
        if is_empty:  # which is also how a file looks while it is being written
            self.problems.append(Problem(file, 0, "It holds no document. Add one, or remove it."))

    def _add(self, source: Source) -> None:
        items = _items_in(source)
        self.notes += source.notes
        self.depends_on += source.depends_on
        if source.problems:
            self.problems += sorted(source.problems, key=lambda problem: problem[:2])
            return
        place = Place(source.file, source.line)
        for item in items:
            identity = _identity(item)
            if first := self._places.get(identity):
                message = f"The {identity} is already defined at {first}. Rename or remove one."
                self.problems.append(Problem(*place, message))
                continue
            self._places[identity] = place
            match item:
                case Schedule():
                    self.schedules.append(item)
                case VariableSpec():
                    self.variables.append(item)
                    if item.env is None:
                        project, _, name = item.name.partition("/")
                        self._values.setdefault(project, {})[name] = item.value
                case DeploymentSpec():
                    self.deployments.append(item)


def load(paths: Iterable[Path | str]) -> Documents:
    documents = Documents()
    # A file that two of the paths lead to is read once.
    files = {os.path.abspath(file): file for path in paths for file in files_under(Path(path))}
    survey: Survey = {}
    for file in files.values():
        documents.read(file, survey)
    return documents


def load_file(file: Path, survey: Survey) -> Documents:
    """Files that are loaded in one go share a `survey`, which starts empty."""
    documents = Documents()
    documents.read(file, survey)
    return documents


def files_under(path: Path) -> list[Path]:
    """The path itself, or the YAML files in a folder at any depth, leaving out hidden ones.

    A folder that cannot be listed is given as a file, so that reading it reports the reason.
    """
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=lambda e: files.append(Path(e.filename))):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files.extend(_documents_among(folder, names))
    return sorted(files)


def files_in(folder: Path) -> list[Path]:
    """The same, but only those that lie directly in the folder."""
    try:
        return sorted(_documents_among(str(folder), os.listdir(folder)))
    except OSError:
        return []


def _documents_among(folder: str, names: list[str]) -> list[Path]:
    return [
        Path(folder, name)
        for name in names
        if name.lower().endswith(_SUFFIXES)
        and not name.startswith(".")
        and os.path.isfile(os.path.join(folder, name))
    ]


def _identity(item: Item) -> str:
    match item:
        case Schedule():
            return f"schedule {item.name}"
        case VariableSpec():
            return f"variable {item.name}" + (f" in {quoted(item.env)}" if item.env else "")
        case DeploymentSpec():
            return f"deployment of {item.schedule} in {quoted(item.env)}"


def _items_in(source: Source) -> Iterable[Item]:
    data = source.data
    kind = data.get("kind") if isinstance(data, dict) else None
    match kind.lower() if isinstance(kind, str) else None:
        case "schedule":
            return [translating.schedule_from(source)]
        case "variable":
            return [translating.variable_from(source)]
        case "deployment":
            return [translating.deployment_from(source)]
        case "integration":
            return _other_forms(source)
        case str(unknown):
            guess = nearest(unknown, _KINDS)
            hint = f"Did you mean {guess}?" if guess else f"Use {listed(_KINDS, 'or')}."
            source.complain(("kind",), f"{quoted(unknown)} is not a kind of document. {hint}")
        case None if isinstance(data, dict) and data.keys() & {"apiVersion", "metadata", "spec"}:
            source.complain((), "The document does not say its kind. Add the line kind: schedule.")
        case None:
            return _other_forms(source)
    return []


def _other_forms(source: Source) -> list[Schedule]:
    from shiftbell.forms import translate

    try:
        schedules: list[Schedule] = translate(source)
        for schedule in [] if source.problems else schedules:
            checks.check_schedule(schedule)
    except InvalidError as error:
        for message in str(error).splitlines():
            source.complain((), message)
        return []
    return schedules
