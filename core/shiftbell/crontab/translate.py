"""A crontab, line by line, into schedules."""

from collections import Counter
from pathlib import Path

from shiftbell import variables
from shiftbell.crontab import syntax
from shiftbell.crontab.host import home_of
from shiftbell.documents import Place, Problem, check_schedule
from shiftbell.documents.reading import read_bytes
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.units import parse_duration

MAX_LINES = 10_000
MAX_LINE_LENGTH = 16 * 1024
MAX_SETTINGS_LENGTH = 16 * 1024  # every job gets a copy of them

_CRONS_OWN_PATH = "/usr/bin:/bin"


class Import:
    """Collects the schedules of some crontabs, and names each line that it leaves out."""

    def __init__(
        self, *, timezone: str, system: bool, user: str | None = None, project: str | None = None
    ) -> None:
        self.timezone = timezone
        self.system = system
        self.user = user
        self.project = project
        self.schedules: list[Schedule] = []
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        self._names: Counter[str] = Counter()

    def read(self, file: Path) -> None:
        """Raises `InvalidError` if the file as a whole cannot be used."""
        try:
            self._read_lines(file, read_bytes(file).decode("utf-8-sig", "surrogateescape"))
        except InvalidError as error:
            raise InvalidError(f"{file}: {error}") from None

    def _read_lines(self, file: Path, text: str) -> None:
        if "\0" in text:
            raise InvalidError("This is not text. Save it as UTF-8.")
        if text.count("\n") > MAX_LINES:
            raise InvalidError(f"A crontab has at most {MAX_LINES} lines.")
        settings = {"PATH": _CRONS_OWN_PATH}
        comments: list[str] = []
        for number, raw in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
            line, place = raw.lstrip(" \t"), Place(file, number)
            if len(line) > MAX_LINE_LENGTH:
                raise InvalidError(f"Line {number} has over {MAX_LINE_LENGTH} characters.")
            if line.startswith("#"):
                comments.append(line.lstrip("# \t").encode(errors="replace").decode())
                continue
            if setting := syntax.setting_in(line):
                self._set(settings, *setting, place)
            elif line.strip():
                try:
                    self._add_job(line, settings, syntax.description_from(comments), place)
                except InvalidError as error:
                    self.problems.append(Problem(*place, f"Not imported. {error}"))
            comments.clear()

    def _set(self, settings: dict[str, str], name: str, value: str, place: Place) -> None:
        settings[name] = value
        if sum(len(key) + len(text) + 1 for key, text in settings.items()) > MAX_SETTINGS_LENGTH:
            raise InvalidError(f"Its variables add up to over {MAX_SETTINGS_LENGTH} characters.")
        if name == "MAILTO" and value:
            note = "Output is stored, not mailed. To hear of failures, use `shiftbell alert add`."
            self.notes.append(Problem(*place, note))

    def _add_job(self, line: str, settings: dict[str, str], description: str, place: Place) -> None:
        cron, user, rest = syntax.split_job(line, has_user=self.system)
        user = user or self.user
        script, stdin = syntax.split_input(rest)
        home = settings.get("HOME") or home_of(user)
        name = self._free_name(place.file, script)
        schedule = Schedule(
            name=name,
            description=description,
            cron=cron,
            timezone=settings.get("CRON_TZ") or self.timezone,
            jitter=parse_duration(settings.get("RANDOM_DELAY", "0") + "m"),
            command=variables.escape(settings.get("SHELL") or "/bin/sh"),
            args=("-c", variables.escape(script.rstrip(" \t") if stdin is None else script)),
            stdin=stdin and variables.escape(stdin),
            env={key: variables.escape(value) for key, value in settings.items()},
            working_dir=home and variables.escape(home),
            user=user,
            overlap="allow",
        )
        check_schedule(schedule)
        self.schedules.append(schedule)
        if home is None:
            note = "Cron starts this in its user's home, which is not on this host. Set workingDir."
            self.notes.append(Problem(*place, note))

    def _free_name(self, file: Path, script: str) -> str:
        project = self.project or syntax.tidy_name(file.name) or "crontab"
        name = f"{project}/{syntax.name_for(script)}"
        self._names[name] += 1
        # A tidy name has no dot, so a numbered one cannot meet another.
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"
