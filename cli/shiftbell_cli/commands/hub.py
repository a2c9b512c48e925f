import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import click

from shiftbell.systemd import credential
from shiftbell_cli.hosting import log_to_stderr, require_hub
from shiftbell_cli.places import default_state_dir
from shiftbell_cli.printing import busy, say
from shiftbell_cli.types import ADDRESS, EXISTING_FILE, FOLDER, PUBLIC_URL


def store_options[F: Callable[..., object]](function: F) -> F:
    function = click.option(
        "--database",
        metavar="URL",
        envvar="SHIFTBELL_DATABASE",
        default=lambda: credential("database"),
        help="A postgresql:// URL, also read from SHIFTBELL_DATABASE. Default: SQLite.",
    )(function)
    return click.option(
        "--state-dir",
        type=FOLDER,
        default=lambda: default_state_dir("hub"),
        help="Holds the key, admin.token and the SQLite store.",
    )(function)


@click.group("hub", invoke_without_command=True)
@click.option("--listen", type=ADDRESS, default="127.0.0.1:8470", show_default=True)
@store_options
@click.option("--tls-cert", type=EXISTING_FILE, help="Default off loopback: the hub makes one.")
@click.option("--tls-key", type=EXISTING_FILE, help="The certificate's key.")
@click.option("--behind-proxy", is_flag=True, help="Speak plain HTTP to a proxy that does the TLS.")
@click.option(
    "--public-url", type=PUBLIC_URL, help="How people reach the hub, for links in alerts."
)
@click.pass_context
def command(
    context: click.Context,
    listen: tuple[str, int],
    state_dir: Path,
    database: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_proxy: bool,
    public_url: str | None,
) -> None:
    """Run the hub, or back it up, restore it or move it."""
    require_hub()
    if name := context.invoked_subcommand:
        context.default_map = {name: {"state_dir": state_dir, "database": database}}
        return
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key goes with --tls-cert.")
    log_to_stderr()
    logging.getLogger("shiftbell_hub").info("Starting the hub in %s", state_dir)
    import uvloop

    from shiftbell_hub.hub import HubOptions
    from shiftbell_hub.service import serve

    options = HubOptions(
        state_dir=state_dir,
        host=listen[0],
        port=listen[1],
        database=database,
        tls_cert=tls_cert,
        tls_key=tls_key,
        behind_proxy=behind_proxy,
        public_url=public_url,
    )
    uvloop.run(serve(options))


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@store_options
def backup(file: Path, state_dir: Path, database: str | None) -> None:
    """Write the store and its key to FILE. The hub may be running."""
    with busy("Backing up"):
        from shiftbell_hub import maintenance

        asyncio.run(maintenance.back_up(state_dir, database, file))
    say(f"Wrote {file}. It holds the key to every secret, so keep it as safe as they are.")


@command.command()
@click.argument("file", type=EXISTING_FILE)
@store_options
def restore(file: Path, state_dir: Path, database: str | None) -> None:
    """Fill an empty store from the backup in FILE."""
    with busy("Restoring"):
        from shiftbell_hub import maintenance

        asyncio.run(maintenance.restore(file, state_dir, database))
    say(f"Restored {file}. Start the hub, and agents will send again what they still hold.")


@command.command()
@store_options
def move(state_dir: Path, database: str | None) -> None:
    """Move a stopped hub's SQLite store into an empty PostgreSQL database."""
    if not database:
        raise click.UsageError("Name the PostgreSQL database with --database.")
    with busy("Moving"):
        from shiftbell_hub import maintenance

        kept = asyncio.run(maintenance.move(state_dir, database))
    say(f"Moved. Start the hub with --database from now on. The old store is now {kept}.")


@command.command("reset-admin")
@store_options
def reset_admin(state_dir: Path, database: str | None) -> None:
    """Write a new admin.token, for when every admin token is lost."""
    with busy("Making a token"):
        from shiftbell_hub import maintenance

        file = asyncio.run(maintenance.reset_admin(state_dir, database))
    say(f"Wrote a new token to {file}. Earlier tokens work until you revoke them.")
