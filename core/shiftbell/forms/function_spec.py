"""A function as a task, and how to start the program that imports apps."""

import json
import sys
from functools import cache
from importlib import resources
from typing import Any

from msgspec import Struct

from shiftbell import program

_VARIABLE = "SHIFTBELL_FUNCTION"
_BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, os; "
    f"request = json.loads(os.environ.pop('{_VARIABLE}')); "
    "exec(compile(request['host'], '<shiftbell>', 'exec')); main(request)"
)


class FunctionSpec(Struct, frozen=True, omit_defaults=True):
    folder: str  # where the apps are imported from
    module: str  # importing it registers the function
    function: str
    python: str | None = None
    enter_folder: bool = True


def interpreter(chosen: str | None) -> str:
    # The single binary cannot import an app's libraries, so there the host's Python does.
    return chosen or ("python3" if program.binary() else sys.executable)


def host_command(python: str | None, request: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """The arguments and extra environment that hand `request` to `function_host.main`."""
    sources = {"host": _source("function_host.py"), "decorator": _source("decorator.py")}
    return [interpreter(python), "-c", _BOOTSTRAP], {_VARIABLE: json.dumps(request | sources)}


@cache
def _source(name: str) -> str:
    return resources.files("shiftbell.forms").joinpath(name).read_text(encoding="utf-8")
