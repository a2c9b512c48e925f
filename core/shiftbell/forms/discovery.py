"""Asks a child process which functions some apps schedule, so their code never enters ours."""

import os
import signal
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any

import msgspec
from msgspec import Struct

from shiftbell import program
from shiftbell.errors import InvalidError
from shiftbell.forms.function_spec import host_command

MAX_IMPORT_SECONDS = 60
_LAST_WORDS_BYTES = 300


class Function(Struct):
    reference: str  # module.name
    identity: int
    summary: str
    keywords: dict[str, Any]
    file: str
    line: int


class App(Struct):
    module: str = ""
    functions: list[Function] = []
    error: str | None = None


def discover(apps: list[str], folder: Path, python: str | None) -> list[App]:
    # Files, not pipes: an import may print anything, and may leave a process that holds them.
    with NamedTemporaryFile() as answer, TemporaryFile() as errors:
        request = {"apps": apps, "answer": answer.name, "folder": str(folder), "enter_folder": True}
        arguments, variables = host_command(python, request)
        try:
            child = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=program.command_environment() | variables | {"PYTHONDONTWRITEBYTECODE": "1"},
                process_group=0,
            )
        except (OSError, ValueError) as error:
            raise InvalidError(f"Cannot start Python: {error}. Choose one with `python`.") from None
        try:
            code = child.wait(MAX_IMPORT_SECONDS)
        except subprocess.TimeoutExpired:
            raise InvalidError(f"Importing it took longer than {MAX_IMPORT_SECONDS} s.") from None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        try:
            return msgspec.json.decode(answer.read(), type=list[App])
        except msgspec.DecodeError:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
            words = " ".join(errors.read().decode(errors="replace").split())
            raise InvalidError(f"{arguments[0]} exited with {code}. {words}".strip()) from None
