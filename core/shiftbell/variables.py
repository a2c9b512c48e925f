"""`{{name}}` in a schedule's text, and the rule that a value never becomes shell code."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from shiftbell.cron import CronError
from shiftbell.cron.ticks import cron_trigger
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.wording import listed

MAX_VALUE_BYTES = 64 * 1024
MAX_FILLED_LENGTH = 1024 * 1024

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
# Each `!` protects what follows once: `{{!end}}` gives `{{end}}`.
_PLACEHOLDER = re.compile(r"\{\{(!*+)(" + NAME + r")\}\}")
_FILLED = (
    *("cron", "timezone", "command", "args", "env", "working_dir", "user", "stdin"),
    *("task", "webhook"),
)

_SHELLS = {"sh", "ash", "bash", "rbash", "dash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish"}
_PASS_C_TO_A_SHELL = {"su", "runuser", "flock", "script", "sg"}
_PASS_ALL_TO_A_SHELL = {"ssh", "watch"}
_SAFE_IN_A_SCRIPT = re.compile(r"[\w@%+=:,./-]*")


class VariableError(InvalidError):
    """A value is missing, or cannot be used where the schedule puts it."""

    def __init__(self, message: str, missing: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.missing = tuple(missing)


def names_in_text(text: str) -> list[str]:
    if "{{" not in text:
        return []
    return list(dict.fromkeys(name for marks, name in _PLACEHOLDER.findall(text) if not marks))


def names_in(schedule: Schedule) -> set[str]:
    """The variables and secrets that a schedule uses, by their names within its project."""
    return set(names_in_text(all_text(schedule)))


def escape(text: str) -> str:
    """Text that `resolve` gives back unchanged."""
    return _PLACEHOLDER.sub(r"{{!\1\2}}", text)


def check_value(name: str, value: str) -> None:
    if "\0" in value:
        raise VariableError(f"The value of {name} has a NUL, which no command can be given.")
    if len(value.encode(errors="replace")) > MAX_VALUE_BYTES:
        raise VariableError(f"The value of {name} is over the limit of {MAX_VALUE_BYTES} bytes.")


def resolve(schedule: Schedule, values: Mapping[str, str]) -> Schedule:
    """Fill in values, or else the schedule's defaults. Do it once, as it also undoes escapes."""
    text = all_text(schedule)
    if "{{" not in text:
        return schedule
    values = _values_for(text, {**schedule.variable_defaults, **values})
    _check_scripts([schedule.command, *schedule.args], values, schedule.stdin)
    for argv in _commands_in(schedule.task and schedule.task.spec):
        _check_scripts(argv, values, None)
    changes = {
        field: _map_text(getattr(schedule, field), lambda text: fill(text, values))
        for field in _FILLED
    }
    resolved = structs.replace(schedule, **changes)
    if resolved.cron is not None:
        try:
            cron_trigger(resolved.cron, resolved.timezone)
        except CronError as error:
            names = names_in_text(f"{schedule.cron} {schedule.timezone}") or ["the cron"]
            raise VariableError(f"The value of {listed(names)} is not valid. {error}") from None
    return resolved


def fill(text: str, values: Mapping[str, str]) -> str:
    """One pass, so a value that holds `{{name}}` stays as it is."""
    return _PLACEHOLDER.sub(
        lambda found: "{{" + found[1][1:] + found[2] + "}}" if found[1] else values[found[2]], text
    )


def _values_for(text: str, values: Mapping[str, str]) -> Mapping[str, str]:
    names = names_in_text(text)
    if missing := [name for name in names if name not in values]:
        raise VariableError(f"There is no value for {listed(missing)}.", missing)
    for name in names:
        check_value(name, values[name])
    added = sum(len(values[name]) for marks, name in _PLACEHOLDER.findall(text) if not marks)
    if added > MAX_FILLED_LENGTH:
        raise VariableError(f"The values add up to over {MAX_FILLED_LENGTH} characters.")
    return values


def all_text(schedule: Schedule) -> str:
    """Every text of the schedule that may hold a variable."""
    texts = [schedule.cron, schedule.timezone, schedule.command, *schedule.args]
    texts += [*schedule.env.values(), schedule.working_dir, schedule.user, schedule.stdin]
    if schedule.task or schedule.webhook:
        _map_text((schedule.task, schedule.webhook), texts.append)
    return "\n".join(filter(None, texts))


def _map_text(value: Any, change: Callable[[str], object]) -> Any:
    match value:
        case str():
            return change(value)
        case list() | tuple():
            return type(value)(_map_text(item, change) for item in value)
        case dict():
            return {key: _map_text(item, change) for key, item in value.items()}
        case Struct():
            return structs.replace(value, **_map_text(structs.asdict(value), change))
    return value


def _commands_in(spec: object) -> Iterator[list[str]]:
    """The command lines of a task's `exec` steps."""
    if isinstance(spec, dict):
        if "exec" in spec and isinstance(spec.get("args"), list | tuple):
            yield [str(word) for word in (spec["exec"], *spec["args"])]
        spec = list(spec.values())
    if isinstance(spec, list | tuple):
        for part in spec:
            yield from _commands_in(part)


def _scripts(argv: Sequence[str], values: Mapping[str, str], stdin: str | None) -> Iterator[str]:
    """The texts that a shell will read as code, wherever it stands: `sudo sh -c` counts."""
    words = [fill(word, values) for word in argv]
    for position, word in enumerate(words):
        program, rest = word.rpartition("/")[2], range(position + 1, len(words))
        if program in _PASS_ALL_TO_A_SHELL:
            yield from argv[position + 1 :]
        elif program in _PASS_C_TO_A_SHELL:
            for at in rest:
                if words[at].startswith("--command=") or _is_c_option(words[at - 1]):
                    yield argv[at]
        elif program in _SHELLS:
            operand = next((at for at in rest if not _is_option(words, at)), len(words))
            options = words[position + 1 : operand]
            yield from argv[position + 1 : operand]
            if any(map(_is_c_option, options)):
                yield from argv[operand : operand + 1]
            elif stdin and (operand == len(words) or "-s" in options):
                yield stdin


def _is_option(words: list[str], at: int) -> bool:
    takes_a_value = re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", words[at - 1])
    return words[at].startswith(("-", "+")) or bool(takes_a_value)


def _is_c_option(word: str) -> bool:
    return word == "--command" or (word[:1] == "-" and word[1:].isalpha() and "c" in word)


def _check_scripts(argv: Sequence[str], values: Mapping[str, str], stdin: str | None) -> None:
    for name in names_in_text("\n".join(_scripts(argv, values, stdin))):
        if not _SAFE_IN_A_SCRIPT.fullmatch(values[name]):
            shell_name = re.sub(r"\W", "_", name).upper()
            raise VariableError(
                f"The value of {name} has spaces or shell metacharacters, and would become shell "
                f'code. Pass it through `env`: set {shell_name}: "{{{{{name}}}}}" there, '
                f'and write "${shell_name}" in the script.'
            )
