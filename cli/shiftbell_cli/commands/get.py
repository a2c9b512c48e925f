from collections.abc import Callable
from datetime import UTC, datetime

import click

from shiftbell.api.agents import AgentInfo, ListAgents
from shiftbell.api.leading import Copy, GetFleet
from shiftbell.api.observing import KnownSchedule, ListSchedules
from shiftbell.api.working import ListQueue, QueueItem
from shiftbell.times import SECOND
from shiftbell.units import format_size
from shiftbell_cli.asking import ask, roughly, time_cell
from shiftbell_cli.printing import Styled, json_option, show
from shiftbell_cli.remote import env_option

type Columns[T] = dict[str, Callable[[T], object]]

_STATE_COLOURS = {"running": "green", "error": "red", "offline": "yellow", "unknown": "yellow"}

_schedule_argument = click.argument("schedule", metavar="[PROJECT/NAME]", required=False)


@click.group("get")
def command() -> None:
    """List the fleet, agents, schedules or the queue."""


@command.command()
@_schedule_argument
@env_option
@json_option
def fleet(schedule: str | None, env: str | None, as_json: bool) -> None:
    """Every copy of every deployed schedule, with its role."""
    columns: Columns[Copy] = {
        "schedule": lambda copy: copy.schedule,
        "env": lambda copy: copy.env,
        "agent": lambda copy: copy.agent,
        "role": lambda copy: Styled(copy.role, "bold" if copy.role == "leader" else ""),
        "version": lambda copy: copy.version,
        "state": lambda copy: _state_cell(copy.state),
        "failover armed": lambda copy: None if copy.role == "active" else copy.failover_armed,
    }
    empty = "No agent has a deployed schedule. `shiftbell status` says what is missing."
    show(ask(GetFleet(env, schedule)), columns, as_json=as_json, empty=empty)


@command.command()
@env_option
@json_option
def agents(env: str | None, as_json: bool) -> None:
    """Every agent that has joined, connected or not."""
    rows, now = ask(ListAgents(env)), datetime.now(UTC)
    columns: Columns[AgentInfo] = {
        "agent": lambda agent: agent.name,
        "env": lambda agent: agent.env,
        "last contact": lambda agent: (
            Styled("connected", "green") if agent.connected else time_cell(agent.last_contact, now)
        ),
        "backlog": lambda agent: agent.backlog,
        "disk": lambda agent: f"{format_size(agent.disk_used)}/{format_size(agent.disk_budget)}",
        "skew": _skew,
        "version": lambda agent: agent.version,
        "labels": lambda agent: ",".join(f"{k}={v}" for k, v in sorted(agent.labels.items())),
    }
    if any(agent.problem for agent in rows):
        columns["problem"] = lambda agent: Styled(agent.problem or "", "red")
    empty = (
        "No agent has joined. Make a token with `shiftbell token create --role agent --env ENV`, "
        "and start `shiftbell agent --hub URL` with it."
    )
    show(rows, columns, as_json=as_json, empty=empty)


@command.command()
@env_option
@json_option
def schedules(env: str | None, as_json: bool) -> None:
    """Every schedule that is applied, deployed or a host's own."""
    columns: Columns[KnownSchedule] = {
        "schedule": lambda row: row.schedule,
        "env": lambda row: row.env or Styled("not deployed", "dim"),
        "source": lambda row: row.source,
        "version": lambda row: row.version,
        "latest": lambda row: row.latest_version,
        "runs": lambda row: row.trigger,
    }
    empty = "No schedules. Store some with `shiftbell apply -f PATH`."
    show(ask(ListSchedules(env)), columns, as_json=as_json, empty=empty)


@command.command()
@_schedule_argument
@env_option
@json_option
def queue(schedule: str | None, env: str | None, as_json: bool) -> None:
    """The runs in the hub's work queue, oldest first."""
    rows, now = ask(ListQueue(env, schedule)), datetime.now(UTC)
    columns: Columns[QueueItem] = {
        "run": lambda item: item.run_id,
        "schedule": lambda item: item.schedule,
        "env": lambda item: item.env,
        "state": lambda item: _state_cell(item.state),
        "agent": lambda item: item.agent,
        "queued": lambda item: time_cell(item.queued_at, now),
        "reason": lambda item: item.reason,
    }
    show(rows, columns, as_json=as_json, empty="The queue is empty.")


def _state_cell(state: str) -> Styled:
    return Styled(state, _STATE_COLOURS.get(state, ""))


def _skew(agent: AgentInfo) -> str | None:
    """Less than a second cannot be told from the delay of the link."""
    if abs(agent.skew_ms) < SECOND:
        return None
    return f"{'+' if agent.skew_ms > 0 else '-'}{roughly(abs(agent.skew_ms))}"
