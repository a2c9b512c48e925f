from datetime import datetime
from pathlib import Path
from typing import get_args

import click
import orjson

from shiftbell.api.observing import Event, Events, Family
from shiftbell_cli import asking
from shiftbell_cli.printing import json_option, print_json, warn
from shiftbell_cli.remote import env_option

_LAST_WHEN_FOLLOWING = 20


@click.group("events")
def command() -> None:
    """List run records and other events."""


@command.command("list")
@env_option
@click.option("--family", type=click.Choice(get_args(Family.__value__), case_sensitive=False))
@click.option("--schedule", "--integration", metavar="PROJECT/NAME", help="Only this schedule's.")
@click.option("--agent", help="Only this agent's.")
@asking.since_option
@asking.until_option
@click.option("--after", metavar="SEQ", type=click.IntRange(0, 2**62), help="Only later ones.")
@click.option("--with-body", is_flag=True, help="Include each event's fields.")
@asking.last_option
@asking.follow_option
@asking.state_dir_option
@json_option
def list_(
    env: str | None,
    family: Family | None,
    schedule: str | None,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    after: int | None,
    with_body: bool,
    last: int | None,
    follow: bool,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """List events in the order stored, which is each agent's oldest first.

    The families are schedule (run records), deployment, agent and audit (who changed what).
    """
    if follow and not (last or since) and after is None:
        last = _LAST_WHEN_FOLLOWING
    request = Events(
        env=env,
        family=family,
        schedule=schedule,
        agent=agent,
        since=since,
        until=until,
        after=after,
        last=last,
        with_body=with_body,
        follow=follow,
    )

    def show(events: list[Event]) -> None:
        if as_json:
            print_json(events)
        else:
            asking.write_lines(_as_text(event, name_env=env is None) for event in events)

    if not asking.stream(request, state_dir, show, follow) and not as_json:
        warn("No events match.")


def _as_text(event: Event, name_env: bool) -> str:
    names = [event.env if name_env else None]
    if event.outcome:  # other events name their subjects in their messages
        names += [event.schedule, event.agent]
    style = asking.outcome_style(event.outcome) if event.outcome else "cyan"
    subject = " ".join(filter(None, names))
    text = asking.record_line(
        event.time, event.outcome or event.family, style, subject, event.message, event.run_id
    )
    if event.body:
        text += f"\n  {asking.one_line(orjson.dumps(event.body).decode())}"
    return text
