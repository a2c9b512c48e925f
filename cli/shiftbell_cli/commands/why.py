from datetime import UTC, datetime
from pathlib import Path

import click

from shiftbell.api.observing import Why
from shiftbell_cli import asking
from shiftbell_cli.printing import json_option, print_json, say
from shiftbell_cli.remote import env_option


@click.command("why")
@click.argument("schedule", metavar="PROJECT/NAME")
@click.option(
    "--at",
    type=asking.MOMENT,
    default=lambda: datetime.now(UTC).replace(microsecond=0),
    help="The tick, such as 2027-01-04T02:00:00Z, or 02:00 for the latest such time in UTC. "
    "Default: now.",
)
@env_option
@click.option("--agent", help="Ask about this agent alone.")
@asking.state_dir_option
@json_option
def command(
    schedule: str,
    at: datetime,
    env: str | None,
    agent: str | None,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Say what became of a tick: whether it ran, and if not, why not."""
    explanations = asking.ask(Why(schedule, at, env, agent), state_dir)
    if as_json:
        return print_json(explanations)
    for each in explanations:
        say(f"{each.env}: {each.answer}" if len(explanations) > 1 else each.answer)
    return None
