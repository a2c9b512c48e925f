"""Turns a task into a command. A task may hold secrets, so it travels in the environment."""

import os

import msgspec

from shiftbell import program
from shiftbell.forms.function_spec import FunctionSpec, host_command, interpreter
from shiftbell.forms.route_spec import Exec, RouteSpec
from shiftbell.schedule import Task

TASK_VARIABLE = "SHIFTBELL_TASK"


def command_for(task: Task) -> tuple[list[str], dict[str, str]]:
    """The arguments, and what to add to the environment."""
    if task.kind == "function":
        function = msgspec.convert(task.spec, FunctionSpec)
        return host_command(function.python, msgspec.structs.asdict(function))
    # Decoded as the environment will be encoded, so that UTF-8 arrives under any locale.
    return program.command("task"), {TASK_VARIABLE: os.fsdecode(msgspec.json.encode(task))}


def starts_of(task: Task) -> list[tuple[str, str | None]]:
    """Every program of the user's that the task can start, each with the folder it names.

    No message or answer can change them, so the host's veto can check them beforehand.
    """
    if task.kind == "function":
        function = msgspec.convert(task.spec, FunctionSpec)
        return [(interpreter(function.python), function.folder)]
    if task.kind == "route":
        steps = msgspec.convert(task.spec, RouteSpec).steps()
        return [(step.exec, step.working_dir) for step in steps if isinstance(step, Exec)]
    return []
