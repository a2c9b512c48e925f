"""What a command is given, and what becomes of all that it may print or do."""

import os
import pty
import shutil

import pytest

from shiftbell.schedule import Task
from shiftbell_agent.lines import CONTINUES
from shiftbell_agent.veto import Veto
from tests.support.rig import Rig, job
from tests.support.waiting import eventually


async def run(rig, script="true", cause="manual", **fields):
    return await rig.scheduler.run_now(job("plant/job", script, **fields), cause).ended


async def test_a_command_gets_its_variables_and_folder_but_no_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTBELL_TOKEN", "the-agents-own")
    async with Rig(tmp_path / "agent") as rig:
        rig.scheduler.env = "production"
        record = await run(rig, "env; cat", env={"LINE": "a b"}, working_dir=str(tmp_path))
        assert set(rig.lines()) >= {
            f"SHIFTBELL_RUN_ID={record.run_id}",
            "SHIFTBELL_SCHEDULE=plant/job",
            "SHIFTBELL_SCHEDULED_AT=2027-01-04T12:00:00Z",
            "SHIFTBELL_ATTEMPT=1",
            "SHIFTBELL_AGENT=line-1",
            "SHIFTBELL_ENV=production",
            "LINE=a b",
            f"PWD={tmp_path.resolve()}",
        }
        assert "the-agents-own" not in "".join(rig.lines())


async def test_no_shell_is_implied(rig):
    await run(rig, command="echo", args=("$HOME", "; id", "*"))
    assert rig.lines() == ["$HOME ; id *"]


@pytest.mark.parametrize(
    ("script", "code", "last_line"),
    [
        ("echo fine >&2", 0, "The command exited with 0."),
        ("exit 3", 3, "The command exited with 3."),
        (
            r"printf 'a\ndisk full\n\n' >/dev/stderr; exit 3",
            3,
            "The command exited with 3: disk full",
        ),
        ("kill -KILL $$", 137, "The command was ended by SIGKILL."),
    ],
)
async def test_the_last_line_says_how_the_command_ended(rig, script, code, last_line):
    record = await run(rig, script)
    assert (record.exit_code, record.message, rig.lines("system")) == (code, last_line, [last_line])


async def test_a_command_that_cannot_start_gives_the_systems_words_and_the_cause(rig, tmp_path):
    def script(name, text, mode=0o755):
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(mode)
        return {"command": str(tmp_path / name)}

    cases = [
        (
            script("crlf", b"#!/bin/sh\r\ntrue\r\n"),
            "No such file or directory. Its first line ends",
        ),
        (script("bare", b"true\n"), "Exec format error. It has no first line such as #!/bin/sh."),
        (script("plain", b"#!/bin/sh\n", 0o644), "Permission denied. It is not executable"),
        (script("alien", b"#!/no/such\n"), "Its interpreter /no/such does not exist."),
        ({"command": "no-such-program"}, "It is not on the PATH."),
        ({"command": "ls -l"}, "No shell is implied"),
        ({"working_dir": "/no/such"}, "The working directory /no/such does not exist."),
        ({"command": "echo", "args": ("a\0b",)}, "holds a NUL"),
        ({"command": "echo", "args": ("\ud800",)}, "surrogates not allowed"),
        ({"user": "no-such-user"}, "this host has no user 'no-such-user'"),
    ]
    for fields, words in cases:
        record = await run(rig, **fields)
        assert (record.outcome, record.started_at) == ("not-started", None)
        assert words in record.message


async def test_odd_bytes_arrive_and_harm_nothing_around_them(rig):
    record = await run(rig, r"printf 'é\377\000\n10%%\r20%%\r\nend'; printf '\377bad' >&2; false")
    assert rig.lines() == ["é\udcff\0", "10%", "20%", "end"]
    assert record.message.endswith("\ufffdbad")


async def test_ten_megabytes_with_no_newline_are_split_and_later_lines_survive(rig):
    record = await run(rig, r"head -c 10000000 /dev/zero | tr '\0' x; echo; echo later")
    *parts, later = lines = rig.lines()
    assert "".join(parts).replace(CONTINUES.decode().rstrip(), "") == "x" * 10_000_000
    assert (later, record.lines) == ("later", len(lines) + 1)


async def test_a_flood_is_printed_and_stored_whole_and_in_order(rig):
    record = await run(rig, "seq 100000")
    expected = [str(number) for number in range(1, 100_001)]
    assert rig.lines() == expected
    printed = (await rig.printed()).splitlines()
    assert printed[0] == f"2027-01-04T12:00:00.000Z plant/job {record.run_id} stdout | 1"
    assert [line.partition(" | ")[2] for line in printed[:-1]] == expected


async def test_a_tick_runs_beside_a_flood_on_standard_error(rig, gate):
    script = f"yes {'x' * 999} | head -n 20000 >&2; {gate.script}"
    flood = rig.scheduler.run_now(job("plant/flood", script), "manual")
    await eventually(lambda: flood.transcript.lines)
    rig.scheduler.set_jobs("host", [job("plant/pulse", every=1000)])
    rig.clock.advance(1000)
    [record] = await eventually(lambda: rig.records("plant/pulse"))
    assert (record.outcome, record.started_at) == ("succeeded", record.scheduled_at)
    gate.open()
    assert (await flood.ended).outcome == "succeeded"


