import re
import sys
from pathlib import Path

import click

from shiftbell.cron.zones import zone_named
from shiftbell.crontab.host import host_zone
from shiftbell.crontab.translate import Import
from shiftbell.documents import check_name, to_yaml
from shiftbell.wording import counted
from shiftbell_cli.printing import busy, warn


@click.group("import")
def command() -> None:
    """Translate schedules from another program into documents."""


@command.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--system", is_flag=True, help="Lines have a user column, as in /etc/crontab.")
@click.option("--user", help="Who the jobs run as, when there is no user column.")
@click.option("--project", help="The project to put them in, instead of each file's name.")
@click.option("--timezone", metavar="ZONE", help="The zone that cron ran in, if not this host's.")
def crontab(
    paths: tuple[Path, ...],
    system: bool,
    user: str | None,
    project: str | None,
    timezone: str | None,
) -> None:
    """Print a document for each job of a crontab.

    A FILE may be a folder such as /etc/cron.d, or - for standard input. A line that cannot be
    translated is named, and the exit code is then 1.
    """
    if project is not None:
        check_name(project)
    if timezone is not None:
        zone_named(timezone)
    found = Import(timezone=timezone or host_zone(), system=system, user=user, project=project)
    with busy("Translating"):
        for path in paths:
            for file in _crontabs_in(path):
                found.read(file)
        documents = [to_yaml(schedule, always={"timezone"}) for schedule in found.schedules]

    click.echo("---\n".join(documents).encode(), nl=False)
    for note in found.notes:
        warn(str(note._replace(message=f"Note: {note.message}")))
    for problem in found.problems:
        warn(str(problem))
    if found.problems:
        imported = counted(len(found.schedules), "job")
        warn(f"Imported {imported}, and left out {counted(len(found.problems), 'line')}.")
        sys.exit(1)
    if not found.schedules:
        warn("There are no jobs to import.")


def _crontabs_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Cron leaves out other names, such as the `.dpkg-old` copies that upgrades leave behind.
    return sorted(f for f in path.iterdir() if re.fullmatch(r"[\w-]+", f.name) and f.is_file())
