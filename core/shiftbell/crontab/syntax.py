"""The parts of a crontab line, as Vixie cron and its descendants read them."""

import re

from shiftbell.cron import fields
from shiftbell.cron.parse import parse, unix_weekdays
from shiftbell.errors import InvalidError
from shiftbell.wording import quoted

_SETTING = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1[ \t]*=[ \t]*(.*)""")
_USER = re.compile(r"[A-Za-z_0-9][\w.@-]*\$?")
_LEGEND = re.compile(r"\bdom\s+mon\s+dow\b|\.-----|\|\s+\||[┌│]", re.IGNORECASE)
_DISABLED_JOB = re.compile(r"@[a-z]+\s|(?:[-\d*/,]+\s+){3}")

_GUARDS = {"test", "[", "[[", "cd", "command", "sleep", "if", "fi", ".", "source", "export"}
_WRAPPERS = {
    *("{", "(", "then", "exec", "env", "nice", "ionice", "nohup", "timeout", "sudo", "chronic"),
    *("sh", "bash", "python", "python3", "perl", "php", "node", "run-parts", "flock"),
}


def setting_in(line: str) -> tuple[str, str] | None:
    """`NAME = value`. Cron drops matching quotes, and expands nothing."""
    if not (match := _SETTING.fullmatch(line)):
        return None
    value = match[3].rstrip(" \t")
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return match[2], value[1:-1] if is_quoted else value


def split_job(line: str, *, has_user: bool) -> tuple[str, str | None, str]:
    """A job's cron in our dialect, its user, and the rest of its line."""
    time_fields = 1 if line.startswith("@") else 5
    *head, command = re.split(r"\s+", line.lstrip(), maxsplit=time_fields + has_user)
    if len(head) < time_fields + has_user or not command:
        user = ", a user" if has_user else ""
        raise InvalidError(f"A line is NAME=value, or has five time fields{user} and a command.")
    if head[0].lower() == "@reboot":
        raise InvalidError("@reboot is not a time. Start this from a systemd unit instead.")
    cron = " ".join(head[:time_fields])
    if cron.lower() == "@every" or "+" in cron:  # they mean something to us, but not to cron
        raise InvalidError(f"{quoted(cron)} is not a time that cron knows.")
    parse(cron)
    if has_user and not _USER.fullmatch(head[-1]):
        raise InvalidError(f"{quoted(head[-1])} is not a user. Try it without --system.")
    if not has_user and re.match(r"root\s", command):
        raise InvalidError("This line has a user column. Import it with --system.")
    if re.match(r"(?:[*?]|-[nq])\s", command):
        raise InvalidError(f"The command starts with {quoted(command.split()[0])}, not a program.")
    if time_fields == 5:
        cron = _with_our_day_rule(*head[:5])
    return cron, head[-1] if has_user else None, command


def _with_our_day_rule(minute: str, hour: str, day: str, month: str, weekday: str) -> str:
    """Vixie cron wants both day fields to match if either starts with `*`, and else just one."""
    every_day = len(fields.expand(fields.DAYS, day.replace("?", "*"), quartz=False)) == 31
    every_weekday = len(unix_weekdays(weekday.upper().replace("?", "*"))) == 7
    if not (day[0] in "*?" or weekday[0] in "*?"):
        if every_day or every_weekday:
            day = weekday = "*"
    elif every_day or every_weekday:
        day, weekday = "*" if every_day else day, "*" if every_weekday else weekday
    else:
        weekday = f"+{weekday}"
    return f"{minute} {hour} {day} {month} {weekday}"


def split_input(text: str) -> tuple[str, str | None]:
    r"""The first `%` ends the command, and later ones break its input into lines.

    `\%` is `%`, and in the command `\\` is one backslash.
    """
    parts = [""]
    for piece in re.findall(r"\\.?|%|[^\\%]+", text):
        if piece == "%":
            parts.append("")
        elif piece == r"\%" or (piece == r"\\" and len(parts) == 1):
            parts[-1] += piece[1]
        else:
            parts[-1] += piece
    command, stdin = parts[0], "\n".join(parts[1:])
    return command, stdin.removesuffix("\n") + "\n" if stdin else None


def description_from(comments: list[str]) -> str:
    """The comments just above a job, after the last one that is a legend or a disabled job."""
    kept: list[str] = []
    for comment in comments:
        if _LEGEND.search(comment) or _DISABLED_JOB.match(comment):
            kept.clear()
        else:
            kept.append(comment)
    return " ".join(" ".join(kept).split())


def name_for(command: str) -> str:
    """The program that does the work: `cron.daily` for `cd / && run-parts /etc/cron.daily`."""
    for part in re.split(r"&&|\|\||;", command):
        for word in part.split():
            program = word.strip("'\"()").rstrip("/").rpartition("/")[2]
            if program in _GUARDS:
                break
            is_argument = re.match(r"-|\d+[smh]?$|\w+=|.*\.lock$", word)
            if program not in _WRAPPERS and not is_argument and (name := tidy_name(program)):
                return name
    return "job"


def tidy_name(text: str) -> str:
    text = re.sub(r"\.(sh|py|pl|php|js|txt|cron|crontab)$", "", text)
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:60].strip("-")
