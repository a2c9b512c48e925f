import asyncio
import os

import pytest

from shiftbell.errors import ConflictError, InvalidError
from shiftbell.schedule import Schedule
from shiftbell_hub import maintenance
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hub.store.settings import get_setting
from shiftbell_hubclient import HubClient
from tests.support.outboxes import SCHEDULE, fill, flushed, linked, opened
from tests.support.postgres import new_database


async def run_ids(client):
    return [event.run_id async for event in client.events("devtest", "schedule")]


async def populate(hub, client, store):
    await client.apply([Schedule(name=SCHEDULE, command="true")], deploy_to="devtest")
    await client.add_alert("plant", "json://127.0.0.1:9/sealed", "production")
    token = (await client.create_token("agent", "devtest")).token
    await fill(store, range(3), with_lines=True)
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    return token


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
async def test_after_a_restore_agents_resend_what_the_backup_lacks(
    hub, client, admin_token, database, postgres, target, tmp_path, clock
):
    backup, folder = tmp_path / "hub.backup", tmp_path / "restored"
    url = await new_database(postgres) if target == "postgresql" else None
    async with opened(tmp_path / "agent") as store:
        token = await populate(hub, client, store)
        await maintenance.back_up(hub.state_dir, database, backup)
        assert backup.stat().st_mode & 0o777 == 0o600
        await fill(store, range(3, 6), with_lines=True)
        async with linked(store, hub.url, token) as uplink:
            await flushed(uplink)

        await maintenance.restore(backup, folder, url)
        with pytest.raises(ConflictError, match="already holds"):
            await maintenance.restore(backup, folder, url)
        options = HubOptions(state_dir=folder, port=0, database=url)
        async with serving(options, clock) as restored, HubClient(restored.url, admin_token) as new:
            assert restored.keys.unseal(hub.keys.seal("secret")) == "secret"
            assert await restored.db.read(get_setting, "restored_at") == str(clock.now())
            assert len(await run_ids(new)) == 3
            await fill(store, [6], with_lines=True)
            async with linked(store, restored.url, token) as uplink:
                await flushed(uplink)
            assert await run_ids(new) == [f"run-{n}" for n in range(7)]


async def test_a_hub_moves_to_postgresql_and_regains_its_admin(site, postgres_url, tmp_path):
    options = HubOptions(state_dir=tmp_path / "hub", port=0)
    move = ("hub", "move", "--state-dir", options.state_dir, "--database", postgres_url)
    async with serving(options) as hub, opened(tmp_path / "agent") as store:
        token = (options.state_dir / "admin.token").read_text()
        async with HubClient(hub.url, token) as client:
            await populate(hub, client, store)
            await client.revoke_token("admin")
        await site.run("hub", "--state-dir", options.state_dir, "backup", "hub.backup")
        assert "A hub is running" in (await site.run(*move, code=1)).err
    await site.run(*move)
    await site.run("hub", "reset-admin", *move[2:])
    await site.start_hub("--database", postgres_url)
    assert await run_ids(site.client) == ["run-0", "run-1", "run-2"]
    assert len([line async for line in site.client.logs(SCHEDULE, "devtest")]) == 3
    assert (await site.client.undeploy(SCHEDULE, "devtest")).action == "removed"
    assert await site.hub.stop() == 0


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_a_damaged_backup_is_refused(hub, tmp_path):
    backup = tmp_path / "hub.backup"
    await maintenance.back_up(hub.state_dir, None, backup)
    whole = await asyncio.to_thread(backup.read_bytes)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (-60, -20, -2)]
    for damaged in (whole[: len(whole) // 2], whole[:-1], *flipped, b"not a backup"):
        backup.write_bytes(damaged)
        with pytest.raises(InvalidError, match="not a whole backup"):
            await maintenance.restore(backup, tmp_path / "restored", None)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_backing_up_and_restoring_write_over_nothing_of_value(hub, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for place in (hub.state_dir / "hub.db", tmp_path / "pipe", tmp_path / "nowhere/hub.backup"):
        with pytest.raises(InvalidError, match="backup"):
            await maintenance.back_up(hub.state_dir, None, place)
    await maintenance.back_up(hub.state_dir, None, tmp_path / "hub.backup")
    (tmp_path / "hub.key").write_text("another hub's")
    with pytest.raises(ConflictError, match="key of another hub"):
        await maintenance.restore(tmp_path / "hub.backup", tmp_path, None)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_what_is_written_under_sudo_belongs_to_the_hubs_user(hub, tmp_path):
    folder, user = tmp_path / "restored", os.geteuid() or 4321
    folder.mkdir()
    os.chown(folder, user, -1)
    await maintenance.back_up(hub.state_dir, None, tmp_path / "hub.backup")
    await maintenance.restore(tmp_path / "hub.backup", folder, None)
    await maintenance.reset_admin(folder, None)
    assert {path.stat().st_uid for path in folder.iterdir()} == {user}
