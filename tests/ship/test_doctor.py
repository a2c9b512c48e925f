import socket
from pathlib import Path

import pytest

from shiftbell.clock import Clock
from shiftbell.lead.seat import Seat
from shiftbell.times import DAY, HOUR
from shiftbell_cli.doctor import host, network
from shiftbell_cli.doctor.state import Kept
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from tests.support.certificates import write_certificate
from tests.support.ports import reserved_port
from tests.support.waiting import eventually


@pytest.fixture
def database():
    return None


def schedule(name, spec):
    return (
        "---\napiVersion: shiftbell/v1\nkind: schedule\n"
        f"metadata: {{name: {name}, project: plant}}\nspec: {{{spec}}}\n"
    )


def said(result, check, verdict):
    rows = [row for row in result.rows if (row["check"], row["verdict"]) == (check, verdict)]
    return "\n".join(f"{row['message']} {row['fix']}" for row in rows)


async def test_a_sound_host_passes_and_is_left_as_it_was(shiftbell, tmp_path):
    await shiftbell("init", "cleanup")
    result = await shiftbell("doctor", "cleanup.yaml", "--state-dir=state")
    assert "1 schedule can start." in result.out
    checks = {line.split()[1] for line in result.out.splitlines() if line[0] != " "}
    assert checks == {"clock", "disk", "state", "commands", "hub", "pair"}
    assert not (tmp_path / "state").exists()


async def test_each_command_that_cannot_start_is_named_with_its_cause(shiftbell, tmp_path):
    (tmp_path / "windows.sh").write_bytes(b"#!/bin/sh\r\necho\r\n")
    (tmp_path / "windows.sh").chmod(0o755)
    (tmp_path / "plain.sh").write_text("#!/bin/sh\n")
    faults = {
        "command: ./windows.sh": "CRLF",
        "command: ./plain.sh": "chmod +x",
        "command: no-such-program": "not on the PATH",
        "command: sh, workingDir: /no/such/folder": "/no/such/folder does not exist",
        "command: sh, user: no-such-user": "no user",
    }
    documents = [schedule(f"job{number}", spec) for number, spec in enumerate(faults)]
    (tmp_path / "jobs.yaml").write_text("".join(documents))
    (tmp_path / "typo.yaml").write_text(schedule("typo", "command: sh, corn: '@daily'"))

    result = await shiftbell("doctor", "jobs.yaml", "typo.yaml", "--state-dir=s", "--json", code=1)
    lines = said(result, "commands", "problem").splitlines()
    for number, cause in enumerate(faults.values()):
        assert any(line.startswith(f"plant/job{number}:") and cause in line for line in lines)
    assert any("typo.yaml:5" in line for line in lines)


