"""The program that imports an app, to list its functions or to call one.

It runs in the app's own interpreter, so it keeps to Python 3.9 and the standard library.
"""

import importlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Awaitable
from datetime import timedelta
from types import ModuleType
from typing import Any

_PLUMBING = ("__main__", "asyncio", "importlib")


def main(request: dict[str, Any]) -> None:
    decorator = _decorator(request["decorator"])
    sys.path.insert(0, request["folder"])
    if request["enter_folder"] and os.path.isdir(request["folder"]):
        os.chdir(request["folder"])
    if "function" in request:
        _call(decorator, request["module"], request["function"])
    else:
        with open(request["answer"], "w", encoding="utf-8") as answer:
            found = [_describe(decorator, app) for app in request["apps"]]
            json.dump(found, answer, default=_as_text)
        os._exit(0)  # a thread that an import started must not keep the loader waiting


def _decorator(source: str) -> ModuleType:
    try:
        return importlib.import_module("shiftbell.forms.decorator")
    except (ImportError, SyntaxError):
        stand_in = sys.modules["shiftbell"] = ModuleType("shiftbell")
        exec(compile(source, "<shiftbell>", "exec"), vars(stand_in))
        return stand_in


def _call(decorator: ModuleType, module: str, name: str) -> None:
    try:
        importlib.import_module(module)
        named = [each for each in decorator.registrations if _reference(each.function) == name]
        if not named:
            sys.exit(f"{module} no longer has the scheduled function {name}.")
        result = named[0].function()
        if inspect.isawaitable(result):
            import asyncio

            asyncio.run(_awaited(result))
    except Exception as error:  # noqa: BLE001 - the user's code may raise anything
        sys.exit(_report(error))


def _report(error: Exception) -> str:
    """The traceback from the app's first frame on, ending with the whole message on one line."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").split(".")[0] in _PLUMBING:
        frames = frames.tb_next
    report = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    message = " ".join(str(error).split())
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return report if report.endswith(summary) else f"{report}\n{summary}"


async def _awaited(result: Awaitable[object]) -> None:
    await result


def _reference(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _describe(decorator: ModuleType, app: str) -> dict[str, Any]:
    known = len(decorator.registrations)
    try:
        module = _import_schedules(app)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise anything
        return {"error": _explain(error)}
    functions = [
        {
            "reference": _reference(each.function),
            "identity": id(each.function),
            "summary": (inspect.getdoc(each.function) or "").partition("\n")[0],
            "keywords": {"cron": each.cron, **each.policies},
            "file": each.file,
            "line": each.line,
        }
        for each in decorator.registrations[known:]
    ]
    return {"module": module, "functions": functions}


def _import_schedules(app: str) -> str:
    parent, _, last = app.rpartition(".")
    if parent and last[:1].isupper():  # a Django AppConfig, as Simmate lists its apps
        app = getattr(importlib.import_module(parent), last).name
    module = f"{app}.schedules"
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
    return module


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg} ({error.filename}:{error.lineno})"
    places = [
        f" ({frame.filename}:{frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "<module>"
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value // timedelta(milliseconds=1)}ms"
    return str(value)
