import sys

import click
import pytest

from shiftbell_cli.main import SUMMARIES
from shiftbell_cli.main import shiftbell as group
from shiftbell_cli.printing import MOST_FOLDED_ROWS, Styled, show


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_listed_command_exists_and_explains_itself(name):
    assert group.get_command(click.Context(group), name).help


async def test_a_mistyped_command_gets_a_suggestion(shiftbell):
    assert "status" in (await shiftbell("statsu", code=2)).err


def test_tables_show_escapes_and_markup_as_text(capsys):
    show(["\x1b[2J[/var/log]\n:cd:"], {"line": str})
    assert capsys.readouterr().out == "LINE\n\\x1b[2J[/var/log]\\n:cd:\n"


def test_a_long_table_on_a_terminal_keeps_its_columns_colours_and_escapes(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    columns = {"n": str, "state": lambda _: Styled("bad\x1b[2J", "red")}
    show(range(MOST_FOLDED_ROWS + 1), columns)
    _, *rows = capsys.readouterr().out.splitlines()
    assert len(rows) == MOST_FOLDED_ROWS + 1
    assert rows[7] == "7    \x1b[31mbad\\x1b[2J\x1b[0m"


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_login_remembers_the_hub_and_keeps_its_token_from_others(hub, admin_token, site):
    assert "shiftbell login" in (await site.run("env", "list", code=2)).err
    await site.run("login", hub.url, "--env", "production", stdin=f"\ufeff{admin_token}\r\n")
    assert (site.folder / "home/.config/shiftbell/login.json").stat().st_mode & 0o777 == 0o600
    token = (await site.run("token", "create", "--role", "agent", "--name", "hosts")).out
    assert token.startswith("sb_")
    assert token.count("\n") == 1
    listed = (await site.run("token", "list", "--env", "production", "--json")).rows
    assert [row["name"] for row in listed] == ["hosts"]
    elsewhere = {"SHIFTBELL_HUB": f"{hub.url}/other"}
    assert "No hub is known" in (await site.run("env", "list", env=elsewhere, code=2)).err


@pytest.mark.parametrize("columns", [60, 3])
def test_a_narrow_terminal_folds_sentences_before_it_cuts_names(capsys, monkeypatch, columns):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "xterm")
    name, runs = "finance/nightly-cleanup-of-the-ledgers", "At 02:00 on day 29 of the month"
    show([0], {"schedule": lambda _: name, "env": lambda _: "production", "runs": lambda _: runs})
    shown = click.unstyle(capsys.readouterr().out)
    assert max(map(len, shown.splitlines())) <= columns
    assert columns == 3 or shown.split()[3:] == [name, "production", *runs.split()]


@pytest.mark.parametrize("option", ["--name", "--label", "--set"])
async def test_an_argument_that_is_not_utf8_is_refused_at_once(shiftbell, option):
    assert "not UTF-8" in (await shiftbell("agent", option, "site=caf\udce9", code=2)).err
