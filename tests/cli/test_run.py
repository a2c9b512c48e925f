"""`run` and `agent` as real processes, on the real clock."""

import json
import os
import pwd
import resource
import signal
import subprocess
import sys
import textwrap

import pytest

from shiftbell_agent.procfs import group_lives
from tests.support.rig import Gate, document
from tests.support.site import INSTALLED
from tests.support.waiting import eventually


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def write(tmp_path):
    def write(*documents):
        (tmp_path / "jobs.yaml").write_text("---\n".join(documents))
        return "jobs.yaml"

    return write


async def outcomes(shiftbell):
    listed = await shiftbell("events", "list", "--state-dir", "state", "--with-body", "--json")
    return [row["body"]["outcome"] for row in listed.rows if row["family"] == "schedule"]


async def test_with_no_trigger_it_runs_once_and_passes_on_the_code(shiftbell, write, tmp_path):
    path = write(document("a", "cat; echo {{who}}; echo full >/dev/stderr; exit 3"))
    assert "no value for who" in (await shiftbell("run", path, code=2)).err
    values = ["--set", "who=ada", "--set", "woh=slip"]
    result = await shiftbell("run", path, *values, "--json", stdin="not for it", code=3)
    assert result.err.count("has no effect") == result.err.count("--set woh") == 1
    assert {(row["stream"], row["line"]) for row in result.rows} == {
        ("stdout", "ada"),
        ("stderr", "full"),
        ("system", "The command exited with 3: full"),
    }
    assert not list((tmp_path / "home").iterdir())


async def test_once_exits_with_124_for_a_timeout_and_127_for_no_start(shiftbell, write, tmp_path):
    path = write(document("a", "sleep 600 | cat", timeout="100ms", cron="@yearly"))
    await shiftbell("run", path, "--once", code=124)
    (tmp_path / "bare").write_text("true\n")
    (tmp_path / "bare").chmod(0o755)
    result = await shiftbell("run", write(document("a", command="./bare")), code=127)
    assert "./bare: Exec format error. It has no first line" in result.out


async def test_only_root_switches_to_another_user(shiftbell, write):
    script = "id -u > /dev/stdout; id -G; echo $USER; exit 5"
    path = write(document("a", script, user="nobody", workingDir="/"))
    is_root, nobody = os.geteuid() == 0, pwd.getpwnam("nobody")
    result = await shiftbell("run", path, "--json", code=5 if is_root else 127)
    *printed, last = [row["line"] for row in result.rows]
    assert printed == ([str(nobody.pw_uid), str(nobody.pw_gid), "nobody"] if is_root else [])
    assert is_root or "runs as root" in last


async def test_a_dry_run_starts_and_stores_nothing_whatever_the_hosts_zone(
    shiftbell, write, tmp_path
):
    path = write(document("a", "touch ran", cron="30 2 * * *", timezone="Europe/Berlin"))
    options = ["--dry-run", "--after", "2027-03-27T00:00:00Z", "--for", "72h", "--json"]
    result = await shiftbell("run", path, *options, env={"TZ": "Asia/Tokyo"})
    assert [row["starts_at"] for row in result.rows] == [
        "2027-03-27T01:30:00Z",
        "2027-03-28T01:00:00Z",
        "2027-03-29T00:30:00Z",
    ]
    assert {path.name for path in tmp_path.rglob("*")} == {"home", "jobs.yaml"}


async def test_a_signal_lets_the_run_finish_and_a_second_agent_is_refused(site, write, gate):
    path = write(document("a", f"{gate.script}; echo finished", every="200ms"))
    agent = site.start("agent", "--schedules", path, "--state-dir", "state")
    await gate.reached()
    refused = await site.run("run", path, "--state-dir", "state", code=1)
    assert str(agent.process.pid) in refused.err
    agent.signal(signal.SIGHUP)
    await agent.printed("Read the schedules again.")
    agent.signal(signal.SIGINT)
    await agent.printed("Stopping")
    gate.open()
    assert await agent.exited() == 0
    assert "stdout | finished" in agent.output
    assert len(gate.pids) == 1