async def test_a_damaged_store_an_open_folder_and_a_taken_port_are_found(shiftbell, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state").chmod(0o755)
    (tmp_path / "state/agent.db").write_bytes(b"not a database" * 500)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--peer-listen=127.0.0.1:{taken.getsockname()[1]}"
        result = await shiftbell("doctor", "--state-dir=state", port, "--json", code=1)
    assert "damaged" in said(result, "state", "problem")
    assert "chmod 700" in said(result, "state", "warning")
    assert "in use" in said(result, "pair", "problem")


async def test_an_installed_host_is_checked_with_its_own_options(site, shiftbell, tmp_path):
    await site.start_hub()
    (tmp_path / "job.yaml").write_text(schedule("job", "cron: '@yearly', command: '{{tool}}'"))
    await shiftbell("apply", "-f", "job.yaml")
    await shiftbell("secret", "set", "plant/tool", "--env=devtest", stdin="hidden-program")
    await shiftbell("deploy", "plant/job", "--env=devtest")
    token = {"SHIFTBELL_TOKEN": (await site.client.create_token("agent", "devtest")).token}
    (tmp_path / "root").mkdir()
    await shiftbell("install", "agent", "--root=root", "--hub", site.url, "--name=one", env=token)
    site.start(
        *("agent", "--name=one", "--state-dir=root/var/lib/shiftbell-agent"),
        "--token-file=root/etc/shiftbell/agent.token",
    )

    await site.start_agent("two")

    async def examined_once_paired():
        if any(copy.failover_armed for copy in await site.client.fleet()):
            result = await shiftbell("doctor", "--root=root", "--json", code=None)
            return "answers" in said(result, "pair", "ok") and result
        return None

    result = await eventually(examined_once_paired)
    assert "plant/job: *** cannot start" in result.out
    assert "as one in devtest" in said(result, "hub", "ok")
    assert "An agent is running" in said(result, "state", "ok")

    await site.client.revoke_token("one")
    result = await shiftbell("doctor", "--root=root", "--json", code=1)
    assert "--enrol-again" in said(result, "hub", "problem")


class ClockAhead(Clock):
    def __init__(self, span):
        self.span = span

    def now(self):
        return super().now() + self.span


async def found(url, token, ahead=0):
    findings = await network.check_hub(url, token, ClockAhead(ahead))
    return {finding.check: f"{finding.verdict}: {finding.message}" for finding in findings}


async def test_skew_a_wrong_role_and_an_absent_hub_are_told_apart(hub, admin_token):
    assert "clock" not in await found(hub.url, admin_token)
    assert "behind the hub's" in (await found(hub.url, admin_token, -HOUR))["clock"]
    findings = await found(hub.url, admin_token, HOUR)
    assert "ahead of the hub's" in findings["clock"]
    assert "role is admin" in findings["hub"]
    absent = await found(f"http://127.0.0.1:{reserved_port()}", admin_token)
    assert absent["hub"].startswith("problem: Cannot reach")


async def test_a_certificate_is_judged_as_the_agent_would(tmp_path, shiftbell, clock):
    certificate, key = write_certificate(tmp_path)
    options = HubOptions(state_dir=tmp_path / "hub", port=0, tls_cert=certificate, tls_key=key)
    async with serving(options, clock) as hub:
        token = (hub.state_dir / "admin.token").read_text().strip().partition(".")[0]
        assert "not trusted" in (await found(hub.url, token))["certificate"]
        assert "not the one" in (await found(hub.url, f"{token}.{'0' * 64}"))["certificate"]
        trusting = {"SSL_CERT_FILE": str(certificate), "SHIFTBELL_TOKEN": token}
        result = await shiftbell("doctor", "--state-dir=s", "--hub", hub.url, env=trusting)
    assert "It is trusted until 2100-01-01" in result.out


def test_a_clock_that_was_never_set_is_worse_than_one_that_drifts():
    today = 21000 * DAY
    assert host.check_clock(HOUR, synchronised=False).verdict == "problem"
    assert host.check_clock(today, synchronised=False).verdict == "warning"
    assert host.check_clock(today, synchronised=True).verdict == "ok"


@pytest.mark.parametrize(
    ("folder", "free", "verdicts"),
    [
        ("/var/lib/agent", 2**40, ["ok"]),
        ("/var/lib/agent", 2**27, ["warning"]),
        ("/var/lib/agent", 0, ["problem"]),
        ("/run/agent", 2**40, ["ok", "warning"]),
        ("/mnt/plant share/agent", 2**40, ["ok", "problem"]),
    ],
)
def test_the_disk_must_have_room_and_be_a_local_one(folder, free, verdicts):
    mounts = "a / ext4 rw 0 0\nb /run tmpfs rw 0 0\nc /mnt/plant\\040share nfs4 rw 0 0\n"
    findings = host.judge_disk(free, host.file_system_of(Path(folder), mounts))
    assert [finding.verdict for finding in findings] == verdicts


async def test_a_standbys_port_must_answer():
    with socket.create_server(("127.0.0.1", 0)) as standby:
        addresses = [f"127.0.0.1:{port}" for port in (standby.getsockname()[1], reserved_port())]
        kept = Kept(agent_is_running=True, seats=[Seat(address=each) for each in addresses])
        findings = await network.check_pair(None, kept)
    verdicts = [next(f.verdict for f in findings if f"{each} " in f.message) for each in addresses]
    assert verdicts == ["ok", "warning"]
