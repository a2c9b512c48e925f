import click
import orjson

from shiftbell.documents.json_schema import json_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of documents, for editors.

    Save it, and start a document with the comment `# yaml-language-server: $schema=FILE`.
    """
    click.echo(orjson.dumps(json_schema(), option=orjson.OPT_INDENT_2))
