import socket
import sys
from pathlib import Path

import click

from shiftbell.errors import InvalidError
from shiftbell.times import DAY, Millis
from shiftbell_cli.printing import busy, json_option, warn
from shiftbell_cli.types import DURATION, EXISTING_PATH, FOLDER, PAIR, SIZE, TEXT, TIME


@click.command("run")
@click.argument("paths", metavar="PATH...", type=EXISTING_PATH, nargs=-1, required=True)
@click.option("--once", is_flag=True, help="Run now, and exit with the command's code.")
@click.option("--dry-run", is_flag=True, help="Show what would run and when; start nothing.")
@click.option("--for", "span", type=DURATION, help="How far a dry run looks. Default: 24h.")
@click.option("--after", type=TIME, help="When a dry run begins. Default: now.")
@click.option("--set", "variables", type=PAIR, multiple=True, help="A variable's value.")
@click.option("--state-dir", type=FOLDER, help="Default: one for these paths, in ~/.local/state.")
@click.option(
    "--name", type=TEXT, default=socket.gethostname, help="This agent's name. Default: the host's."
)
@click.option("--slots", type=click.IntRange(min=1), help="How many commands may run at once.")
@click.option("--max-disk", type=SIZE, help="The most that records and logs may take.")
@click.option("--env", help="Instead, apply to the hub, deploy in this environment and follow.")
@click.option("--no-logs", is_flag=True, help="Apply and deploy, but do not follow.")
@json_option
def command(
    paths: tuple[Path, ...],
    once: bool,
    dry_run: bool,
    span: Millis | None,
    after: Millis | None,
    variables: tuple[tuple[str, str], ...],
    state_dir: Path | None,
    name: str,
    slots: int | None,
    max_disk: int | None,
    env: str | None,
    no_logs: bool,
    as_json: bool,
) -> None:
    """Stay up and fire the schedules in PATH. If none has a trigger, run them once."""
    on_hub = env is not None or no_logs
    if once + dry_run + on_hub > 1:
        raise InvalidError("Choose one of --once, --dry-run and --env.")
    if (span is not None or after is not None) and not dry_run:
        raise InvalidError("--for and --after need --dry-run.")
    if on_hub:
        if variables or state_dir or slots or max_disk:
            raise InvalidError(
                "--set, --state-dir, --slots and --max-disk are for runs on this host. "
                "With --env, give values with `shiftbell variable set`."
            )
        from shiftbell_cli.deploy_and_follow import deploy_and_follow
        from shiftbell_cli.remote import FALLBACK_ENV, default_env

        deploy_and_follow(paths, env or default_env() or FALLBACK_ENV, not no_logs, as_json)
        return

    from shiftbell_agent.schedule_files import ScheduleFiles

    files = ScheduleFiles(paths, dict(variables))
    with busy("Reading documents"):
        files.read()
    files.check()
    if not files.jobs:
        raise InvalidError(f"There is no schedule in {paths[0]}. `shiftbell init NAME` writes one.")
    for warning in files.warnings():
        warn(warning)
    if dry_run:
        from shiftbell_cli.dry_run import show_forecast

        schedules = [job.schedule for job in files.jobs]
        show_forecast(schedules, name, after, DAY if span is None else span, as_json)
        return

    from shiftbell_agent.agent import Agent, AgentOptions
    from shiftbell_agent.service import run_in_process, run_once, serve
    from shiftbell_agent.store import DEFAULT_MAX_DISK

    once = once or not any(job.has_trigger for job in files.jobs)
    options = AgentOptions(
        state_dir=state_dir or (_scratch_folder() if once else _folder_for(paths)),
        name=name,
        schedules=paths,
        slots=slots,
        max_disk=DEFAULT_MAX_DISK if max_disk is None else max_disk,
        json=as_json,
        once=once,
    )
    if once:
        sys.exit(run_in_process(lambda: run_once(Agent(options), files.jobs)))
    run_in_process(lambda: serve(Agent(options, files=files)))


def _scratch_folder() -> Path:
    from tempfile import TemporaryDirectory

    folder = TemporaryDirectory(prefix="shiftbell-")
    return Path(click.get_current_context().with_resource(folder))


def _folder_for(paths: tuple[Path, ...]) -> Path:
    """The same paths share their ledger across restarts, and different ones can run together."""
    import zlib

    from shiftbell_cli.places import default_state_dir

    resolved = sorted(path.resolve() for path in paths)
    checksum = zlib.crc32(b"\0".join(map(bytes, resolved)))
    return default_state_dir("run") / f"{resolved[0].stem[:100]}-{checksum:08x}"