async def test_a_second_signal_ends_the_run_and_records_that(site, write, gate):
    agent = site.start(
        "run", write(document("a", gate.script, every="200ms")), "--state-dir", "state"
    )
    await gate.reached()
    agent.signal(signal.SIGTERM)
    await agent.printed("Stopping")
    assert await agent.stop() == 0
    assert (await outcomes(site.run)).count("interrupted") == 1
    assert not group_lives(gate.pids[0])


async def test_a_command_that_outlives_its_agent_counts_as_an_overlap(site, write, gate):
    agent = site.start(
        "run", write(document("a", gate.script, every="200ms")), "--state-dir", "state"
    )
    await gate.reached()
    agent.kill()
    skips = agent.output.count("was still in flight")
    agent.start()
    await agent.printed(f"It is still running, as process {gate.pids[0]}.")
    await agent.printed("was still in flight", skips + 1)
    assert len(gate.pids) == 1
    gate.open()
    await agent.printed("The command exited with 0.")
    assert "interrupted" in await outcomes(site.run)


async def test_more_commands_than_file_descriptors_all_run(site, write):
    names = [f"job-{number}" for number in range(200)]
    path = write(*(document(name, command="true", every="1s") for name in names))

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (320, 320))

    def all_succeeded():
        lines = [line.split() for line in agent.output.splitlines() if "exited with 0." in line]
        return {line[1] for line in lines} == {f"plant/{name}" for name in names}

    agent = site.start("run", path, preexec_fn=few_files)
    await eventually(all_succeeded)
    assert await agent.stop() == 0
    assert "could not start" not in agent.output


async def test_it_runs_with_its_output_closed(site, write, gate):
    path = write(document("a", f"echo hello; {gate.script}", every="200ms"))
    gate.open()
    agent = site.start("-c", f"exec {INSTALLED} run {path} <&- >&- 2>&-", program="/bin/sh")
    await eventually(lambda: len(gate.pids) >= 2 or agent.process.poll() is not None)
    assert await agent.stop() == 0
    assert len(gate.pids) >= 2


async def test_a_command_gets_none_of_the_files_that_the_agent_was_given(site, write, tmp_path):
    path = write(document("a", "ls -l /proc/self/fd/"))
    with (tmp_path / "private-token").open("w") as token:
        agent = site.start("run", path, pass_fds=[token.fileno()])
    assert await agent.exited() == 0
    assert "pipe:" in agent.output
    assert "private-token" not in agent.output


# A PID namespace needs privileges. A subreaper gets the same orphans, and needs none.
AS_PROCESS_ONE = """
    import ctypes, os
    from shiftbell_cli.main import main
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
    own, getpid = os.getpid(), os.getpid
    os.getpid = lambda: 1 if getpid() == own else getpid()
    main()
"""


async def test_as_process_one_it_reaps_orphans_and_keeps_true_exit_codes(site, write, gate):
    script = f"sh -c '{gate.script}' >/dev/null 2>&1 & exit 7"
    path = write(document("a", script, every="500ms"))
    arguments = ["-c", textwrap.dedent(AS_PROCESS_ONE), "run", path]
    agent = site.start(*arguments, program=sys.executable)
    try:
        await gate.reached()
        await agent.printed("The command exited with 7.")
        gate.open()
        await eventually(lambda: not (site.folder / f"/proc/{gate.pids[0]}").exists())
    finally:
        assert await agent.stop() == 0


def test_an_agent_with_no_hub_loads_no_heavy_library():
    code = (
        "import json, sys, shiftbell_cli.commands.run, shiftbell_agent.service;"
        "print(json.dumps(list(sys.modules)))"
    )
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"aiohttp", "rich", "sqlalchemy", "shiftbell_hub"} & set(loaded)
