"""Whether each schedule's command exists and can run. Nothing is started."""

import os
from collections.abc import Iterator

from shiftbell.dispatching import resolve_assignment
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule
from shiftbell.wording import counted
from shiftbell_agent.command import CannotStartError, build_command
from shiftbell_agent.diagnosis import likely_cause
from shiftbell_agent.masking import mask
from shiftbell_agent.schedule_files import ScheduleFiles
from shiftbell_agent.veto import starts_of_schedule
from shiftbell_cli.doctor.finding import Finding
from shiftbell_cli.doctor.setup import Setup, acting_as
from shiftbell_cli.doctor.state import Kept


def check_commands(setup: Setup, kept: Kept) -> Iterator[Finding]:
    files = ScheduleFiles(setup.schedules, setup.variables)
    files.read()
    faults = list(files.problems.values())
    for job in files.jobs:
        faults += [f"{job.schedule.name}: {fault}" for fault in _faults(job.schedule, setup)]
    for assignment in kept.deployed:
        try:
            schedule = resolve_assignment(assignment, kept.secrets)
            refusal = setup.veto.refusal(schedule)
            found = [f"{refusal}."] if refusal else _faults(schedule, setup)
        except InvalidError as error:
            found = [str(error)]
        faults += [f"{assignment.schedule.name}: {fault}" for fault in found]

    for fault in faults:
        yield Finding("commands", "problem", mask(fault, tuple(kept.secrets.values())))
    if not faults:
        count = len(files.jobs) + len(kept.deployed)
        message = f"{counted(count, 'schedule')} can start." if count else "There are no schedules."
        yield Finding("commands", "ok", message)


def _faults(schedule: Schedule, setup: Setup) -> list[str]:
    try:
        account = build_command(schedule, {}, {}).account
    except CannotStartError as error:
        return [f"{error}."]
    path = schedule.env.get("PATH", setup.search_path)
    starts = [
        (program, os.path.join(setup.working_dir, folder or "") or None)
        for program, folder in starts_of_schedule(schedule)
    ]
    with acting_as(account):
        causes = {program: likely_cause(program, folder, path) for program, folder in starts}
    return [f"{program} cannot start. {cause}" for program, cause in causes.items() if cause]
