"""Finds the command that was asked for, and turns its errors into messages and exit codes."""

import atexit
import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from shiftbell.errors import ShiftbellError
from shiftbell.version import VERSION

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Listed here so that --help loads none of them.
SECTIONS = {
    "On one host": {
        "init": "Write a new schedule.",
        "validate": "Check documents, and report every error.",
        "next": "Show a cron in words, and its next times.",
        "run": "Fire schedules here, run one now, or do a dry run.",
        "dev": "Run a hub, an agent and the pages in one process.",
        "import": "Translate a crontab into documents.",
        "schema": "Print the JSON Schema of documents, for editors.",
        "doctor": "Check this host, and say how to fix what is wrong.",
        "completion": "Print the completion script for a shell.",
    },
    "Services": {
        "hub": "Run the hub, or back it up, restore it or move it.",
        "agent": "Run the agent.",
        "install": "Install the agent as a service, or upgrade it.",
        "uninstall": "Remove the agent's service.",
    },
    "Changing a fleet": {
        "login": "Remember a hub and a default environment.",
        "apply": "Store documents on the hub.",
        "diff": "Show what apply would change.",
        "deploy": "Put a version to work in an environment.",
        "undeploy": "Take a schedule out of an environment.",
        "rollback": "Go back to the version deployed before.",
        "pause": "Stop firing a schedule.",
        "resume": "Fire a paused schedule again.",
        "invoke": "Run a schedule's command now.",
        "cancel": "End a run.",
        "promote": "Make an agent the leader of a schedule.",
        "variable": "Set, list and unset variables.",
        "secret": "Set, list and unset secrets.",
        "env": "Create, list and set environments.",
        "token": "Create, list and revoke tokens.",
        "alert": "Add, list, test and remove alerts.",
        "forget": "Remove an agent that is gone for good.",
    },
    "Seeing what happened": {
        "status": "Is anything wrong?",
        "why": "What became of a tick?",
        "logs": "Show what commands printed.",
        "events": "List run records and other events.",
        "metrics": "Show runs, failures and durations.",
        "get": "List the fleet, agents, schedules or the queue.",
        "reader": "Read run records from a named position.",
    },
}
SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
HIDDEN = ("task",)


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES and cmd_name not in HIDDEN:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        gc.disable()  # imports make no garbage, and looking for it is a tenth of the start-up
        command: click.Command = import_module(f"shiftbell_cli.commands.{module}").command
        gc.freeze()
        gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:
            raise click.NoSuchCommand(args[0], possibilities=SUMMARIES, ctx=ctx) from None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Offer the commands without loading them, as click would."""
        from click.shell_completion import CompletionItem

        names = [name for name in SUMMARIES if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=SUMMARIES[name]) for name in names] + options

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, text in commands.items()])


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="shiftbell %(version)s")
def shiftbell() -> None:
    """Scheduled commands for hosts whose network comes and goes."""


def main() -> None:
    atexit.register(gc.freeze)  # a process that is ending need not collect
    try:
        shiftbell(prog_name="shiftbell")
    except ShiftbellError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _fail(message: str, exit_code: int) -> None:
    from shiftbell_cli.printing import warn

    warn(message)
    sys.exit(exit_code)
