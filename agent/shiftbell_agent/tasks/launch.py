"""Turns a task into a command. A task may hold secrets, so it travels in the environment."""

import msgspec

from shiftbell import program
from shiftbell.forms.function_spec import FunctionSpec, host_command
from shiftbell.forms.route_spec import RouteSpec
from shiftbell.schedule import Task

TASK_VARIABLE = "SHIFTBELL_TASK"


def command_for(task: Task) -> tuple[list[str], dict[str, str]]:
    """The arguments, and what to add to the environment."""
    if task.kind == "function":
        function = msgspec.convert(task.spec, FunctionSpec)
        return host_command(function.python, msgspec.structs.asdict(function))
    return program.command("task"), {TASK_VARIABLE: msgspec.json.encode(task).decode()}


def programs_of(task: Task) -> list[str]:
    """Every program that the task can start. No message or answer can change them."""
    arguments, _ = command_for(task)
    steps = msgspec.convert(task.spec, RouteSpec).programs() if task.kind == "route" else []
    return [arguments[0], *steps]
