import sys
from pathlib import Path

import click

from shiftbell.documents import Documents, Problem, load
from shiftbell.errors import InvalidError
from shiftbell.triggers import describe, resolve_times
from shiftbell.variables import VariableError
from shiftbell.wording import counted, listed
from shiftbell_cli.printing import busy, json_option, print_json, say, warn


@click.command("validate")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
@json_option
def command(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check documents, and report every error with its file and line.

    A PATH is a file, a folder, or - for standard input. Exits with 2 if anything is wrong.
    """
    with busy("Reading documents"):
        documents = load(paths)
    lines = _describe_schedules(documents)
    counts = {
        "schedule": len(documents.schedules),
        "variable": len(documents.variables),
        "deployment": len(documents.deployments),
    }
    if not documents.problems and not any(counts.values()):
        raise InvalidError(
            f"There are no schedules in {listed(map(str, paths))}. "
            "For an integration, give the folder with its routes."
        )

    if as_json:
        print_json(
            {"level": level, "file": str(file), "line": line, "message": message}
            for level, found in (("error", documents.problems), ("note", documents.notes))
            for file, line, message in found
        )
        sys.exit(InvalidError.exit_code if documents.problems else 0)
    notes = [str(note._replace(message=f"Note: {note.message}")) for note in documents.notes]
    if documents.problems:
        total = f"Found {counted(len(documents.problems), 'error')}."
        warn("\n".join([*notes, *map(str, documents.problems), total]))
        sys.exit(InvalidError.exit_code)
    total = listed(counted(count, noun) for noun, count in counts.items() if count)
    say("\n".join([*lines, *notes, f"Valid: {total}."]))


def _describe_schedules(documents: Documents) -> list[str]:
    """A line for each. A variable here that makes no valid cron becomes a problem."""
    lines = []
    for schedule in documents.schedules:
        try:
            resolved = resolve_times(schedule, documents.values_for(schedule))
            lines.append(f"{schedule.name}: {describe(schedule, resolved)}")
        except VariableError as error:
            documents.problems.append(Problem(*documents.place_of(schedule), str(error)))
    return lines
