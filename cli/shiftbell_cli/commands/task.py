import click


@click.command("task", hidden=True)
def command() -> None:
    """Run the route or pipeline that an agent hands over."""
    from shiftbell_agent.tasks.child import main

    main()
