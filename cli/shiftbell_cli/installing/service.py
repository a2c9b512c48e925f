"""Where a service's files go, and the command line that its drop-in holds."""

import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

from shiftbell.errors import InvalidError

BINARY = Path("/usr/local/bin/shiftbell")
BINARY_CACHE = Path("/var/cache/shiftbell")

type Options = dict[str, list[str]]
"""Each option's values by its long name. A flag has none."""


@dataclass(frozen=True)
class Service:
    kind: Literal["agent", "hub"]
    root: Path = Path("/")

    def at(self, path: Path | str) -> Path:
        return self.root / Path(path).relative_to("/")

    @property
    def is_on_this_host(self) -> bool:
        return self.root.resolve() == Path("/")

    @property
    def name(self) -> str:
        return f"shiftbell-{self.kind}"

    @property
    def user(self) -> str:
        return "shiftbell" if self.kind == "agent" else self.name

    @property
    def state_dir(self) -> Path:
        """As the service sees it, which is without `root`."""
        return Path("/var/lib", self.name)

    @property
    def unit(self) -> Path:
        return self.at(f"/etc/systemd/system/{self.name}.service")

    @property
    def drop_in(self) -> Path:
        return Path(f"{self.unit}.d", "10-install.conf")

    @property
    def users_file(self) -> Path:
        return self.at(f"/etc/sysusers.d/{self.name}.conf")

    @property
    def credential(self) -> Path:
        return self.at("/etc/shiftbell") / (
            "agent.token" if self.kind == "agent" else "hub.database"
        )

    def unit_text(self) -> str:
        return files(__package__).joinpath(self.unit.name).read_text()

    def users_text(self) -> str:
        return f'u {self.user} - "Shiftbell {self.kind}" {self.state_dir}\n'

    def drop_in_text(self, program: Path, options: Options) -> str:
        words = [str(program), self.kind, f"--state-dir={self.state_dir}"]
        for name, values in options.items():
            words += [f"{name}={value}" for value in values] or [name]
        return (
            f"# Written by `shiftbell install {self.kind}`. Run that again to change an option.\n"
            f"[Service]\nExecStart=\nExecStart={' '.join(map(_quote, words))}\n"
        )

    def options(self) -> Options:
        """What the last install was given."""
        options: Options = {}
        for word in self._command_line()[2:]:
            name, has_value, value = word.partition("=")
            options.setdefault(name, []).extend([value] if has_value else [])
        options.pop("--state-dir", None)
        return options

    def _command_line(self) -> list[str]:
        if not self.drop_in.exists():
            return []
        line = self.drop_in.read_text(errors="replace").rpartition("\nExecStart=")[2]
        try:
            words = [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(line)]
        except ValueError:
            words = []
        if words[1:2] != [self.kind] or not all(word.startswith("--") for word in words[2:]):
            raise InvalidError(
                f"{self.drop_in} was edited, and cannot be read. Move your changes to a drop-in of "
                f"your own (`systemctl edit {self.name}`), delete this one and install again."
            )
        return words


def _quote(word: str) -> str:
    """As systemd.service(5) reads a command line, where `%` and `$` expand even inside quotes."""
    if not word.isprintable():
        raise InvalidError(f"{word!r} holds a control character, which a unit file cannot.")
    word = word.replace("%", "%%").replace("$", "$$")
    if set(word).isdisjoint(" '\"\\;"):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
