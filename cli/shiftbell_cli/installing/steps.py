"""An install or an uninstall is a list of steps, so that a dry run shows exactly what would be."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from shiftbell import program
from shiftbell.errors import ShiftbellError
from shiftbell.private_files import write_private
from shiftbell_cli.installing.service import BINARY, BINARY_CACHE, Options, Service
from shiftbell_cli.printing import say


class Step(NamedTuple):
    words: str
    do: Callable[[], object]


def carry_out(service: Service, steps: Iterable[Step], *, dry_run: bool) -> None:
    # Planned in full first, so that bad input changes nothing.
    plan = list(steps)
    if not dry_run:
        _check_host(service)
    os.umask(0o022)  # the service's user must be able to enter the folders made here
    for step in plan:
        say(f"Would {step.words}" if dry_run else step.words[0].upper() + step.words[1:])
        try:
            if not dry_run:
                step.do()
        except OSError as error:
            raise ShiftbellError(f"Cannot {step.words}: {error.strerror}.") from None


def _check_host(service: Service) -> None:
    if service.is_on_this_host and os.geteuid() != 0:
        raise ShiftbellError("This changes the system, so run it as root, with sudo.")
    booted = Path("/run/systemd/system").is_dir() or not service.is_on_this_host
    if not (booted and shutil.which("systemctl") and shutil.which("systemd-sysusers")):
        raise ShiftbellError(
            "This needs systemd, which is not running here. Have your own supervisor run "
            f"`shiftbell {service.kind}`, or prepare an image with --root."
        )


def installed_program() -> Path:
    """The single file is copied into place. A pip install runs from where it is."""
    return BINARY if program.binary() else Path(sysconfig.get_path("scripts"), "shiftbell")


def installation(service: Service, options: Options) -> Iterator[Step]:
    if binary := program.binary():
        yield from write(service.at(BINARY), Path(binary).read_bytes(), 0o755)
    yield from write(service.users_file, service.users_text().encode(), 0o644)
    yield _run("systemd-sysusers", *_root_option(service), str(service.users_file))
    yield from write(service.unit, service.unit_text().encode(), 0o644)
    drop_in = service.drop_in_text(installed_program(), options)
    yield from write(service.drop_in, drop_in.encode(), 0o644)
    yield _run("systemctl", *_root_option(service), "enable", service.name)
    if service.is_on_this_host:
        yield _run("systemctl", "daemon-reload")
        yield _run("systemctl", "restart", service.name)


def removal(service: Service, *, purge: bool) -> Iterator[Step]:
    if service.unit.exists():
        if service.is_on_this_host:
            yield _run("systemctl", "stop", service.name)
        yield _run("systemctl", *_root_option(service), "disable", service.name)
    paths = [service.unit, service.at(f"/var/cache/{service.name}")]
    if purge:
        state_dir = service.at(service.state_dir)
        paths += [service.drop_in.parent, service.users_file, service.credential, state_dir]
    if service.kind == "agent" and _is_single_file(service.at(BINARY)):
        paths += [service.at(BINARY), service.at(BINARY_CACHE)]
    yield from (_remove(path) for path in paths if path.exists())
    if service.is_on_this_host and service.unit.exists():
        yield _run("systemctl", "daemon-reload")


def write(path: Path, content: bytes, mode: int) -> Iterator[Step]:
    """Nothing, if the file is already right."""

    def do() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, content, mode=mode)

    readable = os.access(path, os.R_OK)
    if not (readable and path.stat().st_mode & 0o777 == mode and path.read_bytes() == content):
        yield Step(f"write {path}", do)


def _remove(path: Path) -> Step:
    is_folder = path.is_dir(follow_symlinks=False)
    return Step(f"remove {path}", lambda: shutil.rmtree(path) if is_folder else path.unlink())


def _run(*command: str) -> Step:
    def do() -> None:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ShiftbellError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")

    return Step(f"run {shlex.join(command)}", do)


def _root_option(service: Service) -> list[str]:
    return [] if service.is_on_this_host else [f"--root={service.root}"]


def _is_single_file(path: Path) -> bool:
    """pip may have put its own script at the same place."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
