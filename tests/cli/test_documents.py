import json
import re
from pathlib import Path

import pytest

from shiftbell.documents import load

ROOT = Path(__file__).parents[2]


async def test_init_writes_a_schedule_that_validates_and_fires_at_two(shiftbell, tmp_path):
    await shiftbell("init", "cleanup", "--kind", "schedule", "--project", "finance")
    assert "finance/cleanup: At 02:00 every day" in (await shiftbell("validate", ".")).out

    [row] = (await shiftbell("next", "cleanup.yaml", "--after", "2027-01-04", "--json")).rows
    assert row["next"][:2] == ["2027-01-04T02:00:00Z", "2027-01-05T02:00:00Z"]

    (tmp_path / "cleanup.yaml").write_text("mine")
    assert "already exists" in (await shiftbell("init", "cleanup", code=1)).err
    assert (tmp_path / "cleanup.yaml").read_text() == "mine"
    assert "not a name" in (await shiftbell("init", "../cleanup", code=2)).err


async def test_validate_reports_every_error_and_exits_with_two(shiftbell, tmp_path):
    text = "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: a}\nspec:\n  comand: x\n"
    (tmp_path / "a.yaml").write_text(text + '  "\\e[31m": x\n')

    result = await shiftbell("validate", "a.yaml", "absent.yaml", code=2)
    assert re.findall(r"^\S+:", result.err, re.M) == ["a.yaml:5:", "a.yaml:6:", "absent.yaml:"]
    assert "\x1b" not in result.err

    [row] = (await shiftbell("validate", "-", "--json", stdin=text, code=2)).rows
    assert (row["level"], row["line"]) == ("error", 5)


async def test_next_shows_a_cron_in_words_whatever_the_hosts_zone(shiftbell):
    options = ["--after", "2027-01-04T02:00:00Z", "--count", "2"]
    result = await shiftbell("next", "0/30 * * * * ?", *options, env={"TZ": "Asia/Tokyo"})
    assert result.out == "Every 30 seconds\n2027-01-04T02:00:30Z\n2027-01-04T02:01:00Z\n"

    result = await shiftbell("next", "@daily", "--timezone", "Asia/Tokyo", *options)
    assert "2027-01-04T15:00:00Z  Tue 2027-01-05 00:00:00 JST" in result.out
    assert "never fires" in (await shiftbell("next", "0 0 30 2 *")).out
    assert "0-23" in (await shiftbell("next", "0 24 * * *", code=2)).err
    assert "in quotes" in (await shiftbell("next", "0", "2", "a.yaml", code=2)).err


async def test_next_follows_a_timers_delay_and_count(shiftbell):
    route = "- from: { uri: 'timer:t?period=1m&delay=5m&repeatCount=2', steps: [log: hi] }"
    [row] = (await shiftbell("next", "-", "--after", "2027-01-04", "--json", stdin=route)).rows
    assert row["next"] == ["2027-01-04T00:05:00Z", "2027-01-04T00:06:00Z"]


@pytest.mark.parametrize("args", [("validate", ROOT / "examples/backup.yaml"), ("next", "@daily")])
async def test_the_quick_commands_load_no_heavy_library(shiftbell, args):
    result = await shiftbell(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = set(re.findall(r"\| +(\w+)$", result.err, re.M))
    assert "click" in loaded
    assert not loaded & {"asyncio", "rich", "aiohttp", "sqlalchemy", "croniter"}


async def test_an_imported_job_runs_as_cron_ran_it(shiftbell, tmp_path):
    crontab = f'HOME={tmp_path}\nWHO = "Joe"\n@reboot x\n@daily (echo $WHO 5\\%; cat) >mail%a%b\n'
    result = await shiftbell("import", "crontab", "-", stdin=crontab, env={"TZ": "UTC"}, code=1)
    assert "-:3: Not imported. @reboot" in result.err
    assert "timezone: UTC" in result.out

    (tmp_path / "jobs.yaml").write_text(result.out)
    await shiftbell("run", "jobs.yaml", "--once")
    assert (tmp_path / "mail").read_text() == "Joe 5%\na\nb\n"


async def test_the_schema_has_the_keys_that_the_manual_lists(shiftbell):
    spec = json.loads((await shiftbell("schema")).out)["$defs"]["Command"]
    manual = (ROOT / "docs/documents.md").read_text()
    assert [key for key in spec["properties"] if f"`{key}`" not in manual] == []
    assert (spec["required"], spec["additionalProperties"]) == (["command"], False)


def test_the_examples_are_valid():
    documents = load(sorted((ROOT / "examples").glob("*.yaml")))
    assert (documents.problems, documents.notes) == ([], [])
    assert documents.schedules
