import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS), case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
    bash, in ~/.bashrc:    eval "$(shiftbell completion bash)"
    zsh, in ~/.zshrc:      eval "$(shiftbell completion zsh)"
    fish, in config.fish:  shiftbell completion fish | source
    """
    program = context.find_root().command
    click.echo(SHELLS[shell](program, {}, "shiftbell", "_SHIFTBELL_COMPLETE").source())
