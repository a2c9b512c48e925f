from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from shiftbell.addresses import is_loopback
from shiftbell_cli.hosting import require_hub
from shiftbell_cli.printing import say
from shiftbell_cli.types import ADDRESS, EXISTING_PATH, FOLDER, PAIR


@click.command("dev")
@click.argument("paths", metavar="PATH...", type=EXISTING_PATH, nargs=-1, required=True)
@click.option("--listen", type=ADDRESS, default="127.0.0.1:8470", show_default=True)
@click.option("--state-dir", type=FOLDER, help="Keep the history here. Default: discard it.")
@click.option("--set", "variables", type=PAIR, multiple=True, help="A variable's value.")
def command(
    paths: tuple[Path, ...],
    listen: tuple[str, int],
    state_dir: Path | None,
    variables: tuple[tuple[str, str], ...],
) -> None:
    """Run a hub, an agent and the pages in one process, with PATH deployed to devtest.

    Edits are deployed as you save them.
    """
    require_hub()
    if not is_loopback(listen[0]):
        raise click.UsageError("dev listens only on loopback. For more, use `shiftbell hub`.")
    say("Starting a hub and an agent.")
    from shiftbell_agent.service import run_in_process
    from shiftbell_cli.workbench import Workbench

    with nullcontext(state_dir) if state_dir else TemporaryDirectory() as folder:
        workbench = Workbench(paths, dict(variables), Path(folder))
        run_in_process(lambda: workbench.serve(*listen))