async def test_a_background_child_that_holds_the_pipe_does_not_hold_the_run(rig, gate):
    record = await run(rig, f"({gate.script}) & printf done")
    assert (record.outcome, rig.lines()) == ("succeeded", ["done"])


async def test_secrets_are_masked_before_they_are_printed_or_stored(rig, gate):
    script = f"printf hunt; {gate.script}; echo er2; printf 'line-one\\nline-two' >&2; false"
    secrets = ("hunter2", "line-one\nline-two")
    running = rig.scheduler.run_now(job("plant/job", script, secrets=secrets), "manual")
    await gate.reached()
    gate.open()
    assert (await running.ended).message == "The command exited with 1: ***"
    assert (
        "could not start: /no/***:"
        in (await run(rig, command="/no/hunter2", secrets=secrets)).message
    )
    assert rig.lines() == ["***"]
    kept = [file.read_bytes() for file in rig.state_dir.iterdir() if file.is_file()]
    for data in [(await rig.printed()).encode(), *kept]:
        assert b"hunter2" not in data
        assert b"line-two" not in data


async def test_a_terminal_is_shown_escapes_as_text(tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_ended():
        with open(screen, "rb", buffering=0, closefd=False) as reader:
            shown.extend(reader.read(4096) or b"")
        return b"exited" in shown

    async with Rig(tmp_path / "agent", output=terminal) as rig:
        await run(rig, r"printf '\033[2J[/var/log] \377 \342\200\256\n'")
        await eventually(has_ended)
    os.close(screen)
    os.close(terminal)
    assert rb"\x1b[2J[/var/log] \xff \u202e" in shown
    assert b"\x1b" not in shown


async def test_commands_go_on_while_nobody_reads_and_the_gap_is_reported(tmp_path):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    read = bytearray()

    def reports_the_gap():
        with open(reader, "rb", closefd=False) as file:
            read.extend(file.read() or b"")
        rig.agent.printer.info("Anyone there?")
        return b"stored but not printed" in read

    async with Rig(tmp_path / "agent", output=writer) as rig:
        record = await run(rig, f"yes {'x' * 999} | head -n 12000")
        assert (record.outcome, len(rig.lines())) == ("succeeded", 12_000)
        await eventually(reports_the_gap)
        os.close(reader)
        assert (await run(rig, "echo closed")).outcome == "succeeded"
    os.close(writer)


async def test_the_host_vetoes_the_hub_but_not_its_own_schedules(tmp_path):
    async with Rig(tmp_path / "agent", allow_commands=("echo",)) as rig:
        marker = tmp_path / "ran"
        theirs = job("hub/shell", f"touch {marker}", every=1000)
        await rig.give(theirs, source="hub")
        await rig.give(job("host/shell", every=1000))
        await rig.advance(1000)
        for cause in "invoke", "manual":  # the hub chooses this word too
            assert (await rig.scheduler.run_now(theirs, cause).ended).outcome == "not-started"
        assert (rig.outcomes("hub/shell")[0], rig.outcomes("host/shell")) == (
            "not-started",
            ["succeeded"],
        )
        assert "--allow-command" in rig.scheduler.problems["hub/shell"]
        assert not marker.exists()
        assert (await run(rig, cause="invoke", command="echo")).outcome == "succeeded"


async def test_a_refusal_shows_no_secret_and_a_slip_in_the_list_is_named(tmp_path):
    async with Rig(tmp_path / "agent", allow_commands=("/no/such", "shiftbell:route")) as rig:
        hidden = job("a/b", command="/opt/hunter2/go", secrets=("hunter2",), every=1000)
        await rig.give(hidden, source="hub")
        await rig.advance(1000)
        assert "/opt/***/go" in rig.scheduler.problems["a/b"]
        printed = await rig.printed()
        assert "hunter2" not in printed
        assert printed.count("there is no such program") == 1


def test_neither_variables_nor_folders_get_around_the_veto(tmp_path):
    echo = shutil.which("echo")
    shutil.copy(echo, tmp_path / "echo")
    (tmp_path / "alias").symlink_to(echo)
    strict = Veto((echo,))
    lenient = Veto((echo,), ("PLANT_*", "PATH"), (str(tmp_path),))

    def allows(veto, command="echo", **fields):
        return veto.refusal(job("a/b", command=command, **fields).schedule) is None

    assert allows(strict)
    assert allows(lenient, env={"PLANT_LINE": "3"}, working_dir=str(tmp_path))
    assert not allows(strict, env={"LD_PRELOAD": "x.so"})
    assert not allows(strict, working_dir=str(tmp_path))
    assert not allows(strict, str(tmp_path / "alias"))
    assert not allows(strict, "", task=Task("pipeline", {}))
    assert not allows(strict, "", task=Task("function", {"newer": "words"}))
    assert not allows(strict, "/bin\0/echo")
    assert not allows(lenient, env={"PATH": str(tmp_path)})
    assert not allows(lenient, env={"PATH": ""}, working_dir=str(tmp_path))
    assert not allows(lenient, "./echo", working_dir=str(tmp_path))
    assert not allows(lenient, working_dir=f"{tmp_path}/..")
