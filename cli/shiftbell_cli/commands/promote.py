import click

from shiftbell_cli.printing import say
from shiftbell_cli.remote import one_env_option, with_hub
from shiftbell_hubclient import HubClient


@click.command("promote")
@click.argument("schedule", metavar="PROJECT/NAME")
@one_env_option
@click.option("--agent", required=True, metavar="NAME", help="The agent that is to lead.")
@click.option(
    "--force", is_flag=True, help="Do not wait for the leader to release. A tick may run twice."
)
@with_hub
async def command(hub: HubClient, schedule: str, env: str, agent: str, force: bool) -> None:
    """Hand a schedule's lead to another agent. The leader first finishes its run."""
    say((await hub.promote(schedule, env, agent, force)).message)
