import click

from shiftbell.units import format_duration
from shiftbell_cli.printing import Styled, busy, json_option, say, show
from shiftbell_cli.remote import one_env_option, read_hidden_line, with_hub
from shiftbell_cli.types import DURATION
from shiftbell_hubclient import HubClient


@click.group("alert")
def command() -> None:
    """Add, list, test and remove alerts."""


@command.command()
@click.argument("name")
@click.option("--url", required=True, help="An Apprise URL, or - to read it from standard input.")
@click.option("--env", help="Only about this environment. Default: all of them.")
@with_hub
async def add(hub: HubClient, name: str, url: str, env: str | None) -> None:
    """Send alerts to mail, Teams, Slack, ntfy, a webhook or whatever else Apprise reaches."""
    alert = await hub.add_alert(name, read_hidden_line("URL") if url == "-" else url, env)
    say(f"Alerts about {alert.env or 'all environments'} go to {alert.name} ({alert.service}).")


@command.command("list")
@click.option("--env", help="Only those that are limited to this environment.")
@json_option
@with_hub
async def list_(hub: HubClient, env: str | None, as_json: bool) -> None:
    """Show where alerts go, and how delivery is doing."""
    columns = {
        "name": lambda alert: alert.name,
        "env": lambda alert: alert.env or "all",
        "service": lambda alert: alert.service,
        "state": lambda alert: Styled("retrying", "red") if alert.failing else "ok",
        "delivered": lambda alert: alert.delivered,
        "waiting": lambda alert: alert.waiting,
        "last delivery": lambda alert: alert.last_delivery,
    }
    empty = "Nobody is alerted. Add a receiver with `shiftbell alert add NAME --url URL`."
    show(await hub.alerts(env), columns, as_json=as_json, empty=empty)


@command.command()
@click.argument("name")
@with_hub
async def test(hub: HubClient, name: str) -> None:
    """Send a test message now."""
    with busy("Sending"):
        await hub.test_alert(name)
    say(f"{name} took the test message.")


@command.command()
@click.argument("name")
@with_hub
async def remove(hub: HubClient, name: str) -> None:
    """Stop sending alerts to NAME."""
    alert = await hub.remove_alert(name)
    say(f"Removed {alert.name} from {alert.env or 'all environments'}.")


@command.command()
@click.argument("agent")
@click.argument("duration", type=DURATION)
@one_env_option
@with_hub
async def grace(hub: HubClient, agent: str, duration: int, env: str) -> None:
    """Let AGENT be out of touch for DURATION before that is an alert. The default is 5m."""
    await hub.set_grace(agent, env, duration)
    say(f"{agent} in {env} may be out of touch for {format_duration(duration)}.")
