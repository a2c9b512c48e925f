import asyncio
import sys
from typing import TYPE_CHECKING
from uuid import UUID, uuid7

import click

from shiftbell.api.working import LONGEST_WAIT, USUAL_WAIT
from shiftbell.errors import UnavailableError
from shiftbell.records import exit_code_of
from shiftbell.times import SECOND
from shiftbell.units import format_duration
from shiftbell_cli.changes import schedule_argument
from shiftbell_cli.following import follow_run
from shiftbell_cli.printing import busy, json_option, print_json, warn
from shiftbell_cli.remote import one_env_option, with_hub
from shiftbell_cli.types import DURATION

if TYPE_CHECKING:
    from shiftbell_hubclient import HubClient


@click.command("invoke")
@schedule_argument
@one_env_option
@click.option(
    "--endpoint", help="A route's direct:NAME. Default: direct:schedule, the whole of it."
)
@click.option("--agent", help="Default: the leader, or else a matching agent that is connected.")
@click.option(
    "--run-id", type=click.UUID, help="Repeating one follows that run, and starts no other."
)
@click.option(
    "--wait",
    type=DURATION,
    default=format_duration(USUAL_WAIT),
    envvar="SHIFTBELL_INVOKE_WAIT",
    show_default=True,
    help="How long an agent has to take the run.",
)
@click.option("--no-logs", is_flag=True, help="Exit as soon as an agent has taken the run.")
@json_option
@with_hub
async def command(
    hub: HubClient,
    schedule: str,
    env: str,
    endpoint: str | None,
    agent: str | None,
    run_id: UUID | None,
    wait: int,
    no_logs: bool,
    as_json: bool,
) -> None:
    """Run a schedule's command now, print what it prints, and exit with its code.

    The code is 124 after a timeout, and 127 if the command could not start.
    """
    if not SECOND <= wait <= LONGEST_WAIT:
        raise click.UsageError(f"--wait takes from 1s to {format_duration(LONGEST_WAIT)}.")
    with busy("Waiting for an agent"):
        run = await hub.invoke(schedule, env, endpoint, agent, run_id or uuid7(), wait)
    if not as_json:
        warn(f"Running {schedule} on {run.agent} in {env}, as run {run.run_id}.")
    if no_logs:
        print_json([run] if as_json else [])
        return
    try:
        record = await follow_run(hub, run.run_id, env, as_json)
    except asyncio.CancelledError, UnavailableError:
        warn(
            f"The run goes on. Follow it again by adding --run-id {run.run_id}, "
            f"or end it with `shiftbell cancel {run.run_id}`."
        )
        raise
    if as_json:
        print_json([record])
    sys.exit(exit_code_of(record.outcome, record.exit_code))
