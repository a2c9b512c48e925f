import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import click

from shiftbell.api.observing import AgentStatus, Concern, Copy, ScheduleStatus, Status, StatusReport
from shiftbell.times import format_time, to_millis
from shiftbell.wording import counted
from shiftbell_cli import asking
from shiftbell_cli.asking import one_line, time_cell, write_lines
from shiftbell_cli.printing import Styled, json_option, print_json, show, styled
from shiftbell_cli.remote import env_option

_SCREENFUL = 30  # rows of each kind on a terminal, without --all
_SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_STATE_COLOURS = {"ok": "green", "running": "green", "paused": "cyan"} | dict.fromkeys(
    ("failing", "blocked", "unplaced", "overdue"), "red"
)

type Columns[T] = dict[str, Callable[[T], object]]


@click.command("status")
@click.argument("schedule", metavar="[PROJECT/NAME]", required=False)
@env_option
@click.option("--all", "everything", is_flag=True, help="Show every row, even past a screenful.")
@click.option("--check", is_flag=True, help="Exit with 1 if anything needs attention.")
@asking.state_dir_option
@json_option
def command(
    schedule: str | None,
    env: str | None,
    everything: bool,
    check: bool,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    """Is anything wrong? What needs attention comes first."""
    report = asking.ask(Status(schedule, env), state_dir)
    if as_json:
        print_json(report.schedules)
    elif schedule and report.schedules:
        _show_each(report)
    else:
        limit = None if everything or not sys.stdout.isatty() else _SCREENFUL
        _show_overview(report, limit)
    if check and (_troubled(report.schedules) or _troubled(report.agents)):
        sys.exit(1)


def _troubled(rows: list[ScheduleStatus] | list[AgentStatus]) -> int:
    return sum(any(concern.severity != "note" for concern in row.concerns) for row in rows)


def _show_overview(report: StatusReport, limit: int | None) -> None:
    several_envs = len({row.env for row in report.schedules} | {a.env for a in report.agents}) > 1
    concerns = [
        (concern, f"{name} in {env}" if several_envs else name)
        for name, env, own in [
            *[(row.schedule, row.env, row.concerns) for row in report.schedules],
            *[(agent.agent, agent.env, agent.concerns) for agent in report.agents],
        ]
        for concern in own
    ]
    concerns.sort(key=lambda pair: list(_SEVERITY_COLOURS).index(pair[0].severity))
    write_lines([_headline(report), *[_concern_line(*pair) for pair in concerns[:limit]]])
    _say_more(concerns, limit)

    now = report.time
    columns: Columns[ScheduleStatus] = {
        "schedule": lambda row: row.schedule,
        "env": lambda row: row.env,
        "state": _state_cell,
        "version": lambda row: row.version,
        "placement": _placement,
        "next tick": lambda row: time_cell(row.next_tick, now),
        "last outcome": lambda row: asking.outcome_cell(row.last_outcome),
        "last success": lambda row: time_cell(row.last_success, now),
    }
    agent_columns: Columns[AgentStatus] = {
        "agent": lambda agent: agent.agent,
        "env": lambda agent: agent.env,
        **_contact_columns(now),
    }
    if not several_envs:
        del columns["env"], agent_columns["env"]
    _show_rows(report.schedules, columns, limit)
    # A host that has never had a hub has no contact or backlog to show.
    _show_rows([agent for agent in report.agents if agent.last_contact], agent_columns, limit)


def _show_each(report: StatusReport) -> None:
    now = report.time
    for row in report.schedules:
        title = styled(one_line(row.schedule + (f" in {row.env}" if row.env else "")), "bold")
        state = styled(row.state, _state_cell(row).style)
        last = row.last_outcome and f"{row.last_outcome}, {_dated(row.last_run, now)}"
        fields = {
            "Version": row.version,
            "Runs": row.trigger,
            "Next tick": _dated(row.next_tick, now),
            "Running": ", ".join(row.running),
            "Last outcome": last,
            "Last message": row.last_message,
            "Last run ID": row.last_run_id,
            "Last success": _dated(row.last_success, now) or "never",
            "So far": f"{counted(row.runs, 'run')}, {row.failures:,} failed",
            "Failover": "armed" if row.failover_armed else None,
        }
        names = {copy.agent for copy in row.copies}
        agents = [each for each in report.agents if each.env == row.env and each.agent in names]
        write_lines(
            [
                *([] if row is report.schedules[0] else [""]),
                f"{title}: {state}",
                *[_concern_line(concern) for concern in row.concerns],
                *[_concern_line(c, agent.agent) for agent in agents for c in agent.concerns],
                "",
                *[f"{name:<14}{one_line(value)}" for name, value in fields.items() if value],
            ]
        )
        columns: Columns[Copy] = {
            "agent": lambda copy: copy.agent,
            "role": lambda copy: copy.role,
            "version": lambda copy: copy.version,
            **_contact_columns(now),
        }
        _show_rows([copy for copy in row.copies if copy.last_contact], columns, None)


def _headline(report: StatusReport) -> str:
    envs = {row.env for row in report.schedules} | {agent.env for agent in report.agents}
    where = f" in {env}" if len(envs) == 1 and (env := envs.pop()) else ""
    troubled = {"schedule": _troubled(report.schedules), "agent": _troubled(report.agents)}
    if total := sum(troubled.values()):
        what = " and ".join(counted(count, noun) for noun, count in troubled.items() if count)
        return styled(f"{what} {'needs' if total == 1 else 'need'} attention{where}.", "bold")
    if not report.schedules:
        return f"Nothing is scheduled{where}. Start with `shiftbell run PATH --env ENV`."
    what = f"{counted(len(report.schedules), 'schedule')}, {counted(len(report.agents), 'agent')}"
    return styled(f"All is well{where}: {what}.", "green")


def _concern_line(concern: Concern, subject: str | None = None) -> str:
    mark = styled(concern.severity.ljust(len("warning")), _SEVERITY_COLOURS[concern.severity])
    text = f"{subject}: {concern.message}" if subject else concern.message
    return f"  {mark}  {one_line(text)}"


def _contact_columns(now: datetime) -> Columns[AgentStatus | Copy]:
    def contact(row: AgentStatus | Copy) -> object:
        return Styled("connected", "green") if row.connected else time_cell(row.last_contact, now)

    return {"last contact": contact, "backlog": lambda row: row.backlog}


def _show_rows[T](rows: list[T], columns: Columns[T], limit: int | None) -> None:
    if rows:
        write_lines([""])
        show(rows[:limit], columns)
        _say_more(rows, limit)


def _say_more[T](rows: list[T], limit: int | None) -> None:
    if limit and len(rows) > limit:
        write_lines([styled(f"  and {len(rows) - limit:,} more, which --all shows", "dim")])


def _state_cell(row: ScheduleStatus) -> Styled:
    return Styled(row.state, _STATE_COLOURS.get(row.state, "yellow"))


def _placement(row: ScheduleStatus) -> str | None:
    by_role = {copy.role: copy.agent for copy in row.copies}
    if leader := by_role.get("leader"):
        return f"{leader}, standby {by_role['standby']}" if "standby" in by_role else leader
    if "shared" in by_role:  # an agent's own store does not say who leads
        return "here or elsewhere"
    if row.matching_agents > 2:
        return counted(row.matching_agents, "agent")
    return ", ".join(copy.agent for copy in row.copies)


def _dated(time: datetime | None, now: datetime) -> str | None:
    if time is None:
        return None
    exact = format_time(to_millis(time.replace(microsecond=0)))
    return f"{exact} ({distance})" if isinstance(distance := time_cell(time, now), str) else exact
