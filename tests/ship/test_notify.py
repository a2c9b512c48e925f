"""The agent and the hub, started as systemd starts them, against a real socket."""

import os
import signal
import socket
import uuid

import pytest

from shiftbell.systemd import Notifier
from tests.support.ports import reserved_port
from tests.support.waiting import eventually


class Manager:
    """systemd's end of the notify socket."""

    def __init__(self, channel, address):
        self._channel, self.address, self._messages = channel, address, []
        channel.bind(address.replace("@", "\0"))

    @property
    def messages(self):
        while True:
            try:
                self._messages.append(self._channel.recv(4096, socket.MSG_DONTWAIT).decode())
            except BlockingIOError:
                return self._messages

    @property
    def variables(self):
        return {"NOTIFY_SOCKET": self.address, "WATCHDOG_USEC": "600000"}

    async def heard(self, message, times=1):
        await eventually(lambda: self.messages.count(message) >= times)


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        yield Manager(channel, f"@shiftbell-test-{uuid.uuid4()}")


def test_a_status_is_one_line_and_is_sent_only_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        manager, notifier = Manager(channel, "notify"), Notifier()
        notifier.status("Broken:\nMAINPID=1")
        notifier.status("Broken:\nMAINPID=1")
        assert manager.messages == ["STATUS=Broken: MAINPID=1"]


def test_a_manager_that_does_not_read_never_stalls_the_service(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    notifier = Notifier()
    for _ in range(2000):
        notifier.watchdog()
    assert set(manager.messages) == {"WATCHDOG=1"}


def test_the_watchdog_of_another_process_is_left_alone(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert Notifier().watchdog_period == 20_000
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + 1))
    assert Notifier().watchdog_period is None


async def test_the_hub_reports_its_life_and_survives_a_reload(site, manager):
    hub = site.start("hub", "--listen=127.0.0.1:0", "--state-dir=hub", env=manager.variables)
    await manager.heard("READY=1")
    hub.signal(signal.SIGHUP)
    await manager.heard("WATCHDOG=1", times=2)
    hub.signal(signal.SIGTERM)
    await manager.heard("STOPPING=1")
    assert await hub.exited() == 0
    assert any(message.startswith("STATUS=Listening") for message in manager.messages)


async def test_the_agent_is_ready_with_no_hub_and_writes_for_the_journal(site, manager, tmp_path):
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/token").write_text("a-token\n")
    (tmp_path / "job.yaml").write_text(
        "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: job, project: plant}\n"
        "spec: {every: 1s, command: sh, args: [-c, 'env > draft; mv draft seen; exit 3'],"
        f" workingDir: {tmp_path}}}"
    )
    journal = tmp_path / "agent-0.log"
    journal.touch()
    variables = manager.variables | {
        "CREDENTIALS_DIRECTORY": str(tmp_path / "credentials"),
        "JOURNAL_STREAM": f"{journal.stat().st_dev}:{journal.stat().st_ino}",
    }
    options = [f"--hub=http://127.0.0.1:{reserved_port()}", "--schedules=job.yaml"]
    agent = site.start("agent", *options, "--state-dir=state", env=variables)
    await manager.heard("READY=1")
    agent.signal(signal.SIGHUP)
    await manager.heard("WATCHDOG=1", times=2)
    await agent.printed("The command exited with 3")
    agent.signal(signal.SIGTERM)
    await manager.heard("STOPPING=1")
    assert await agent.exited() == 0

    assert any(message.startswith("STATUS=") for message in manager.messages)
    lines = agent.output.splitlines()
    assert all(line[0] + line[2] == "<>" and not line[3].isdigit() for line in lines), lines
    assert next(line for line in lines if "exited with 3" in line).startswith("<3>")
    inherited = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert inherited.isdisjoint(variables)
