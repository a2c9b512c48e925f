"""Why a command cannot start. The system's own words are often misleading, so add the cause."""

import os


def likely_cause(program: str, cwd: str | None = None, path: str | None = None) -> str | None:
    """What is wrong with this program or its working directory, if anything is."""
    if cwd is not None and not os.path.isdir(cwd):
        return f"The working directory {cwd} does not exist."
    if cwd is not None and not os.access(cwd, os.X_OK):
        return f"The agent may not enter the working directory {cwd}."
    if "/" in program:
        file = os.path.join(cwd or "", program)
    elif found := find_on_path(program, path, cwd) or find_on_path(program, path, cwd, os.F_OK):
        file = found
    else:
        return _why_not_found(program, "It is not on the PATH.")
    if not os.path.exists(file):
        return _why_not_found(program, f"There is no file {os.path.abspath(file)}.")
    if not os.path.isfile(file):
        return "It is a folder or a device, not a program."
    if not os.access(file, os.X_OK):
        if os.statvfs(file).f_flag & os.ST_NOEXEC:
            return "Its file system is mounted with noexec."
        return f"It is not executable; try chmod +x {file}."
    return _fault_in_first_line(file)


def _why_not_found(program: str, otherwise: str) -> str:
    if " " in program.strip():
        return "No shell is implied: put the arguments in args, or use sh with -c."
    return otherwise


def _fault_in_first_line(file: str) -> str | None:
    try:
        with open(file, "rb") as opened:
            line = opened.readline(256)
    except OSError:
        return None  # a program need not be readable
    if line.startswith(b"\x7fELF"):
        return None
    if line.startswith(b"\xef\xbb\xbf#!"):
        return "It begins with a byte order mark; save it as UTF-8 without one."
    if not line.startswith(b"#!"):
        return "It has no first line such as #!/bin/sh."
    if line.endswith(b"\r\n"):
        return "Its first line ends in CRLF; convert it to Unix line endings."
    interpreter = os.fsdecode(next(iter(line[2:].split()), b""))
    if not os.path.exists(interpreter):
        return f"Its interpreter {interpreter} does not exist."
    return None


def find_on_path(
    program: str, path: str | None, cwd: str | None, mode: int = os.X_OK
) -> str | None:
    """As the command's own search would: a relative folder starts at its working directory."""
    for folder in (os.environ.get("PATH", os.defpath) if path is None else path).split(":"):
        file = os.path.join(cwd or "", folder, program)
        if os.access(file, mode) and os.path.isfile(file):
            return file if os.path.isabs(file) else os.path.join(os.getcwd(), file)
    return None
