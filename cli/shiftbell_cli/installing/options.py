"""`install` takes a service's own options, checks them, and keeps them as they were typed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from shiftbell_cli.installing.service import Options

# The unit decides these.
_NOT_PASSED_ON = {"--state-dir", "--token-file", "--database"}

root_option = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    help="Work on the system image in this folder, not on this host.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the steps; change nothing.")
reset_option = click.option(
    "--reset-options", is_flag=True, help="Forget the options of earlier installs."
)


def _passed_on(service: click.Command) -> dict[str, click.Option]:
    return {
        max(option.opts, key=len): option
        for option in service.params
        if isinstance(option, click.Option) and _NOT_PASSED_ON.isdisjoint(option.opts)
    }


def options_of(service: click.Command) -> Callable[[click.Command], click.Command]:
    """Give a command the service's options, as plain text and with no defaults."""

    def add(command: click.Command) -> click.Command:
        command.params[:0] = [
            click.Option(
                [name],
                is_flag=option.is_flag or None,
                multiple=option.multiple,
                metavar=None if option.is_flag else option.metavar or option.type.name.upper(),
                help=option.help,
            )
            for name, option in _passed_on(service).items()
        ]
        return command

    return add


def checked(service: click.Command, given: dict[str, Any], root: Path) -> Options:
    options: Options = {}
    for name, option in _passed_on(service).items():
        if value := given[name.removeprefix("--").replace("-", "_")]:
            texts = [] if option.is_flag else value if option.multiple else [value]
            options[name] = [_checked(option, text, root) for text in texts]
    return options


def _checked(option: click.Option, text: str, root: Path) -> str:
    if not isinstance(option.type, click.Path):
        option.type.convert(text, option, click.get_current_context())
        return text
    # The service starts in another folder, and perhaps inside another root.
    path = Path(text).absolute()
    option.type.convert(root / path.relative_to(path.anchor), option, click.get_current_context())
    return str(path)
