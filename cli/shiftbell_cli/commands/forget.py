import click

from shiftbell_cli.printing import say
from shiftbell_cli.remote import one_env_option, with_hub
from shiftbell_hubclient import HubClient


@click.command()
@click.argument("agent")
@one_env_option
@with_hub
async def command(hub: HubClient, agent: str, env: str) -> None:
    """Take an agent that is gone for good off the list.

    Its records stay. If it connects again it is listed again; revoke its token to keep it out.
    """
    await hub.remove_agent(agent, env)
    say(f"Removed the agent {agent} from {env}.")
