"""A route as a task: what the translator writes and the child runs."""

from typing import Literal

from msgspec import Struct

HTTP_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")

type Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "OFF"]


class Field(Struct, frozen=True, omit_defaults=True):
    """A header of the message or, with no name, its body."""

    header: str | None = None


# Expressions are split before variables are filled in, so a value is never read as one.
type Text = list[str | Field]


class _Step(Struct, frozen=True, omit_defaults=True, tag_field="step"):
    pass


class Log(_Step, frozen=True, tag="log"):
    message: Text
    level: Level = "INFO"


class LogMessage(_Step, frozen=True, tag="logMessage"):
    category: str
    level: Level = "INFO"
    show_body: bool = True
    show_headers: bool = False


class SetBody(_Step, frozen=True, tag="setBody"):
    value: Text


class SetHeader(_Step, frozen=True, tag="setHeader"):
    name: str
    value: Text


class Direct(_Step, frozen=True, tag="direct"):
    name: str


class Http(_Step, frozen=True, tag="http"):
    url: str
    query: list[tuple[str, str]] = []
    method: str | None = None
    fail_on_error: bool = True


class Exec(_Step, frozen=True, tag="exec"):
    exec: str
    args: list[str] = []
    working_dir: str | None = None
    timeout: int | None = None
    exit_values: list[int] = []


type Step = Log | LogMessage | SetBody | SetHeader | Direct | Http | Exec


class Route(Struct, frozen=True):
    id: str
    steps: list[Step]


class RouteSpec(Struct, frozen=True, omit_defaults=True):
    start: Route
    direct: dict[str, Route] = {}

    def steps(self) -> list[Step]:
        return [step for route in (self.start, *self.direct.values()) for step in route.steps]
