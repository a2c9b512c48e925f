"""How the agent on this host is set up, so that the checks see what it sees."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from shiftbell.addresses import parse_address
from shiftbell_agent.command import Account
from shiftbell_agent.veto import Veto
from shiftbell_cli.installing.service import Service
from shiftbell_cli.types import parse_pair

SYSTEMD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class Setup:
    state_dir: Path
    schedules: tuple[Path, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    hub: str | None = None
    token_file: Path | None = None
    peer_listen: tuple[str, int] | None = None
    veto: Veto = field(default_factory=Veto)
    search_path: str | None = None
    working_dir: str = ""


def installed_setup(service: Service) -> Setup:
    options = service.options()

    def values(name: str) -> tuple[str, ...]:
        return tuple(options.get(name, ()))

    return Setup(
        state_dir=service.at(service.state_dir),
        schedules=tuple(map(service.at, values("--schedules"))),
        variables=dict(map(parse_pair, values("--set"))),
        hub=next(iter(values("--hub")), None),
        token_file=service.credential,
        peer_listen=next(map(parse_address, values("--peer-listen")), None),
        veto=Veto(values("--allow-command"), values("--allow-env"), values("--allow-dir")),
        search_path=SYSTEMD_PATH,
        working_dir="/",
    )


def owner_of(folder: Path) -> Account | None:
    """Whom root must act as, since it may itself run and write what the agent may not."""
    if os.geteuid() != 0 or not folder.exists() or (status := folder.stat()).st_uid == 0:
        return None
    groups = [status.st_gid]
    with suppress(KeyError):
        groups = os.getgrouplist(pwd.getpwuid(status.st_uid).pw_name, status.st_gid)
    return Account(status.st_uid, status.st_gid, groups)


@contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    if account is None:
        yield
        return
    users, groups, other_groups = os.getresuid(), os.getresgid(), os.getgroups()
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, -1)
    os.setresuid(account.uid, account.uid, -1)  # the saved ID is the way back
    try:
        yield
    finally:
        os.setresuid(*users)
        os.setresgid(*groups)
        os.setgroups(other_groups)
