import os
import pty
import signal

import pytest

from tests.observing.conftest import ENV, output
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record
from tests.support.waiting import eventually

HOSTILE = "[red]:cd: \x1b[2J<b>"
SHOWN = "[red]:cd: \\x1b[2J<b>"


@pytest.fixture
def database():
    return None


@pytest.fixture(autouse=True)
async def plant(site, hub, admin_token, past):
    site.use_hub(hub.url, admin_token)
    await past.deploy()
    await past.agent("line-1")
    await past.holds("line-1")
    await past.records(record(-2), record(-1, outcome="failed", exit_code=3, message=HOSTILE))
    await past.chunks(output("run--1", START + 250, f"first\n{HOSTILE}\n", stream="stderr"))


async def test_json_has_the_documented_fields(shiftbell):
    assert (await shiftbell("logs", SCHEDULE, "--query", "[RED]", "--json")).rows == [
        {
            "time": "2027-01-04T12:00:00.250Z",
            "schedule": SCHEDULE,
            "run_id": "run--1",
            "agent": "line-1",
            "stream": "stderr",
            "line": HOSTILE,
        }
    ]
    options = ["--env", ENV, "--family", "schedule", "--integration", SCHEDULE, "--with-body"]
    events = (await shiftbell("events", "list", *options, "--since", "2027-01-04", "--json")).rows
    assert [(event["family"], event["body"]["failed"]) for event in events] == [
        ("schedule", False),
        ("schedule", True),
    ]
    [row] = (await shiftbell("status", "--json", "--check", code=1)).rows
    assert (row["state"], row["last_success"]) == ("failing", "2027-01-04T11:59:58Z")


async def test_pipes_get_plain_lines(shiftbell):
    for args, expected in [
        (["status", SCHEDULE], f"Failed on line-1 at 2027-01-04T11:59:59Z. {SHOWN}"),
        (["logs", SCHEDULE], f"12:00:00.250Z {SCHEDULE} line-1 run--1 stderr | {SHOWN}\n"),
        (["why", SCHEDULE, "--at", "2027-01-04 11:59:59"], f"as run run--1. {SHOWN}"),
        (["metrics", "--since", "2027-01-04"], f"{SCHEDULE}  {ENV}  2     1"),
        (["get", "fleet"], f"{SCHEDULE}  {ENV}  line-1  active  0.1.0"),
        (["get", "schedules"], "(0 * * * *)"),
        (["get", "agents"], f"line-1  {ENV}  connected"),
    ]:
        printed = (await shiftbell(*args)).out
        assert expected in printed and "\x1b" not in printed


async def test_a_terminal_shows_a_jobs_text_as_text(site):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def has_the_agents():
        try:
            shown.extend(os.read(ours, 65536))
        except BlockingIOError:
            return False
        return b"connected" in shown

    try:
        site.start("status", stdout=theirs, env={"COLUMNS": "120", "TERM": "xterm"})
        await eventually(has_the_agents)
    finally:
        os.close(ours)
        os.close(theirs)
    assert b"1 schedule needs attention in devtest." in shown
    assert SHOWN.encode() in shown and b"\x1b[2J" not in shown


async def test_reading_moves_a_reader_and_rewinding_moves_it_back(shiftbell):
    reader = ["erp", "--schedule", SCHEDULE, "--env", ENV]
    [first] = (await shiftbell("reader", "read", *reader, "--limit", 1, "--json")).rows
    assert (first["run_id"], first["failed"]) == ("run--2", False)
    assert [row["lag"] for row in (await shiftbell("reader", "list", "--json")).rows] == [1]
    rewound = await shiftbell("reader", "rewind", *reader)
    assert rewound.out == f"erp now has 2 records of {SCHEDULE} to read in {ENV}.\n"


async def test_following_prints_as_lines_come_and_ends_quietly(site, past):
    # A test run in the background would hand down an ignored SIGINT.
    logs = [site.program, "logs", SCHEDULE, "--follow"]
    following = site.start("--default-signal=INT", *logs, program="env")
    await following.printed("first")
    await past.chunks(output("run-5", START, "later\n"))
    await following.printed("later")
    following.signal(signal.SIGINT)
    assert await following.exited() == 0


async def test_mistakes_get_a_message(shiftbell):
    assert "is not a time" in (await shiftbell("why", SCHEDULE, "--at", "soon", code=2)).err
    assert "Check --state-dir" in (await shiftbell("status", "--state-dir", "none", code=1)).err
