"""`install` and `uninstall`, always on an empty root of the test's own."""

import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell_cli.installing.service import Service
from shiftbell_cli.installing.steps import installation, removal
from shiftbell_hubclient import HubClient
from tests.support.ports import reserved_port
from tests.support.site import INSTALLED
from tests.support.waiting import eventually


@pytest.fixture
def database():
    return None


@pytest.fixture
def service(tmp_path):
    (tmp_path / "root").mkdir()
    return Service("agent", tmp_path / "root")


@pytest.fixture
async def token(client):
    return (await client.create_token("agent", "production")).token


@pytest.fixture
def install(shiftbell, service):
    def install(*arguments, **keywords):
        return shiftbell("install", "agent", "--root", service.root, *arguments, **keywords)

    return install


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


async def test_one_command_enrols_a_host_whose_service_then_joins(site, install, service):
    await site.start_hub()
    token = (await site.client.create_token("agent", "production")).token
    del site.env["SHIFTBELL_TOKEN"]
    label = 'note=50% of "$HOME"; it\'s \\ so'
    await install("--hub", site.url, "--name=line-3", "--label", label, stdin=f"\ufeff{token}\r\n")

    assert "\nshiftbell:" in "\n" + service.at("/etc/passwd").read_text()
    assert service.at(
        "/etc/systemd/system/multi-user.target.wants/shiftbell-agent.service"
    ).is_symlink()
    assert service.credential.stat().st_mode & 0o777 == 0o600
    assert not any(token.encode() in content for content in contents(service.root).values())
    verdict = subprocess.run(["systemd-analyze", "verify", service.unit], capture_output=True)
    assert verdict.returncode == 0, verdict.stderr
    assert b"shiftbell" not in verdict.stderr

    # What systemd would now do, but inside the root.
    line = service.drop_in.read_text().rpartition("ExecStart=")[2]
    program, *arguments = shlex.split(line.replace("%%", "%").replace("$$", "$"))
    assert program == INSTALLED
    arguments = [word.replace("=/var/", f"={service.root}/var/") for word in arguments]
    (site.folder / "token").write_bytes(service.credential.read_bytes())
    site.start(*arguments, env={"CREDENTIALS_DIRECTORY": str(site.folder)})
    [agent] = await eventually(lambda: site.client.list_agents(env="production"))
    assert (agent.name, agent.labels) == ("line-3", dict([label.split("=")]))


async def test_repeating_it_changes_only_what_is_given(hub, client, token, install, service):
    await install("--hub", hub.url, "--label=site=north", "--slots=4", stdin=token)
    before, tokens = contents(service.root), await client.tokens()

    await install("--hub", hub.url, stdin=token)
    await install()
    assert contents(service.root) == before
    assert await client.tokens() == tokens

    await install("--slots=8")
    assert service.options()["--slots"] == ["8"]
    assert service.options()["--label"] == ["site=north"]
    await install("--reset-options", "--hub", hub.url)
    assert service.options().keys() == {"--hub", "--name"}


async def test_hosts_share_a_token_and_are_revoked_alone(
    hub, client, token, shiftbell, install, service, tmp_path
):
    (tmp_path / "other").mkdir()
    (tmp_path / "shared.token").write_text(token)
    options = ["--hub", hub.url, "--token-file=shared.token"]
    await install(*options, "--name=one")
    clash = await shiftbell("install", "agent", "--root=other", *options, "--name=one", code=1)
    assert "already enrolled" in clash.err
    await shiftbell("install", "agent", "--root=other", *options, "--name=two")

    await client.revoke_token("one")
    await install(*options)
    for host, name in [(service, "one"), (Service("agent", tmp_path / "other"), "two")]:
        async with HubClient(hub.url, host.credential.read_text()) as own:
            assert (await own.who_am_i()).name == name


async def test_an_enrolled_host_can_repeat_it_while_the_hub_is_away(install, service):
    url = f"http://127.0.0.1:{reserved_port()}"
    for path, text in [
        (service.credential, "its-own\n"),
        (service.drop_in, service.drop_in_text(Path(INSTALLED), {"--hub": [url]})),
    ]:
        path.parent.mkdir(parents=True)
        path.write_text(text)
    await install("--hub", url)
    assert service.unit.exists()
    assert service.credential.read_text() == "its-own\n"


async def test_a_dry_run_or_a_refusal_changes_nothing(hub, install, service):
    plan = await install("--hub", hub.url, "--dry-run")
    assert f"Would write {service.unit}" in plan.out
    for arguments, stdin, code, words in [
        ([], "", 2, "Give --hub"),
        (["--hub", hub.url], "", 2, "Give the token"),
        (["--hub", hub.url], "wrong", 1, "token"),
        (["--hub=hub:8470", "--dry-run"], "", 2, "not a hub's address"),
        (["--hub", hub.url, "--max-disk=plenty"], "", 2, "--max-disk"),
        (["--hub", hub.url, "--allow-env=SITE"], "", 2, "without --allow-command"),
        (["--hub", hub.url, "--label=a=b\nUser=root"], "", 2, "control character"),
    ]:
        assert words in (await install(*arguments, stdin=stdin, code=code)).err
    assert contents(service.root) == {}


async def test_uninstall_keeps_the_records_until_it_is_told_to_purge(shiftbell, install, service):
    service.at("/etc/jobs").mkdir(parents=True)
    await install("--schedules=/etc/jobs")
    records = service.at(service.state_dir) / "agent.db"
    records.parent.mkdir(parents=True)
    records.touch()

    await shiftbell("uninstall", "--root", service.root)
    assert list(service.root.rglob("*.service")) == []
    assert records.exists()
    await install()
    assert service.options()["--schedules"] == ["/etc/jobs"]

    await shiftbell("uninstall", "agent", "--purge", "--root", service.root)
    assert list(service.root.rglob("shiftbell-*")) == []


async def test_the_hubs_database_url_is_a_credential(shiftbell, service, tmp_path):
    hub = Service("hub", service.root)
    (tmp_path / "url").write_text("postgresql://hub:hunter2@127.0.0.1/hub\n")
    options = ["--listen=:8470", "--behind-proxy", "--database-file=url"]
    for wrong in ("--public-url=hub.example", f"--database-file={__file__}"):
        await shiftbell("install", "hub", "--root", hub.root, wrong, code=2)
    await shiftbell("install", "hub", "--root", hub.root, *options)
    assert hub.options() == {"--listen": [":8470"], "--behind-proxy": []}
    holders = [path for path, content in contents(hub.root).items() if b"hunter2" in content]
    assert holders == [hub.credential]
    assert hub.credential.stat().st_mode & 0o777 == 0o600


def test_only_this_hosts_service_is_restarted(service):
    plan = [step.words for step in installation(Service("agent"), {})]
    assert plan[-2:] == ["run systemctl daemon-reload", "run systemctl restart shiftbell-agent"]
    steps = [*installation(service, {}), *removal(service, purge=True)]
    assert all(str(service.root) in step.words for step in steps)


@given(st.text("a %$\"'\\;=#é", min_size=1))
def test_any_value_is_read_back_as_it_was_given(tmp_path_factory, value):
    service = Service("agent", tmp_path_factory.mktemp("root"))
    service.drop_in.parent.mkdir(parents=True)
    service.drop_in.write_text(service.drop_in_text(Path(INSTALLED), {"--label": [value]}))
    assert service.options() == {"--label": [value]}
