from pathlib import Path

import click

from shiftbell.documents.checks import check_full_name
from shiftbell.documents.kinds import DEFAULT_PROJECT
from shiftbell.errors import ConflictError
from shiftbell.forms.templates import TEMPLATES
from shiftbell_cli.printing import say

_SCHEDULE = """\
apiVersion: shiftbell/v1
kind: schedule
metadata:
  name: "{name}"
  project: "{project}"
spec:
  cron: "0 0 2 * * ?"  # 02:00 UTC; the first field is the seconds
  command: bash
  # Your own script goes here, in place of the echo.
  args: ["-c", "echo Hello from {name}"]
"""


@click.command("init")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["schedule", *TEMPLATES], case_sensitive=False),
    default="schedule",
    show_default=True,
    help="The way of writing it.",
)
@click.option("--project", default=DEFAULT_PROJECT, show_default=True, help="The project it is in.")
def command(name: str, kind: str, project: str) -> None:
    """Write a new schedule called NAME, or PROJECT/NAME, in this folder."""
    full_name = (name if "/" in name else f"{project}/{name}").removesuffix(".yaml")
    check_full_name(full_name)
    project, _, name = full_name.partition("/")
    if kind == "schedule":
        files = {f"{name}.yaml": _SCHEDULE.format(name=name, project=project)}
    else:
        files = TEMPLATES[kind](name, project)

    paths = [Path(path) for path in files]
    for path in paths:
        if path.exists():
            raise ConflictError(f"{path} already exists. Choose another name, or remove it.")
    for path, text in zip(paths, files.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        say(f"Wrote {path}")
    say(f"Try it with: shiftbell run {paths[0].parts[0]} --once")
